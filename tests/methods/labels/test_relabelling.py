import numpy as np

from candidate_data.methods.labels.relabelling import compute_soft_targets


def generate_clusters(row_count=1200, class_count=4):
    rng = np.random.default_rng(0)
    truth = np.arange(row_count) % class_count
    return rng, truth, 4 * np.eye(16)[truth] + rng.normal(size=(row_count, 16))


def test_flipped_labels_are_corrected_and_off_topic_rows_are_downweighted():
    rng, truth, embeddings = generate_clusters()
    flipped, off_topic = np.arange(1200) < 200, np.arange(1200) >= 800
    labels = np.where(flipped, (truth + rng.integers(1, 4, 1200)) % 4, truth)
    embeddings[off_topic] = 4 * np.eye(16)[rng.integers(8, 16, 400)] + rng.normal(size=(400, 16))
    targets = compute_soft_targets(embeddings, labels, 4)
    assert np.mean(targets[flipped].argmax(1) == truth[flipped]) > 0.9
    assert targets[off_topic].sum(1).mean() < 0.3
    assert targets[~off_topic].sum(1).mean() > 0.85


def test_clean_labels_are_unchanged():
    _, truth, embeddings = generate_clusters()
    assert compute_soft_targets(embeddings, truth, 4)[np.arange(1200), truth].mean() > 0.98


def test_uninformative_embeddings_leave_the_labels_unchanged():
    rng, truth, _ = generate_clusters()
    targets = compute_soft_targets(rng.normal(size=(1200, 16)), truth, 4)
    assert np.mean(targets.argmax(1) == truth) > 0.98
    assert targets.sum(1).mean() > 0.95


def test_a_rare_class_keeps_its_rows_in_a_noisy_set():
    rng, truth, embeddings = generate_clusters(row_count=2400)
    embeddings[truth == 0] += 2 * (np.eye(16)[1] - np.eye(16)[0])
    kept = (truth > 0) | (np.arange(2400) < 160)
    flipped = (truth > 0) & (rng.random(2400) < 0.5)
    labels = np.where(flipped, rng.integers(1, 4, 2400), truth)
    assert compute_soft_targets(embeddings[kept], labels[kept], 4)[:, 0].sum() > 0.85 * 40
