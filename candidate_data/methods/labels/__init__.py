"""Models of label noise."""
