"""Review overlaps, suspect labels, keywords and selected rows in a local web page."""
