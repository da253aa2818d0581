"""Write the usable rows for another team."""
