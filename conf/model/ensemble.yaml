_target_: foxhunt_lit.Ensemble
models: [linear, cfc, ppo]
settings: {} # such as {ppo: {lr: 0.001}}
steps_per_epoch: null # for all the models; null leaves each its own
power: 2.0 # a weight is the validation t statistic to this power; 0 weighs equally
evidence: 1.0 # a model with a lower t gets no weight
regimes: false # true gives every model the regime features
