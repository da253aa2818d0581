"""The near-duplicate detectors for images and text."""
