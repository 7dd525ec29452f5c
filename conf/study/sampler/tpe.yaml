_target_: optuna.samplers.TPESampler
n_startup_trials: 8 # one pack at random
