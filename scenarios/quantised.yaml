# Three-bit reports, sent by BPSK over a fading channel.
rounds: 2000
sensing: {reports: quantised, bits: 3}
reporting: {snr_db: 10, fading: rayleigh}     # about 2.3% of the bits arrive inverted
attacks: [{type: offset, offset_db: 1}]
fusion: equal_gain
defences: [median, coalition]
references: [clean, genie]
