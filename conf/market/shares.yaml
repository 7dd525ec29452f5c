# Large, liquid shares at a discount broker.
defaults:
  - default

fee_bps: 0.5
maker_fee_bps: 0.5
assumed_half_spread_bps: 1.0
slippage_bps: 1.0
