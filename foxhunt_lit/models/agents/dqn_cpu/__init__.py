"""DQN's fast path on a CPU. It computes what `dqn_learner` does, up to rounding."""
