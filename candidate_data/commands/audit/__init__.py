"""Find wrong labels, weak keywords and overlapping classes."""
