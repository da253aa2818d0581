"""Train on the usable rows, and stop early without looking at the test set."""
