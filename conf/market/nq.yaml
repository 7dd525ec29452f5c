# E-mini Nasdaq-100 futures.
defaults:
  - default
  - shared@_here_: cme
  - _self_

multiplier: 20.0
tick_size: 0.25
capital: 1000000.0
