# Attacks come and go, and a classifier names each epoch's. The page shows it following them.
rounds: 4500
sensing: {reports: soft}
reporting: {loss: 0.02}

attacks:                                     # those that never overlap share the malicious users
  - {type: ssdf, probability: 0.7, start_round: 500, stop_round: 1000}
  - {type: jamming, target: both, report_loss: 0.2, probability: 0.35, start_round: 1500, stop_round: 2000}
  - {type: byzantine, probability: 0.7, start_round: 2500, stop_round: 3000}
  - {type: pue, probability: 0.7, start_round: 3500, stop_round: 4000}

training: {scenario: siopa_dlmuc.yaml, windows: 3000}   # trained on other networks than these
detectors:
  - {type: lstm, task: attack_type, batch_size: 64, training_epochs: 8}
references: [clean]
