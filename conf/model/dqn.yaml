defaults:
  - shared@_here_: agent
  - _self_

_target_: foxhunt_lit.DQN
head: branching # 5 + 3 + 3 outputs; or flat, with 45; or target, with 5
regimes: true
regime_heads: false

steps_per_epoch: 20480
environments: 128
rollout_steps: 16
update_every: 128 # steps
replay_size: 32768 # for each member

lr: 0.006
gamma: 0.8
weight_decay: 0.03
sparsity: 0.35 # reached at the end of training
max_grad_norm: 10.0

# The comment on each of these is the value that switches it off.
double: true # false
dueling: true # false
n_step: 2 # 1
atoms: 11 # 1
target_rate: 0.02 # 1
priority: 0.4 # 0
count_bonus: 0.1 # 0
epsilon: 0.8 # 0, with final_epsilon
final_epsilon: 0.1

support: 3.0 # how far the atoms reach, in deviations of a discounted return
correction: 0.7 # of the bias from priorities; it rises to 1
noisy: false # noisy layers
hindsight: 0.0 # the share of steps that are relabelled
goal: 2.0 # with hindsight: an episode's target return, in deviations
