defaults:
  - shared@_here_: network
  - _self_

_target_: foxhunt_lit.CfC
window: 16
width: 32
depth: 1 # layers of the backbone
sparsity: 0.2
