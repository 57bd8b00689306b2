# Users who drive about, and an emulator that approaches along a track.
rounds: 2000
network:
  geometry: {shadowing_db: 6, decorrelation_m: 100}     # shadowing follows position
  movement: {type: gauss_markov, speed_m_s: 10}
  survey_period_rounds: 100       # without it, the first survey goes stale
attacks:
  - {type: ssdf, mode: flip, probability: 0.8}
  - type: pue
    probability: 0.1
    position_m: [0, 4000]
    movement: {type: track, points: [[0, 0, 4000], [4000, 0, 1200]]}    # seconds, x and y; or give a file
defences: [coalition, chair_varshney]
references: [clean, genie]
