# Twelve of twenty users lie. Detectors that trust the majority accuse the wrong camp; set_net does not.
rounds: 5000
replications: 60
network: {secondary_users: 8, malicious_users: 12}

spread:
  attacks: &attacks                          # the benchmark's six
    - {type: ssdf, mode: always_busy, probability: &strength {uniform: [0.2, 1]}}
    - {type: ssdf, mode: always_idle, probability: *strength}
    - {type: ssdf, mode: flip, probability: *strength}
    - {type: ssdf, mode: random, probability: *strength}
    - {type: ssdf, mode: flip, probability: *strength, on_rounds: 15, off_rounds: 15, random_phase: true}
    - {type: byzantine, probability: *strength}

training:
  windows: 8000
  spread:                                    # it is not told how many attackers it will meet
    attacks: *attacks
    malicious_users: {low: 0, high: 14}

detectors:
  - {type: set_net, training_epochs: 10}
  - {type: dawid_skene}
  - {type: reputation}
log: {traces: false}
