defaults:
  - shared@_here_: network
  - _self_

_target_: foxhunt_lit.TLOB
window: 4 # small for a CPU
width: 32
depth: 1 # pairs of layers: one over time, one over features
heads: 1
sparsity: 0.2
