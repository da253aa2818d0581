"""A holdout that shares no near-duplicate with the training rows. It needs no model or FAISS."""

import numpy as np
import pandas as pd

from candidate_data.dataset import RowArray
from candidate_data.dataset.frames import get_duplicate_groups
from candidate_data.dataset.rows import Rows
from candidate_data.duplicates.images import THUMBNAIL_PX
from candidate_data.methods import copy_score
from candidate_data.methods.holdout import draw_holdout
from candidate_data.methods.similarity import matcher, text_copies
from candidate_data.methods.similarity.components import label_components
from candidate_data.methods.similarity.copy_index import NearDuplicateIndex

_MAX_LINK_COMPARISONS = 40  # For each text. Without a limit, templated texts take quadratic time.


def split_holdout(rows: Rows, fraction: float, seed: int) -> tuple[Rows, Rows, np.ndarray]:
    """The remaining rows, the holdout, and a mask of the holdout's copies among the former.

    The holdout consists of whole near-duplicate groups. It is empty if every group is too large.
    """
    labels = pd.factorize(rows.labels, sort=True)[0]
    links, is_duplicate = _find_links(rows)
    # Similar images, such as scans of one form, can connect each class into a single group.
    for used_links in (links, links[is_duplicate]):
        groups = label_components(get_duplicate_groups(rows.frame), used_links)
        if (is_held_out := draw_holdout(labels, groups, fraction, seed)).any():
            break
    while True:
        remaining, holdout = rows.filter_rows(~is_held_out), rows.filter_rows(is_held_out)
        is_copy = find_copies(holdout, remaining)  # Grouping is approximate; this search is not.
        # Held-out rows whose copies are all that remains of a class return to the training rows.
        is_class_empty = ~remaining.labels.isin(remaining.labels[~is_copy])
        is_released = find_copies(remaining.filter_rows(is_class_empty), holdout)
        if is_released.all() or not is_released.any():
            return remaining, holdout, is_copy
        is_held_out[is_held_out] = ~is_released


def find_copies(reference: Rows, query: Rows) -> np.ndarray:
    """A mask of the `query` rows that equal, nearly equal or share a group with a `reference`."""
    if not len(reference) or not len(query):
        return np.zeros(len(query), bool)
    if query.snapshot.kind == "text":
        texts = (rows.snapshot.get_texts(rows.frame) for rows in (reference, query))
        is_near = text_copies.flag_near_duplicates(*texts)
    else:
        pixels = _load_thumbnails(reference)[:]
        is_near = matcher.flag_near_duplicates(pixels, _load_thumbnails(query))
    is_copy = query.frame["content_sha256"].isin(reference.frame["content_sha256"]) | is_near
    groups = pd.concat([reference.frame["group"], query.frame["group"][is_copy]]).dropna()
    return np.asarray(is_copy | query.frame["group"].isin(groups))


def _find_links(rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """(P, 2) indices of near-duplicates, and a (P,) mask of those at the duplicate threshold.

    It finds enough pairs to connect the groups, in near-linear time, but not every pair.
    """
    if rows.snapshot.kind == "text":
        texts = rows.snapshot.get_texts(rows.frame)
        pairs = text_copies.find_matches(texts, texts, max_comparisons=_MAX_LINK_COMPARISONS)
        is_duplicate = pairs.similarity >= copy_score.TEXT_DUPLICATE_THRESHOLD
        return np.column_stack([pairs.text, pairs.reference]), is_duplicate
    index = NearDuplicateIndex(_load_thumbnails(rows))
    matches = index.find_all_matches(copy_score.SUSPECT_THRESHOLD)
    is_duplicate = matches.compute_scores() >= copy_score.DUPLICATE_THRESHOLD
    return np.column_stack([matches.candidate, matches.reference]), is_duplicate


def _load_thumbnails(rows: Rows) -> RowArray:
    return rows.snapshot.load_pixels(rows.frame, THUMBNAIL_PX, "stretch")
