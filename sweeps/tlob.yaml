model: tlob

params:
  model.lr: {low: 5e-4, high: 1e-2, log: true}
  model.sparsity: {low: 0.02, high: 0.6, log: true}
  model.window: {choices: [4, 8, 16, 32]}
  model.depth: {low: 1, high: 3, integer: true}
  model.width: {choices: [16, 32, 64]}
  model.weight_decay: {low: 0.01, high: 1.0, log: true}
