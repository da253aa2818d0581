"""Confident learning against cleanlab, and core-set selection against scikit-activeml.

pip install cleanlab scikit-activeml
python -m benchmarks.audit_speed
"""

import argparse
import time

import numpy as np
from scipy.special import softmax

from benchmarks.common import measure_median_seconds
from candidate_data.methods import selection
from candidate_data.methods.confident_learning import confident_errors, confident_joint


def time_once(function):
    started = time.perf_counter()
    return function(), time.perf_counter() - started


def print_speedup(title, run_ours, peer_seconds, same):
    seconds = measure_median_seconds(run_ours)
    speedup = peer_seconds / seconds
    print(f"{title}: {seconds:.2f} s against {peer_seconds:.2f} s, {speedup:.1f}x; same: {same}")


def time_confident_learning(row_count=1_000_000, class_count=100):
    from cleanlab.count import compute_confident_joint
    from cleanlab.filter import find_label_issues

    rng = np.random.default_rng(0)
    truth = rng.integers(class_count, size=row_count)
    logits = rng.standard_normal((row_count, class_count), np.float32)
    logits[np.arange(row_count), truth] += 4
    probs = softmax(2 * logits, axis=1)
    labels = np.where(rng.random(row_count) < 0.2, rng.integers(class_count, size=row_count), truth)
    pairs = {
        "Confident joint": (
            lambda: confident_joint(probs, labels),
            lambda: compute_confident_joint(labels, probs),
        ),
        "Label errors": (
            lambda: confident_errors(probs, labels),
            lambda: find_label_issues(labels, probs, filter_by="confident_learning"),
        ),
    }
    for title, (run_ours, run_peer) in pairs.items():
        same = np.array_equal(run_ours(), run_peer())
        print_speedup(
            f"{title}, {row_count:,} x {class_count}",
            run_ours,
            measure_median_seconds(run_peer),
            same,
        )


def time_core_set(row_count=200_000, width=384, budget=1000, labelled_count=100):
    from skactiveml.pool import k_greedy_center

    rng = np.random.default_rng(0)
    centres = rng.standard_normal((100, width), np.float32)
    points = rng.standard_normal((row_count + labelled_count, width), np.float32)
    points += centres[rng.integers(100, size=len(points))]
    labels = np.where(np.arange(len(points)) < labelled_count, 0, np.nan)

    def run_ours():
        return labelled_count + selection.core_set(
            points[labelled_count:], budget, points[:labelled_count]
        )

    (expected, _), peer_seconds = time_once(
        lambda: k_greedy_center(points, labels, budget, random_state=0)
    )
    same = f"{len(np.intersect1d(run_ours(), expected))} of {budget} picks"
    print_speedup(f"Core-set, {budget:,} of {row_count:,} x {width}", run_ours, peer_seconds, same)


def main():
    parts = {"confident_learning": time_confident_learning, "core_set": time_core_set}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    chosen = parser.parse_args().part
    for name in [chosen] if chosen else parts:
        parts[name]()


if __name__ == "__main__":
    main()
