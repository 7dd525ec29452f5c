_target_: foxhunt_lit.PPO
