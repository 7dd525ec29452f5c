"""Measurements of speed and of learning. Run them from the checkout: `python -m benchmarks.NAME`."""
