# Two protected transmitters on either side of the users, and a neighbour that only misleads them.
rounds: 2000
network: {geometry: {shadowing_db: 6, decorrelation_m: 100}}
licensed_user:
  type: several                   # the band is busy if any protected one is on
  transmitters:
    - {position_m: [-1800, 0], activity: {type: markov, duty_cycle: 0.3}}
    - {position_m: [1800, 0], activity: {type: markov, duty_cycle: 0.3}}
    - {position_m: [0, 4000], protected: false}
attacks: [{type: ssdf, mode: flip, probability: 0.8}]
defences: [coalition]
references: [clean, genie]
