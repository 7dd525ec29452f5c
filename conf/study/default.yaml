defaults:
  - sampler: tpe
  - pruner: keep_best

name: null # the sweep's and the data's names
trials: 20 # in all, so the same command again carries the study on
timeout: null # seconds, or a duration such as 2h; no pack starts after it
storage: null # study.db in the study's folder; or postgresql://USER@HOST/NAME
workers: 1
holdout: 0.2 # the last share of the bars, which no trial sees
objective: sharpe # or a list, for a Pareto front
pack: null # trials taken at once: up to 8 on a CPU, 16 on a GPU
rungs: [0.15, 0.35] # the shares of the epochs at which trials are pruned
