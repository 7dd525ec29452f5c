defaults:
  - shared@_here_: network
  - _self_

_target_: foxhunt_lit.TGGN
window: 8
width: 16
