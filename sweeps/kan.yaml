model: kan

params:
  model.lr: {low: 5e-4, high: 1e-2, log: true}
  model.sparsity: {low: 0.02, high: 0.6, log: true}
  model.window: {low: 1, high: 4, integer: true}
  model.width: {choices: [4, 8, 16]}
  model.intervals: {low: 3, high: 10, integer: true}
  model.weight_decay: {low: 0.01, high: 1.0, log: true}
