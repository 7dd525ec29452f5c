# Major currency pairs on a commission account.
defaults:
  - default

fee_bps: 0.25
maker_fee_bps: 0.25
assumed_half_spread_bps: 0.2
slippage_bps: 0.1
