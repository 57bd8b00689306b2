# The simulator beside the closed forms: each simulated figure's interval should hold the `theory` row.
rounds: 20000
replications: 20
network: {secondary_users: 7, malicious_users: 0, snr_db: [-14, -12, -11, -10, -9, -8, -6]}
channel: {fading: {type: nakagami, m: 2}}
sensing: {samples: 200, pfa: 0.1}            # add `model: modulated` to sense real QPSK samples, slowly
fusion: {type: k_of_n, k: 3}
references: [theory]
log: {traces: false}
