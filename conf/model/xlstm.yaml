defaults:
  - shared@_here_: network
  - _self_

_target_: foxhunt_lit.XLSTM
window: 8
width: 16
heads: 2
blocks: ms # in order: m for an mLSTM block, s for an sLSTM block
