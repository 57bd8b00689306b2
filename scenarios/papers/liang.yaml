# crnsim sweep scenarios/papers/liang.yaml
# The sensing-throughput trade-off, after Liang and others (2008). The best sensing time is 2.6 ms of a 100 ms frame.
rounds: 4000
round_s: 0.1
network: {users: 1, malicious_users: 0, snr_db: -15}
channel: {fading: {type: none}}
sensing: {sample_rate_hz: 6.0e+6, target_pd: 0.9}
references: [theory]

sweep:
  vary:
    sensing.samples: {low: 3000, high: 30000, step: 1500}   # ours: 0.5 to 5 ms

plot: {y: throughput, labels: {sensing.samples: "Samples sensed, at 6,000 per ms"}}
