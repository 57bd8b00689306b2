# Users abstain when their energy lies between two thresholds. The centre can tell that from a lost report.
rounds: 2000
sensing:
  reports: double_threshold
  abstention: 0.3                 # of idle rounds; pfa still sets the upper threshold
  switch_within_window: 0.5       # half of the licensed user's arrivals and departures fall within a window
reporting: {loss: 0.1}
attacks: [{type: ssdf, mode: flip, probability: 0.8}]
defences: [coalition]
references: [clean, genie]
