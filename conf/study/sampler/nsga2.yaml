_target_: optuna.samplers.NSGAIISampler
population_size: 16
