# The arena's second network: crnsim arena scenarios/moving_transmitter.yaml
# The licensed user drives about, so the users' SNRs rise and fall, and the first survey goes stale.
rounds: 2000
network:
  geometry: {shadowing_db: 6, decorrelation_m: 100}
  licensed_movement: {type: random_waypoint, speed_m_s: {low: 1, high: 10}}
defences: [coalition]
references: [genie]
