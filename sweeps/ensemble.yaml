model: ensemble

params:
  model.power: {low: 0.0, high: 4.0}
  model.evidence: {low: 0.0, high: 2.5}
  model.settings.cfc.lr: {low: 5e-4, high: 1e-2, log: true}
  model.settings.ppo.lr: {low: 3e-4, high: 1e-2, log: true}
