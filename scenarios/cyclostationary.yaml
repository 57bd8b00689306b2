# A detector of OFDM's cyclic prefix, under a noise jammer. For pulse-shaped PSK, set feature: symbol_rate.
rounds: 2000
network: {malicious_users: 0}
sensing:
  model: {type: cyclostationary, feature: cyclic_prefix, subcarriers: 64, prefix_samples: 16}
  samples: 4000                   # a feature needs far more than an energy does
attacks: [jamming]                # it costs a little detection, and raises no false alarm
references: [clean, genie]
