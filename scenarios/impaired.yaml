# Nobody attacks, but the receivers are imperfect and the duty cycle is misstated. A defence should do no harm here.
replications: 20

network:
  secondary_users: 20
  malicious_users: 0
  impairments:
    noise_offset_db: 0.1          # standard deviation of each receiver's calibration error
    noise_drift_db: 0.1           # and of its drift
    drift_coherence_rounds: 100
    interference: {users: 6, inr_db: -5, duty_cycle: 0.1, mean_burst_rounds: 10}
    self_interference: {inr_db: -18, probability: 0.5}

licensed_user: {type: markov, duty_cycle: 0.5, mean_busy_rounds: 10}
assumed: {duty_cycle: 0.3}        # what the centre is told

defences: [chair_varshney, coalition]
references: [genie]               # knows the true activity and the impairments
