# crnsim run scenarios/papers/gru_svm.yaml
# The comparison of classifiers in Ezhilarasi and Clement (2023), with the methods that its sections 1 and 2 describe.
# ../gru_svm_paper.yaml trains for as long as the paper does, and has the model as printed.
rounds: 250
replications: 100
network: {users: 10, malicious_users: 3, snr_db: {low: -8, high: -2}}   # ours: the paper gives no network
channel: {fading: {type: none}}
sensing: {sampling: real, model: paper_eq4}
attacks: [{type: ssdf, mode: flip, probability: 0.25}]                  # ours: nor an attack
training: {windows: 400}
detectors: [gru_svm, lstm, dnn, cnn, logistic_regression, knn, rnn_predictor, elm, naive_bayes, hmm_classifier, fuzzy_trust]
references: []

plot: {x: arm, y: attacker_error}
