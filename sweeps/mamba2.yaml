model: mamba2

params:
  model.lr: {low: 5e-4, high: 1e-2, log: true}
  model.sparsity: {low: 0.02, high: 0.6, log: true}
  model.window: {choices: [8, 16, 32, 64]}
  model.width: {choices: [16, 32]}
  model.depth: {low: 1, high: 2, integer: true}
  model.state_size: {choices: [4, 8, 16]}
