defaults:
  - shared@_here_: network
  - _self_

_target_: foxhunt_lit.Mamba2
window: 16 # small for a CPU; experiment=mamba2 is larger
width: 16
depth: 1
heads: 2
state_size: 8
chunk: 64 # steps of the scan worked out at once; it changes the speed and not the result
