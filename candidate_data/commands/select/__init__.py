"""Pick the rows most worth labelling."""
