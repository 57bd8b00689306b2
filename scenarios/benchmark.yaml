# The detection benchmark. Its network and attacks are fixed; add your detector to the list.
# Each replication is one window from a network of its own, so read attacker_auc and attacker_error.
seed: 1
rounds: 50
epoch_rounds: 50
replications: 3000

network: {secondary_users: 14, malicious_users: 6, snr_db: {low: -10, high: 0}}
licensed_user: {type: markov, duty_cycle: 0.5, mean_busy_rounds: 10}
channel: {fading: {type: rayleigh}}
sensing: {samples: 200, pfa: 0.1, signal: constant_envelope, sampling: complex, reports: hard}

spread:
  attacks:                        # each network draws one attack, and one strength for all its attackers
    - {type: ssdf, mode: always_busy, probability: &strength {uniform: [0.2, 1]}}
    - {type: ssdf, mode: always_idle, probability: *strength}
    - {type: ssdf, mode: flip, probability: *strength}
    - {type: ssdf, mode: random, probability: *strength}
    - {type: ssdf, mode: flip, probability: *strength, on_rounds: 15, off_rounds: 15, random_phase: true}
    - {type: byzantine, probability: *strength}

# Every learned detector gets these windows, and training epochs that take it a like time.
training: {windows: 6000}
detectors:
  - {type: set_net, training_epochs: 12}
  - {type: gru_svm, training_epochs: 6}
  - {type: gru_svm, name: gru_svm_as_printed, input: stacked, training_epochs: 100}
  - {type: lstm, training_epochs: 5}
  - {type: dawid_skene}
  - {type: hmm}
  - {type: onion_peeling}
  - {type: reputation}
  - {type: beta_reputation}
  - {type: wsprt}
  - {type: neighbour_distance}

references: []
log: {traces: false}
