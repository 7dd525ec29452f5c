model: linear

params:
  model.alpha: {low: 1e-4, high: 100, log: true}
  model.window: {low: 1, high: 16, log: true, integer: true}
  model.evidence: {low: 0.0, high: 2.5}
