# @package _global_
# The TFT workload of docs/benchmarks.md. An epoch is one pass over 30 days of minute bars.
defaults:
  - tft
  - _self_
  - override /data: synthetic

data:
  edge: returns
  bars: 52000
  bar_size: 1min

folds:
  count: 1
  train: 43200
  validation: 4000
  test: 4000

market:
  half_spread_bps: 0.0
  slippage_bps: 0.0

model:
  horizons: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]
  steps_per_epoch: 43200
  patience: null
  compile: true

trainer:
  max_epochs: 4
