# crnsim sweep scenarios/papers/wsprt.yaml
# Misses against always-idle attackers, after Chen, Park and Bian (2008). For the reports that each test reads:
# crnsim plot results/wsprt-sweep --y reports_per_round
rounds: 4000
replications: 10
network: {users: 40, malicious_users: 0}              # ours: the size
sensing: {model: {type: rates, pd: 0.8, pfa: 0.1}}    # ours: the rates
licensed_user: {type: markov, duty_cycle: 0.2}
attacks: [{type: ssdf, mode: always_idle}]
fusion: {type: majority}
defences:
  - {type: sprt, alpha: 1.0e-5, beta: 1.0e-6}
  - {type: wsprt, alpha: 1.0e-5, beta: 1.0e-6, grace: 5.51}
references: [theory]

sweep:
  vary:
    network.malicious_users: {low: 2, high: 18, step: 2}

plot: {y: global_miss, log: none, labels: {network.malicious_users: "Attackers, of 40 users", none: Majority vote}}
