# @package _global_
# The Mamba-2 workload of docs/benchmarks.md. `model.window` sets the length of a sequence.
defaults:
  - mamba2
  - _self_
  - override /data: synthetic

data:
  edge: returns
  bars: 52000

folds:
  count: 1
  train: 43200
  validation: 4000
  test: 4000

market:
  half_spread_bps: 0.0
  slippage_bps: 0.0

model:
  batch_size: 64
  steps_per_epoch: 14400
  patience: null

trainer:
  max_epochs: 3
