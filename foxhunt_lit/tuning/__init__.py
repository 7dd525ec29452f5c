"""What `--multirun` does."""
