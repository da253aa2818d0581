import logging

import numpy as np
import pandas as pd
import pyarrow as pa

from candidate_data import __version__
from candidate_data.commands.declaration import command
from candidate_data.commands.select.options import SelectOptions
from candidate_data.commands.select.result import SelectResult
from candidate_data.dataset import Dataset, Snapshot, compute_fingerprint
from candidate_data.dataset.columns import equals, is_in, to_mask
from candidate_data.dataset.frames import get_duplicate_groups, hash_rows
from candidate_data.dataset.upgrade import upgrade_rows
from candidate_data.embeddings.cache import load_embeddings
from candidate_data.errors import InputError
from candidate_data.methods import selection
from candidate_data.methods.compute.matrices import (
    Matrix,
    compute_row_metric,
    map_rows,
    select_rows,
)
from candidate_data.methods.labels.noise_model import fit_noise_model
from candidate_data.methods.labels.probe import assign_folds, compute_out_of_fold_scores

log = logging.getLogger(__name__)

# A row that was never checked against a test set can be labelled; one that overlaps it cannot.
_ELIGIBLE_EXCLUSIONS = ("unlabelled", "unchecked")
_MIN_PROBE_ROWS = 10
_MAX_SAMPLE_ROWS = 200_000  # A random sample of this size represents the whole pool.
_OFF_TOPIC_THRESHOLD = 0.15  # Low, because the pool is large and a false positive costs little.


class _Probe:
    """A classifier fitted to all `labels` of the eligible rows, verified or not."""

    def __init__(self, scores: Matrix, labels: np.ndarray) -> None:
        self._scores, self._noise = scores, fit_noise_model(scores, labels, allow_guesses=False)

    def predict_probabilities(self, rows: np.ndarray) -> Matrix:
        return map_rows(self._noise.predict_labels, select_rows(self._scores, rows))

    def is_off_topic(self, rows: np.ndarray) -> np.ndarray:
        prior, scores = self._noise.compute_prior, select_rows(self._scores, rows)
        return compute_row_metric(lambda chunk: prior(chunk)[:, -1] > _OFF_TOPIC_THRESHOLD, scores)


@command(SelectOptions)
def select(dataset: Dataset, options: SelectOptions) -> SelectResult:
    """It adds the selected rows to the review queue."""
    upgrade_rows(dataset)
    snapshot = dataset.snapshot()
    rows = _load_eligible_rows(snapshot)
    pool_name, pool, labelled = _split_pool(rows, options.pool)
    if options.budget > len(pool):
        log.warning("The pool has only %d distinct rows, so all are selected.", len(pool))
    settings = options.model_dump(exclude={"device"})
    fingerprint = compute_fingerprint(settings, __version__, hash_rows(rows))
    details = {"strategy": options.strategy, "pool": pool_name, "inputs": fingerprint}
    table = snapshot.get_attachment("selection")
    up_to_date = table is not None and snapshot.catalog.attachments["selection"].details == details
    if table is None or not up_to_date:
        table = _build_selection(snapshot, options, rows, pool, labelled)
        dataset.store_attachment("selection", table, details)
    return SelectResult(
        ids=table["id"].to_pylist(),
        source_ids=table["source_id"].to_pylist(),
        strategy=options.strategy,
        pool=pool_name,
        pool_rows=len(pool),
        labelled_rows=len(labelled),
        up_to_date=up_to_date,
    )


def _load_eligible_rows(snapshot: Snapshot) -> pd.DataFrame:
    table = snapshot.table
    eligible = to_mask(table["usable"]) | is_in(table["excluded_because"], _ELIGIBLE_EXCLUSIONS)
    return snapshot.take_rows(np.flatnonzero(eligible & ~equals(table["label_verdict"], "reject")))


def _split_pool(rows: pd.DataFrame, pool: str) -> tuple[str, np.ndarray, np.ndarray]:
    """The pool's name, and the indices of its rows and of the labelled rows.

    The pool has one row of each duplicate group, and no duplicate of a labelled row.
    """
    if pool == "auto":
        pool = "unlabelled" if rows["label"].isna().any() else "unverified"
    is_labelled = rows["label" if pool == "unlabelled" else "label_verdict"].notna().to_numpy()
    groups = get_duplicate_groups(rows)
    first_rows = np.sort(np.unique(groups, return_index=True)[1])
    candidates = first_rows[~np.isin(groups[first_rows], groups[is_labelled])]
    if not len(candidates):
        alternative = " Or try --pool unverified." if pool == "unlabelled" else ""
        raise InputError(f"There are no {pool} rows to select from. `import` more.{alternative}")
    return pool, candidates, np.flatnonzero(is_labelled)


def _build_selection(
    snapshot: Snapshot,
    options: SelectOptions,
    rows: pd.DataFrame,
    pool: np.ndarray,
    labelled: np.ndarray,
) -> pa.Table:
    probe, seed = None, options.seed
    labels, classes = rows["label"].factorize(sort=True)
    if options.strategy == "random":
        selected = pool[selection.select_random(len(pool), options.budget, seed)]
    else:
        embeddings = load_embeddings(snapshot, rows, options)
        if len(classes) >= 2 and (labels >= 0).sum() >= _MIN_PROBE_ROWS:
            folds, device = assign_folds(get_duplicate_groups(rows), seed), options.device
            scores = compute_out_of_fold_scores(
                embeddings, labels, len(classes), folds, seed, device
            )
            probe = _Probe(scores, labels)
        selected = _apply_strategy(options, embeddings, pool, labelled, probe)
    suggested = [None] * len(selected)
    if probe:
        probs = probe.predict_probabilities(selected)
        suggested = classes.to_numpy()[compute_row_metric(lambda chunk: chunk.argmax(1), probs)]
    columns = {name: pa.array(rows[name].iloc[selected]) for name in ("id", "source_id")}
    columns["suggested_label"] = pa.array(suggested, pa.large_string())
    return pa.table({**columns, "rank": np.arange(len(selected))})


def _apply_strategy(
    options: SelectOptions,
    embeddings: Matrix,
    pool: np.ndarray,
    labelled: np.ndarray,
    probe: _Probe | None,
) -> np.ndarray:
    """The selected elements of `pool`."""
    strategy, budget, seed, device = options.strategy, options.budget, options.seed, options.device
    if strategy in ("certainty", "uncertainty"):
        if probe is None:
            raise InputError(
                f"--strategy {strategy} needs {_MIN_PROBE_ROWS} labelled rows in two classes. "
                "Label a first batch from --strategy default."
            )
        by_margin = selection.most_certain if strategy == "certainty" else selection.least_certain
        return pool[by_margin(probe.predict_probabilities(pool), budget)]
    if strategy == "default":
        sample_size = max(_MAX_SAMPLE_ROWS, 4 * budget)
        pool = pool[np.sort(selection.select_random(len(pool), sample_size, seed))]
        labelled = labelled[np.sort(selection.select_random(len(labelled), sample_size, seed))]
    points, centres = select_rows(embeddings, pool), select_rows(embeddings, labelled)
    if strategy == "core-set":
        return pool[selection.core_set(points, budget, centres, device)]
    off_topic = probe.is_off_topic(pool) if probe else None
    return pool[selection.typical_core_set(points, budget, centres, off_topic, seed, device)]
