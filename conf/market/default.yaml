# Costs are in basis points of the value traded. They are assumptions: put in your own.
fee_bps: 1.0
maker_fee_bps: 1.0
half_spread_bps: null # null takes the next line or half a tick, whichever is more
assumed_half_spread_bps: 0.5
slippage_bps: 0.5
tick_size: null # null finds it from the earliest prices; 0 means no grid
targets: [-1.0, -0.5, 0.0, 0.5, 1.0]
symbols: {} # such as {ES: {fee_bps: 0.1}}
