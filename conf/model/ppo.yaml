_target_: foxhunt_lit.PPO

actions: target # all: also the order type and the urgency
width: 32 # of the actor's and the critic's hidden layers
depth: 2
activation: relu # or tanh

steps_per_epoch: 65536 # for each member, rounded up to whole rollouts
environments: 256
rollout_steps: 32
episode_length: 256
batch_size: 512
passes: 1 # simulated steps are cheap, so fresh ones beat another pass

lr: 0.002
lr_schedule: linear # to zero; or constant
gamma: 0.95
gae_lambda: 0.3 # later returns are mostly noise that this action did not cause
clip: 0.2
entropy_bonus: 0.3 # with less, costs soon teach the policy never to try another size
entropy_schedule: linear
value_weight: 0.5
weight_decay: 0.3
sparsity: 0.2 # drives the weights of useless features to zero
max_grad_norm: 0.5
reward_scale: 1.0 # on top of dividing by the size of a training bar's return

best_by: total_return # the validation score that picks each member's weights; or sharpe
compile: auto # on CUDA, when the job is long enough to repay it; or true, or false
