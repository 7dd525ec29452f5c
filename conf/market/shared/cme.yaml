# A contract's terms are the exchange's. The fee, the slippage and the capital are assumptions.
fee_bps: 0.0
maker_fee_bps: 0.0
assumed_half_spread_bps: 0.0
slippage_bps: 0.0
contracts: 2 # so that a target of 0.5 is one
fee_per_contract: 2.25
slippage_ticks: 0.1
timezone: America/Chicago
