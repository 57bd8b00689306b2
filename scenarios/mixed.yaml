# Several attacks at once, on a network whose users come and go and whose reports are sometimes lost or garbled.
rounds: 4000
network:
  secondary_users: 21
  malicious_users: 9
  churn: {mean_present_rounds: 800, mean_absent_rounds: 100}
channel:
  fading: {type: rician, k: 2, coherence_rounds: 3}
reporting: {loss: 0.05, bit_error: 0.01}

attacks:                                     # `users` deals the malicious users out between them
  - {type: ssdf, users: 4, mode: always_idle, on_rounds: 300, off_rounds: 200}
  - {type: byzantine, users: 5, probability: 0.7, start_round: 1000}
  - {type: pue, probability: 0.2, start_round: 2000, stop_round: 3000}

detectors:
  - {type: reputation}
  - {type: beta_reputation}
  - {type: dawid_skene, memory: 0.5}         # half of a score is carried over from earlier epochs
