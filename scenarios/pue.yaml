# Primary user emulation. The emulator transmits when the licensed user is idle, so honest users are truly misled:
# see local_pfa and throughput. Every report is honest, so no choice of whom to trust can help.
rounds: 2000
network:
  secondary_users: 20
  malicious_users: 0
  geometry:                                  # SNRs follow from places, powers and path loss
    side_m: 1000                             # users stand at random in this square, around the origin
    licensed_position_m: [-2000, 0]
    licensed_power_dbm: 30
    shadowing_db: 4
    decorrelation_m: 150

attacks:
  - {type: pue, mode: selfish, probability: 0.5, position_m: [900, 300], power_dbm: 22}

detectors:
  - {type: reputation}
references: [clean]
