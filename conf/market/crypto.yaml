# Major coins at a large exchange's entry fee tier.
defaults:
  - default

fee_bps: 10.0
maker_fee_bps: 10.0
assumed_half_spread_bps: 0.5
slippage_bps: 1.0
