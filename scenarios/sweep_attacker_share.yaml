# crnsim sweep scenarios/sweep_attacker_share.yaml
# Error as the attackers grow from 0 to 70% of twenty users.
rounds: 2000
attacks:
  - {type: ssdf, mode: flip, probability: 0.8}

detectors:
  - {type: set_net, training_epochs: 8}
  - {type: dawid_skene}
  - {type: reputation}
defences:
  - {type: coalition, max_attacker_fraction: 0.7}   # the default, 0.49, assumes an honest majority
references: [oracle, genie]
training:
  windows: 2000
  spread: {malicious_users: {low: 0, high: 14}}   # the same at every point, so set_net is trained once

sweep:
  zip:                                       # in step, so that the network keeps its size
    network.malicious_users: {low: 0, high: 14, step: 2}
    network.secondary_users: [20, 18, 16, 14, 12, 10, 8, 6]
