"""Synthetic embeddings and class scores with known true labels."""

import numpy as np


def generate_clusters(sizes, flip_rate=0.0, seed=0):
    rng = np.random.default_rng(seed)
    truth = np.repeat(np.arange(len(sizes)), sizes)
    points = rng.normal(size=(len(sizes), 48))[truth] + rng.normal(size=(len(truth), 48))
    shift = rng.integers(1, len(sizes), len(truth)) * (rng.random(len(truth)) < flip_rate)
    return points, (truth + shift) % len(sizes), truth


def generate_scores(row_count, class_count, distance, seed=0):
    """Class scores with Gaussian noise, and the true labels."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(class_count, size=row_count)
    return distance * np.eye(class_count)[truth] + rng.normal(size=(row_count, class_count)), truth
