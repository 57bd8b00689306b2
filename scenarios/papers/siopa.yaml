# crnsim run scenarios/papers/siopa.yaml
# The comparison of classifiers in Minilal and Meena's SIOPA-DLMUC (2025): which of five attacks is under way?
# These are untuned. For the paper's search: crnsim tune scenarios/siopa_dlmuc.yaml --optimiser siopa
rounds: 50
replications: 1000
sensing: {reports: soft}
reporting: {loss: 0.02}

spread:                           # ours: the paper gives neither its network nor its attacks
  attacks:
    - null
    - {type: ssdf, probability: &strength {uniform: [0.4, 1]}}
    - {type: byzantine, probability: *strength}
    - {type: pue, probability: *strength}
    - {type: jamming, target: both, report_loss: 0.2, probability: {uniform: [0.2, 0.5]}}

training: {windows: 3000}
detectors:
  - {type: lstm, task: attack_type}
  - {type: gru_svm, task: attack_type}
  - {type: cnn, task: attack_type}
  - {type: dnn, task: attack_type}
  - {type: logistic_regression, task: attack_type}
  - {type: knn, task: attack_type}
references: []
log: {traces: false}

plot: {x: arm, y: attack_type_accuracy}
