# A jammer sends noise in three rounds of ten. It raises every user's energy, and destroys half of the reports.
rounds: 2000
network: {secondary_users: 20, malicious_users: 0}
sensing: {reports: soft}
reporting: {loss: 0.02}                      # reports are lost without a jammer, too

attacks:
  - type: jamming
    mode: random                             # constant | random | reactive
    probability: 0.3
    target: both                             # band | reports | both
    report_loss: 0.5
    snr_db: {low: -14, high: -4}             # how strongly it reaches each user

fusion: {type: median, global_pfa: 0.01}     # equal_gain | maximal_ratio | median | trimmed_mean
references: [clean]
