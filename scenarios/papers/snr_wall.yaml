# crnsim sweep scenarios/papers/snr_wall.yaml
# The SNR wall, after Tandra and Sahai (2008). With the noise known to 1 dB, no sensing time helps below -3.33 dB.
rounds: 800
network: {users: 1, malicious_users: 0, snr_db: 0}
channel: {fading: {type: none}}
sensing: {signal: gaussian, pfa: 0.1, noise_uncertainty_db: 1, noise: worst_case}
references: [theory]

sweep:
  vary:                           # ours: both ranges
    sensing.samples: [10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10000, 30000, 100000, 300000, 1000000]
    network.snr_db: [0, -2, -3, -3.3, -3.4]

plot: {y: global_pd, curves: network.snr_db, log: x}
