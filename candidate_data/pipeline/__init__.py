"""Run the steps of a pipeline, and skip those that are up to date."""
