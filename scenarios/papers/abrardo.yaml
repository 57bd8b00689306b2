# crnsim sweep scenarios/papers/abrardo.yaml
# Optimum fusion over four rounds against the majority, after Abrardo and others (2016), for a known number of liars.
# Message passing (2017) over ten rounds knows only their share. It runs with and without its last step, which
# compares the decided sequence with its complement.
rounds: 4000
network: {users: 20, malicious_users: 6}
sensing: {model: {type: rates, pd: 0.9, pfa: 0.1}}
licensed_user: {type: markov, duty_cycle: 0.5, mean_busy_rounds: 2}   # a fair coin in each round
attacks: [{type: ssdf, mode: flip}]
fusion: {type: majority}
defences:
  - {type: optimum_fusion, window_rounds: 4, liars: 6, flip_probability: 1}
  - {type: message_passing, window_rounds: 10, liar_share: 0.3, flip_probability: 1, compare_complement: true}
  - {type: message_passing, name: no_comparison, window_rounds: 10, liar_share: 0.3, flip_probability: 1}
references: [theory]

sweep:
  zip:                            # ours: every count from 6 to 9
    network.malicious_users: [6, 7, 8, 9]
    defences.0.liars: [6, 7, 8, 9]
    defences.1.liar_share: [0.3, 0.35, 0.4, 0.45]
    defences.2.liar_share: [0.3, 0.35, 0.4, 0.45]

plot:
  log: y
  labels: {network.malicious_users: "Byzantine users, of 20", none: Majority vote, no_comparison: Without its last step}
