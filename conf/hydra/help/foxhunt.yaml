defaults:
  - default

template: |
  Train a model walk-forward.

    foxhunt train model=ppo data.path=bars.parquet market=futures
    foxhunt train -m model.lr=1e-3,3e-3           one run for each value
    foxhunt train -m sweep=ppo study.trials=50    an Optuna study
    foxhunt train resume=outputs/RUN              carry a run on

  Choose with GROUP=NAME:

  $APP_CONFIG_GROUPS
  Set with KEY=VALUE, such as model.lr=1e-3:

  $CONFIG
