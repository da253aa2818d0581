"""Image and text similarity, and nearest-neighbour search."""
