# crnsim sweep scenarios/papers/zhang_mallik_letaief.yaml
# Optimal voting, after Zhang, Mallik and Letaief (2009): half of the users' votes gives the least total error.
rounds: 2000
network: {users: 10, malicious_users: 0, snr_db: 10, snr_per: window}
channel: {fading: {type: none}}
sensing: {samples: 10, threshold: 30}
fusion: {type: k_of_n, k: 5}
references: [theory]

sweep:
  vary:
    sensing.threshold: {low: 12, high: 52, step: 2}   # ours: the range
    fusion.k: [1, 3, 5, 7, 10]

plot: {y: total_error, curves: fusion.k, log: y, labels: {fusion.k: k}}
