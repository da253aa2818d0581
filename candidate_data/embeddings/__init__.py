"""Pretrained encoders and their cache."""
