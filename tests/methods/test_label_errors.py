import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest

from candidate_data.errors import InputError
from candidate_data.methods import label_errors
from candidate_data.methods.labels.label_arrays import compute_margins
from tests.methods.labels.synthetic import generate_clusters, generate_scores


def compute_f1(flagged, wrong):
    return 2 * (flagged & wrong).sum() / (flagged.sum() + wrong.sum())


@pytest.mark.parametrize("flip_rate", [0.03, 0.4])
@pytest.mark.parametrize("sizes", [[100] * 5, [15] * 40, [400, 100, 20]])
def test_the_default_method_chooses_its_threshold_and_suggests_the_true_label(sizes, flip_rate):
    points, labels, truth = generate_clusters(sizes, flip_rate)
    errors = label_errors.from_embeddings(points, labels)
    wrong = labels != truth
    assert compute_f1(errors.suspect, wrong) > 0.85
    assert (errors.suggested == truth)[errors.suspect & wrong].mean() > 0.85
    assert (errors.suggested == labels)[~errors.suspect].all()


def test_clean_labels_are_not_flagged_even_in_a_rare_class():
    points, labels, _ = generate_clusters([400, 100, 8])
    assert not label_errors.from_embeddings(points, labels).suspect.any()


@pytest.mark.parametrize("class_count", [2, 3, 10])
def test_errors_that_all_go_to_the_next_class_are_found_in_tight_clusters(class_count):
    rng, truth = np.random.default_rng(0), np.arange(300) % class_count
    points = rng.normal(size=(class_count, 32))[truth] + 0.1 * rng.normal(size=(300, 32))
    wrong = rng.random(300) < 0.2
    errors = label_errors.from_embeddings(points, (truth + wrong) % class_count)
    np.testing.assert_array_equal(errors.suspect, wrong)


@pytest.mark.parametrize("rate", [0, 0.05, 0.2, 0.45])
@pytest.mark.parametrize("is_class_dependent", [False, True])
def test_the_flagged_fraction_follows_the_flip_rate(rate, is_class_dependent):
    scores, truth = generate_scores(2000, 8, distance=3.5)
    rng = np.random.default_rng(1)
    shift = (1 if is_class_dependent else rng.integers(1, 8, 2000)) * (rng.random(2000) < rate)
    suspect = label_errors.from_logits(scores, (truth + shift) % 8).suspect
    assert suspect.mean() == pytest.approx(rate, rel=0.15, abs=0.015)


@pytest.mark.parametrize("rate", [0.2, 0.3, 0.4])
@pytest.mark.parametrize("class_count", [2, 3, 6])
def test_a_batch_of_one_class_under_another_label_is_found(class_count, rate):
    points, _, truth = generate_clusters([120] * class_count)
    wrong = (truth == 1) & (np.arange(len(truth)) % 10 < 10 * rate)
    errors = label_errors.from_embeddings(points, np.where(wrong, 0, truth))
    assert compute_f1(errors.suspect, wrong) > 0.85


def test_errors_that_follow_the_scores_are_found_also_after_the_worst_are_corrected():
    scores, truth = generate_scores(3000, 10, distance=3.5)
    labels = (scores + np.random.default_rng(1).gumbel(size=scores.shape)).argmax(axis=1)
    assert (labels != truth).mean() > 0.25
    for _ in range(3):
        errors = label_errors.from_logits(scores, labels)
        assert compute_f1(errors.suspect, labels != truth) > 0.8
        worst = np.argsort(errors.score)[:60]
        labels[worst] = truth[worst]


def test_published_newsgroups_errors_are_found_as_well_as_by_cleanlab(real_data):
    from cleanlab.filter import find_label_issues

    table = pd.read_parquet(real_data / "label_errors_newsgroups20_test.parquet")
    probabilities, labels = np.stack(table["probabilities"]), table["label"].to_numpy()
    wrong = table["confirmed_error"].fillna(False).to_numpy(bool)
    suspect = label_errors.from_probabilities(probabilities, labels).suspect
    baseline = find_label_issues(labels, probabilities, n_jobs=1)
    assert compute_f1(suspect, wrong) >= compute_f1(baseline, wrong)


