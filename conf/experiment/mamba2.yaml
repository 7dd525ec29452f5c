# @package _global_
# Mamba-2 with about 170,000 parameters, for a GPU.
defaults:
  - override /model: mamba2

model:
  window: 128
  width: 64
  depth: 6
  heads: 4
  state_size: 16
  dropout: 0.1
  lr: 0.001
  sparsity: 0.2
