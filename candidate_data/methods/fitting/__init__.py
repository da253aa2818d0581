"""The training engine: trains a network on arrays, and returns its learning curves."""
