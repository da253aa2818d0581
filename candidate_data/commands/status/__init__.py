"""Show the row counts, checks, runs and the next step."""
