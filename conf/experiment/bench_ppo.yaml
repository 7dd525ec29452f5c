# @package _global_
# The PPO workload of docs/benchmarks.md. `seeds` sets the number of members.
defaults:
  - override /model: ppo
  - override /data: synthetic

seeds: 1

data:
  edge: returns
  bars: 100000

folds:
  count: 1

market:
  half_spread_bps: 0.0
  slippage_bps: 0.0

model:
  width: 128
  depth: 2
  environments: 256
  rollout_steps: 128
  batch_size: 512
  passes: 4
  steps_per_epoch: 327680
  lr: 0.001
  compile: true

trainer:
  max_epochs: 5
