target: return # or volatility, volume, or a column in data.extra_features
horizons: [1, 5] # bars ahead
evidence: 1.0 # stay flat unless the validation return is this many standard errors above zero
regimes: false # adds the regime and changepoint features
