"""Store the records of some keywords from your own copy of Tiny Images."""
