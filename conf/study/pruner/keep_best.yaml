_target_: foxhunt_lit.KeepBest
keep: 0.25 # of the trials that have reached a rung, and of each batch
