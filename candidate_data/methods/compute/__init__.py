"""Devices, batches and chunked matrices."""
