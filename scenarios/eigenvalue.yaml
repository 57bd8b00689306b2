# Four antennas and the ratio of extreme eigenvalues, 10 dB below the energy detector's SNR wall.
# For the energy detector on the same network: crnsim run scenarios/eigenvalue.yaml --set sensing.model=exact
rounds: 2000
network: {snr_db: -13.3}          # at each antenna; under 1 dB of noise uncertainty the wall is -3.3 dB
sensing:
  model: eigenvalue
  antennas: 4                     # each fades on its own
  samples: 2000
  signal: gaussian
  noise_uncertainty_db: 1
attacks: [{type: ssdf, mode: flip, probability: 0.8}]
defences: [coalition]
references: [clean, genie]
