"""Row selection by a `split` column, for tables and .npz files."""

import logging
from collections import Counter
from collections.abc import Iterable

from candidate_data.errors import InputError
from candidate_data.readers.items import ReadRequest, to_text

log = logging.getLogger(__name__)

TRAINING_SPLITS = ("train", "training")
TEST_SPLITS = ("test", "testing")
_SPLIT_NAMES = {"train": TRAINING_SPLITS, "test": TEST_SPLITS}
_ROLE_DESCRIPTIONS = {"train": "training", "test": "test"}


def reject_opposite_split(request: ReadRequest, split: str) -> None:
    """`split` is the only split of the file, and was not selected with `#split=`."""
    path, role = request.path, request.role
    if split.casefold() in {"train": TEST_SPLITS, "test": TRAINING_SPLITS}.get(role, ()):
        raise InputError(
            f"{path} has only the split {split}. To use its rows as {_ROLE_DESCRIPTIONS[role]} "
            f"data, select them with {path.name}#split={split}."
        )


def select_split_rows(request: ReadRequest, values: Iterable) -> tuple[list[bool], list[str]]:
    """The row mask for `request.split`, else for the split of its role; and the other splits."""
    path, role = request.path, request.role
    names = [to_text(value) or "" for value in values]
    available = sorted(set(names) - {""})
    folded = [name.casefold() for name in names]
    row_counts = Counter(folded)
    if request.split is not None:
        selected = {request.match_split(available).casefold()}
    elif len(row_counts) <= 1 or role == "predict":
        if available:
            reject_opposite_split(request, available[0])
        selected = set(row_counts)
    elif row_counts.keys().isdisjoint(_SPLIT_NAMES[role]):
        raise InputError(
            f"{path} has the splits {', '.join(available)}, and none is named {role}. Select the "
            f"{_ROLE_DESCRIPTIONS[role]} rows with {path.name}#split=NAME, or set their split "
            f"to {role}."
        )
    else:
        selected = {*TRAINING_SPLITS, ""} if role == "train" else set(TEST_SPLITS)
        others = [name for name in row_counts if name not in selected]
        if skipped := ", ".join(f"{row_counts[n]:,} {n or 'without a split'}" for n in others):
            message = "Reading the %s rows of %s. Skipped rows: %s. #split= selects another split."
            log.warning(message, _ROLE_DESCRIPTIONS[role], path, skipped)
    return [name in selected for name in folded], sorted(row_counts.keys() - selected - {""})
