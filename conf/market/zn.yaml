# Ten-year Treasury note futures.
defaults:
  - default
  - shared@_here_: cme
  - _self_

multiplier: 1000.0
tick_size: 0.015625
capital: 225000.0
