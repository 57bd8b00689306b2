# Channel access under SSDF. Selfish liars call every band busy in most rounds, to keep the bands for themselves.
# Each policy runs with the plain rule and with each defence, as myopic+coalition, on the same draws.
rounds: 2000
bands: 4                          # each has a licensed user of its own; one is sensed a round
attacks: [{type: ssdf, mode: always_busy, probability: 0.8}]
defences: [coalition, wsprt]
access: [myopic, random, omniscient]
traffic: {links: 1}               # saturated; packets_per_round gives Poisson arrivals and a queue
references: [oracle]
