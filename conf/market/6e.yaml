# Euro futures.
defaults:
  - default
  - shared@_here_: cme
  - _self_

multiplier: 125000.0
tick_size: 0.00005
capital: 300000.0
