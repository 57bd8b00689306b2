# A matched filter, which ignores a noise jammer, and an emulator unless that copies the signal.
rounds: 2000
network: {malicious_users: 0, snr_db: {low: -25, high: -15}}
sensing: {model: matched_filter}
attacks:
  - {type: pue, snr_db: -15, copies_feature: false, stop_round: 1000}   # taken for noise: no false alarms
  - {type: pue, snr_db: -15, start_round: 1000}                         # a true copy: the band looks busy
references: [clean, genie]
