"""Add images or text from any source, or update an earlier import of it."""
