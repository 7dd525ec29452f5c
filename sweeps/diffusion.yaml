model: diffusion

params:
  model.lr: {low: 5e-4, high: 1e-2, log: true}
  model.sparsity: {low: 0.02, high: 0.6, log: true}
  model.window: {choices: [4, 16, 32]}
  model.width: {choices: [16, 32, 64]}
  model.depth: {low: 1, high: 3, integer: true}
