_target_: foxhunt_lit.KeepBest
keep: 0.3 # of the trials that have reached a rung
