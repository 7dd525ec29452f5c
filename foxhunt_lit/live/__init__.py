"""A finished run's model, on new bars and outside Python."""
