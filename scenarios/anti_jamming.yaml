# A jammer sweeps two of eight bands at a time. A link must keep clear of it, and of the licensed users.
rounds: 2000
bands: 8
network: {users: 10, malicious_users: 0}
attacks:
  - type: jamming
    mode: constant
    snr_db: -12                   # weak at the sensors, so they often miss it; it still spoils every packet
    bands: {type: sweeping, width: 2}       # or [0, 1], random, following or learning
access: [random, stay_until_busy, myopic, ucb, q_learning, fuzzy, particle_swarm, omniscient]
references: []
