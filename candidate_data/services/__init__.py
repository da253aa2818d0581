"""Clients of the image search services."""
