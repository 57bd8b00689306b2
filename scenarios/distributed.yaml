# No fusion centre: each user exchanges energies with its neighbours and decides for itself.
# Two attackers inflate theirs and never budge. Compare with plain averaging: --set fusion.method=average
rounds: 2000
network: {secondary_users: 18, malicious_users: 2}
sensing: {reports: soft}

attacks:
  - {type: offset, offset_db: 6}

fusion:
  type: consensus
  graph: {type: ring, reach: 3}              # ring | complete | in_range | links
  method: w_msr
  discard: 2                                 # F: the extreme neighbours dropped on each side
  steps: 15
  link_loss: 0.02
