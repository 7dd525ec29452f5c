defaults:
  - shared@_here_: network
  - _self_

_target_: foxhunt_lit.Diffusion
window: 16
width: 32
depth: 1 # hidden layers of the denoiser
samples: 20 # for each forecast's quantiles
denoising_steps: 6
