# crnsim sweep scenarios/papers/ghasemi_sousa.yaml
# Collaboration in Rayleigh fading, after Ghasemi and Sousa (2005): the complementary ROC of the OR rule.
rounds: 2000
network: {users: 1, malicious_users: 0, snr_db: 5, snr_per: window}   # ours: the SNR and the numbers of users
sensing: {samples: 5}             # ours: a time-bandwidth product of 5
fusion: {type: or}
references: [theory]

sweep:
  vary:
    sensing.pfa: [0.001, 0.003, 0.01, 0.03, 0.06, 0.1, 0.2, 0.3]
    network.users: [1, 2, 5, 10]

plot: {x: global_pfa, y: global_miss, curves: network.users, log: xy}
