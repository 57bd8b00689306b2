# crnsim sweep scenarios/sweep_sensing_time.yaml
# The sensing-throughput trade-off, after Liang and others (2008). At 6 MHz, 6,000 samples take 1 ms of a 100 ms round.
rounds: 4000
round_s: 0.1
network: {secondary_users: 1, malicious_users: 0, snr_db: -15}
channel: {fading: {type: none}}
sensing: {sample_rate_hz: 6.0e+6, target_pd: 0.9}   # the threshold keeps Pd at 0.9, so longer sensing lowers Pfa
references: [theory]

sweep:
  vary:
    sensing.samples: [3000, 4500, 6000, 9000, 12000, 15500, 21000, 30000, 45000, 60000]
