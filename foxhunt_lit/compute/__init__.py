"""Many small models as one: layers, an optimiser and random streams with a leading member axis, and CUDA graphs."""
