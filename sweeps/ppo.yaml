model: ppo

params:
  # Trials that differ only in these train together.
  model.lr: {low: 3e-4, high: 1e-2, log: true}
  model.gamma: {low: 0.5, high: 0.99}
  model.gae_lambda: {low: 0.0, high: 0.9}
  model.entropy_bonus: {low: 0.03, high: 0.6, log: true}
  model.weight_decay: {low: 0.03, high: 1.0, log: true}
  model.sparsity: {low: 0.03, high: 0.5, log: true}

  # These change shapes, so each combination is a pack of its own.
  model.width: {choices: [32, 64]}
  model.passes: {low: 1, high: 2, integer: true}

  # In a single pass the policy seldom moves as far as the clip.
  model.clip: {low: 0.1, high: 0.4, when: {model.passes: 2}}
