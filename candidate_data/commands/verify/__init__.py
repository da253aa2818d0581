"""Check a dataset or an export against its checksums."""
