# crnsim sweep scenarios/papers/rawat.yaml
# Blinding, after Rawat and others (2011). When half of the users always flip, a vote is no better than a coin.
rounds: 800
network: {users: 21, malicious_users: 0}              # ours: the size
sensing: {model: {type: rates, pd: 0.9, pfa: 0.1}}    # ours: the rates
attacks: [{type: ssdf, mode: flip}]
fusion: {type: majority}
defences: [{type: isolation}]
references: [theory]

sweep:
  vary:
    network.malicious_users: {low: 1, high: 15, step: 1}

plot: {log: none, labels: {network.malicious_users: "Byzantine users, of 21", none: Majority vote}}
