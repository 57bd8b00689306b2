# crnsim sweep scenarios/sweep_snr.yaml
# Detection probability against SNR, beside theory, with and without fading.
rounds: 1000
network: {secondary_users: 5, malicious_users: 0, snr_db: -10}
references: [theory]

sweep:
  vary:                                      # crossed
    network.snr_db: {low: -20, high: 2, step: 2}
    channel.fading.type: [none, rayleigh]
