"""Every GPU figure. Run `python -m benchmarks.gpu --help`."""
