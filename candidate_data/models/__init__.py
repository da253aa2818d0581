"""Building, training, saving and loading a classifier."""
