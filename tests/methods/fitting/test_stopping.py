from dataclasses import replace

import pandas as pd
import pytest

from candidate_data.methods.fitting.config import build_paper_config, build_robust_config
from candidate_data.methods.fitting.stopping import apply_stop_rule, replay_stop_rule


@pytest.fixture
def paper_curves(real_data):
    file = real_data.parent / "reference" / "paper_curves.csv"
    if not file.exists():
        pytest.skip(f"{file} is missing")
    return {run: curves.reset_index() for run, curves in pd.read_csv(file).groupby("run")}


@pytest.mark.parametrize(
    ("run", "threshold", "epoch", "accuracy"),
    [
        ("candidate", 0.90, 9, 83.55),
        ("candidate", 0.95, 30, 91.70),
        ("candidate", 0.98, 45, 89.45),
        ("candidate_long", 0.95, 30, 91.60),
        ("candidate_long", 0.99, 68, 87.75),
    ],
)
def test_the_clean_subset_rule_reproduces_the_papers_epochs(
    paper_curves, run, threshold, epoch, accuracy
):
    curves = paper_curves[run]
    config = replace(
        build_paper_config(len(curves)), stop="clean-subset", clean_threshold=threshold
    )
    assert (
        replay_stop_rule(config, (curves["clean_subset_acc"] / 100).tolist()).chosen_epoch == epoch
    )
    assert curves["test_acc"][epoch] == pytest.approx(accuracy)


@pytest.mark.parametrize(("run", "peak"), [("candidate", 30), ("candidate_long", 31)])
def test_a_patience_of_one_selects_the_papers_best_epoch(paper_curves, run, peak):
    accuracies = paper_curves[run]["test_acc"].tolist()  # The only held-out curve that was logged.
    assert (
        replay_stop_rule(
            replace(build_paper_config(len(accuracies)), patience=1), accuracies
        ).chosen_epoch
        == peak
    )


def test_patience_counts_from_the_last_learning_rate_decay():
    config, plateau = replace(build_paper_config(50), patience=3), [0.6] + [0.5] * 49
    is_finished = [apply_stop_rule(config, plateau[: epoch + 1]).is_finished for epoch in range(50)]
    assert is_finished.index(True) == 33
    assert replay_stop_rule(config, plateau).chosen_epoch == 0


def test_patience_does_not_stop_a_one_cycle_schedule():
    assert not apply_stop_rule(
        replace(build_robust_config(50), patience=1), [0.6] + [0.5] * 48
    ).is_finished


def test_an_unreached_threshold_is_reported():
    decision = replay_stop_rule(
        replace(build_paper_config(3), stop="clean-subset"), [0.5, 0.9, 0.8]
    )
    assert decision.chosen_epoch == 1
    assert "no epoch reached" in decision.reason


def test_stop_none_selects_the_last_epoch():
    assert (
        replay_stop_rule(replace(build_paper_config(3), stop="none"), [0.9, 0.1, 0.2]).chosen_epoch
        == 2
    )


@pytest.mark.parametrize(
    ("epochs", "expected"),
    [(1, ()), (2, (1,)), (10, (6,)), (50, (30,)), (90, (30, 60)), (300, (30, 60))],
)
def test_decay_epochs_scale_with_the_epoch_count(epochs, expected):
    assert build_paper_config(epochs).decay_epochs == expected


def test_the_step_schedule_has_the_papers_learning_rates():
    rates = [
        build_paper_config(90).compute_learning_rate(epoch + 0.5)
        for epoch in (0, 29, 30, 59, 60, 89)
    ]
    assert rates == pytest.approx([0.1, 0.1, 0.01, 0.01, 0.001, 0.001])
