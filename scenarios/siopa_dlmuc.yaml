# Which attack is under way? The task of Minilal and Meena's SIOPA-DLMUC (2025), on the benchmark's network.
# Both of the paper's stages: crnsim tune scenarios/siopa_dlmuc.yaml --optimiser siopa
rounds: 50                                   # each replication is one window
epoch_rounds: 50
replications: 2000

network: {secondary_users: 14, malicious_users: 6, snr_db: {low: -10, high: 0}}
licensed_user: {type: markov, duty_cycle: 0.5, mean_busy_rounds: 10}
channel: {fading: {type: rayleigh}}
sensing: {samples: 200, pfa: 0.1, signal: constant_envelope, sampling: complex, reports: soft}
reporting: {loss: 0.02}

spread:
  attacks:                                   # five equally likely classes
    - null
    - {type: ssdf, mode: flip, probability: {uniform: [0.4, 1]}}
    - {type: byzantine, probability: {uniform: [0.4, 1]}}
    - {type: jamming, mode: random, target: both, report_loss: 0.2, probability: {uniform: [0.2, 0.5]}}
    - {type: pue, mode: selfish, probability: {uniform: [0.4, 1]}}

training: {windows: 5000, validation_windows: 2000}
detectors:
  - {type: lstm, task: attack_type, loss: squared_error, batch_size: 64, training_epochs: 4}

references: []
log: {traces: false}
