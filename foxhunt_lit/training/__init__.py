"""What the runner knows of a model, whether it is an agent, a forecaster or an ensemble."""
