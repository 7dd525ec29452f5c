model: tft

params:
  model.lr: {low: 5e-4, high: 1e-2, log: true}
  model.sparsity: {low: 0.02, high: 0.6, log: true}
  model.dropout: {choices: [0.0, 0.1, 0.3]}
  model.window: {choices: [4, 8, 16]}
  model.width: {choices: [8, 16, 32]}
  model.heads: {choices: [1, 2, 4]}
