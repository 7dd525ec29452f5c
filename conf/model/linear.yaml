defaults:
  - shared@_here_: forecaster
  - _self_

_target_: foxhunt_lit.Linear
window: 1
alpha: null # the ridge penalty; null picks one on validation
steps_per_epoch: null # windows to fit on; null is all of them
