# A coalition of eight pools its observations, and all report the opposite of what most of them sensed.
rounds: 2000
network: {secondary_users: 12, malicious_users: 8}

attacks:
  - {type: byzantine, probability: 0.6}      # the share of rounds in which they lie together

detectors:                                   # a tight coalition looks more reliable than the honest users,
  - {type: set_net, training_epochs: 8}      # so it captures the label-free detectors below
  - {type: reputation}
  - {type: dawid_skene}
  - {type: onion_peeling}
  - {type: hmm}
