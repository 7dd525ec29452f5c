"""The one simulator that prices every decision, in training, evaluation and `backtest` alike."""
