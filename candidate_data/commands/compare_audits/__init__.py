"""Show whether the data got better between two audits."""
