"""Remove rows permanently, with every copy of their content."""
