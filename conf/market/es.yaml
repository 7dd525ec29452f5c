# E-mini S&P 500 futures.
defaults:
  - default
  - shared@_here_: cme
  - _self_

multiplier: 50.0
tick_size: 0.25
capital: 600000.0
