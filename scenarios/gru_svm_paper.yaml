# The experiment of Ezhilarasi and Clement (Sensors 23(3), 1326, 2023), at its printed model sizes.
# The paper gives neither its network nor its attack, so those are crnsim's own. docs/papers.md has the results.
rounds: 250
epoch_rounds: 50
replications: 20                             # 100 test windows beside 400 for training: the paper's 80/20 split

network: {secondary_users: 7, malicious_users: 3, snr_db: {low: -8, high: -2}}
channel: {fading: {type: none}}
sensing: {samples: 200, pfa: 0.1, sampling: real, model: paper_eq4}
fusion: {type: and}

spread:
  attacks:
    - {type: ssdf, mode: always_busy, probability: &strength {uniform: [0.2, 1]}}
    - {type: ssdf, mode: always_idle, probability: *strength}
    - {type: ssdf, mode: flip, probability: *strength}
    - {type: ssdf, mode: random, probability: *strength}

training: {windows: 400}
detectors:
  - {type: gru_svm, training_epochs: 100}
  - {type: gru_svm, name: gru_svm_as_printed, input: stacked, batch_size: 32, training_epochs: 100}
  - {type: gru_softmax, training_epochs: 100}
  - {type: lstm, training_epochs: 100}
  - {type: dnn, training_epochs: 100}
  - {type: cnn, training_epochs: 100}
  - {type: logistic_regression}
  - {type: knn}