@pytest.mark.parametrize("class_count", [2, 10])
def test_a_weak_model_flags_few_correct_labels(class_count):
    scores, truth = generate_scores(3000, class_count, distance=1.2)
    assert label_errors.from_logits(scores, truth).suspect.mean() < 0.02


def test_the_suspect_count_has_nearly_the_highest_f1():
    rng = np.random.default_rng(0)
    probabilities = np.sort(rng.beta(0.3, 1, 20_000))[::-1]
    wrong = rng.random(20_000) < probabilities
    f1_by_count = 2 * wrong.cumsum() / (np.arange(1, 20_001) + wrong.sum())
    assert f1_by_count[label_errors.count_suspects(probabilities)] > f1_by_count.max() - 0.005


def test_repeated_placeholders_do_not_change_the_other_suspects():
    points, labels, truth = generate_clusters([60] * 4, flip_rate=0.2)
    indices = np.r_[np.arange(240), np.repeat([240, 241], 1500)]
    points = np.vstack([points, np.zeros(48), np.ones(48)])[indices]
    all_labels = np.r_[labels, np.arange(3000) % 4]
    suspect = label_errors.from_embeddings(points, all_labels, groups=indices).suspect
    assert compute_f1(suspect[:240], labels != truth) > 0.9


def test_uninformative_embeddings_flag_few_rows():
    rng = np.random.default_rng(0)
    errors = label_errors.from_embeddings(rng.normal(size=(600, 32)), rng.integers(2, size=600))
    assert errors.suspect.mean() < 0.05


def test_off_topic_rows_are_distinguished_from_flipped_labels():
    points, labels, truth = generate_clusters([120] * 5, flip_rate=0.1)
    rng = np.random.default_rng(1)
    off_topic, random_labels = 1.4 * rng.normal(size=(250, 48)), rng.integers(5, size=250)
    errors = label_errors.from_embeddings(
        np.vstack([points, off_topic]), np.r_[labels, random_labels]
    )
    assert errors.off_topic[600:].mean() > 0.8
    assert errors.off_topic[:600][labels != truth].mean() < 0.15


def test_duplicates_with_one_wrong_label_are_all_flagged():
    points, labels, _ = generate_clusters([40] * 3)
    points = np.vstack([points, np.repeat(points[:1], 30, axis=0)])
    labels, groups = np.r_[1, labels[1:], [1] * 30], np.r_[np.arange(120), [0] * 30]
    assert label_errors.from_embeddings(points, labels, groups=groups).suspect[120:].all()


def test_identical_embeddings_give_finite_scores():
    errors = label_errors.from_embeddings(np.ones((30, 4)), np.arange(30) % 2)
    assert np.isfinite(errors.score).all()


def test_a_single_class_is_rejected():
    with pytest.raises(InputError, match="two classes"):
        label_errors.from_embeddings(np.eye(5), [0] * 5)


def test_the_papers_method_flags_the_least_confident_most_certain_tenth():
    disputed, ambiguous, agreeing = [0.05, 0.9, 0.05], [0.04, 0.48, 0.48], [0.98, 0.01, 0.01]
    probs = np.array([ambiguous, disputed, *[agreeing] * 8])
    errors = label_errors.confidence_certainty(probs, [0] * 10)
    assert np.flatnonzero(errors.suspect).tolist() == [1]
    assert errors.suggested[1] == 1
    assert errors.score[1] < errors.score[0] < errors.score[2]
    np.testing.assert_allclose(compute_margins(probs[:2]), [0, 0.85])


def test_a_spawned_process_gives_the_same_result():
    points, labels, _ = generate_clusters([50] * 3, flip_rate=0.2)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(label_errors.from_embeddings, points, labels).result()
    np.testing.assert_array_equal(result.score, label_errors.from_embeddings(points, labels).score)
