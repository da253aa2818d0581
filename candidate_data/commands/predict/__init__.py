"""Label new data with a trained run."""
