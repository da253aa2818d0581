"""Reproduce a table or figure of the papers, on any data."""
