# Major currency pairs on a commission account.
defaults:
  - default

fee_bps: 0.25
maker_fee_bps: 0.25
assumed_half_spread_bps: 0.2
slippage_bps: 0.1

# Spreads widen at the daily rollover, which makes bars of bids dip and recover as if there were an edge.
timezone: America/New_York
no_fills: ["16:55-17:15"]
