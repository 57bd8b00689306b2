# Six of twenty users flip most of their reports. Four detectors and a defence meet them, on the same draws.
seed: 1
rounds: 1500
epoch_rounds: 50                  # a detector scores the users after each epoch, and steers the next
replications: 50                  # independent networks; intervals are taken across them

network:
  secondary_users: 14             # honest
  malicious_users: 6
  snr_db: {low: -10, high: 0}     # or one number, or one per user

licensed_user: {type: markov, duty_cycle: 0.5, mean_busy_rounds: 10}

channel:
  fading: {type: rayleigh}        # none | rayleigh | rician | nakagami | lognormal

sensing:
  samples: 200
  pfa: 0.1                        # each user's own; the fusion centre's follows from the rule
  signal: constant_envelope       # or gaussian
  sampling: complex               # or real
  reports: hard                   # or soft

attacks:
  - {type: ssdf, mode: flip, probability: 0.8}   # always_busy | always_idle | flip | random

fusion: {type: optimal_vote}      # `crnsim list` shows the others

detectors:
  - {type: gru_svm, hidden: 32, batch_size: 256, training_epochs: 8}
  - {type: lstm, training_epochs: 8}
  - {type: set_net, training_epochs: 8}
  - {type: reputation}

defences:                         # each decides for itself, in place of the fusion rule
  - {type: coalition}

training: {windows: 1000}         # a window is one epoch of all users' reports, from a network of its own
references: [clean, oracle, genie]  # no attack; the true attackers left out; and the best that this allows
log: {traces: true}               # per-round reports and decisions
