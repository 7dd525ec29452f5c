# @package _global_
# TFT at full size, for a GPU. It fits a 4 GB card.
defaults:
  - override /model: tft

model:
  window: 60
  horizons: [1, 5, 10]
  width: 256
  heads: 8
  batch_size: 32
  dropout: 0.1
  lr: 0.001
  sparsity: 0.02 # a smaller batch has a noisier gradient, which a gate is held against
  steps_per_epoch: 16384
