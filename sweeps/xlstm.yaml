model: xlstm

params:
  model.lr: {low: 5e-4, high: 1e-2, log: true}
  model.sparsity: {low: 0.02, high: 0.6, log: true}
  model.blocks: {choices: [s, m, ms, mms]}
  model.window: {choices: [8, 16, 32]}
  model.width: {choices: [16, 32]}
  model.heads: {choices: [1, 2, 4]}
