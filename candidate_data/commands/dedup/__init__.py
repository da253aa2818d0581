"""Find copies of a test set and hold them back."""
