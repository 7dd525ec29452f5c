defaults:
  - shared@_here_: network
  - _self_

_target_: foxhunt_lit.TLOB
window: 8
width: 16
depth: 1 # pairs of layers: one over time, one over features
heads: 1
