# Liquid futures, where the spread is one tick and costs more than the fee.
defaults:
  - default

fee_bps: 0.15
maker_fee_bps: 0.15
assumed_half_spread_bps: 0.1
slippage_bps: 0.1
