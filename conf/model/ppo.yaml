defaults:
  - shared@_here_: agent
  - _self_

_target_: foxhunt_lit.PPO
actions: target # all: also the order type and the urgency
activation: relu # or tanh
passes: 1 # simulated steps are cheap, so fresh ones beat another pass
gae_lambda: 0.3 # later returns are mostly noise that this action did not cause
clip: 0.2
entropy_bonus: 0.3 # with less, costs soon teach the policy never to try another size
entropy_schedule: linear
value_weight: 0.5
