_target_: optuna.pruners.MedianPruner
n_startup_trials: 2
