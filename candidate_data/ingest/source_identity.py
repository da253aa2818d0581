"""Decides which stored rows a source listed before, although its name or path may have changed."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from candidate_data.dataset import Snapshot
from candidate_data.dataset.columns import equals, is_in
from candidate_data.dataset.origins import Location, Origins
from candidate_data.ingest.request import ImportRequest
from candidate_data.ingest.row_matching import Entry, get_exact_key
from candidate_data.ingest.saved_settings import get_saved_sources
from candidate_data.readers.known import KNOWN_SOURCES
from candidate_data.readers.splits import TRAINING_SPLITS

log = logging.getLogger(__name__)


@dataclass
class RowGroup:
    """The rows that one location listed under one source name."""

    name: str
    location: Location | None
    rows: list[Entry]

    def has_path(self, location: Location) -> bool:
        return self.location is not None and self.location.has_same_path(location)

    def is_at(self, location: Location) -> bool:
        own = self.location
        return own is not None and own.has_same_path(location) and own.split == location.split


def select_candidate_rows(
    snapshot: Snapshot, origins: Origins, request: ImportRequest
) -> np.ndarray:
    """A mask of the rows that the source may have listed, under its name or a former one."""
    if request.contents.keeps_ids:  # A dataset or an export never changes the importer's own rows.
        return ~snapshot.is_own
    ids, sources = snapshot.stored["id"], snapshot.stored["source"]
    if request.options.name is not None:
        return equals(sources, request.name)
    is_renamed = np.zeros(len(ids), bool)
    indices = [
        index
        for index, location in enumerate(origins.locations)
        if location.is_missing(snapshot.path)
        or (location != request.location and _has_same_training_root(location, request))
    ]
    if indices:
        is_selected = np.isin(origins.table["location"].to_numpy(), indices)
        is_renamed |= is_in(ids, origins.table["id"].filter(is_selected))
    if request.is_training_data:  # Also finds the rows of release 0.2.0, which have no location.
        is_renamed |= equals(sources, _get_root_name(request))
    if names := _list_absent_names(snapshot, request):
        located_ids = origins.table["id"].filter(origins.table["location"].is_valid())
        is_renamed |= is_in(sources, names) & ~is_in(ids, located_ids)
    return equals(sources, request.name) | (is_renamed & snapshot.is_own)


def partition_groups(
    groups: Sequence[RowGroup], entries: Sequence[Entry], request: ImportRequest
) -> tuple[list[RowGroup], list[RowGroup]]:
    """The groups that this source listed, and those of other sources."""
    own_groups: list[RowGroup] = []
    other_groups: list[RowGroup] = []
    is_known = any(group.name == request.name and group.is_at(request.location) for group in groups)
    for group in groups:
        is_own = _is_same_source(group, entries, request, is_known)
        (own_groups if is_own else other_groups).append(group)
    own_ids = {row.id for group in own_groups for row in group.rows}
    other_paths = []
    for group in other_groups:
        if group.name != request.name:  # Only the rows that it shares with this source matter.
            group.rows = [row for row in group.rows if row.id in own_ids]
        elif not group.has_path(request.location):
            other_paths.append(group.location.path if group.location else "an earlier import")
    if other_paths and not own_groups and not request.contents.keeps_ids:
        log.warning(
            f"The name {request.name} is also used by {', '.join(other_paths[:3])}. "
            f"{request.location.path} is imported as a separate source, and replaces none of those."
        )
    return own_groups, other_groups


def _is_same_source(
    group: RowGroup, entries: Sequence[Entry], request: ImportRequest, is_known: bool
) -> bool:
    """`is_known`: whether `request.location` has listed rows under `request.name` before."""
    location = group.location
    rows = [row for row in group.rows if not row.is_unread and not row.is_superseded]
    still_exists = location is not None and not location.is_missing(request.dataset.path)
    select_size = min
    if group.name == request.name:
        if group.is_at(request.location):
            return True
        is_identified = request.options.name is not None or request.contents.keeps_ids
        if still_exists and not is_identified and not group.has_path(request.location):
            # Only a new copy counts: two annotators' labels.csv share their images too.
            row_keys = set(map(get_exact_key, rows))
            return not is_known and bool(rows) and row_keys <= set(map(get_exact_key, entries))
    elif _is_other_layout(group, request):
        if location is not None:
            return True
    elif is_known or still_exists or not (rows and entries):
        return False
    elif location is None:  # Neither name nor path links them: a subset is not taken for a rename.
        select_size = max
    stored, listed = {row.identity for row in rows}, {entry.identity for entry in entries}
    return 2 * len(stored & listed) >= select_size(len(stored), len(listed))


def _is_other_layout(group: RowGroup, request: ImportRequest) -> bool:
    """Whether `group` is the same training data, as `data` is for `data#split=train`."""
    if group.location is None:
        return request.is_training_data and group.name == _get_root_name(request)
    has_default_name = Path(group.location.path).name in (group.name, group.name.rpartition("#")[0])
    return has_default_name and _has_same_training_root(group.location, request)


def _get_training_root(location: Location) -> Location | None:
    """`data` for `data`, `data#split=train` and `data/train`. None for any other split."""
    path, relative_path = Path(location.path), Path(location.relative_path)
    if location.split is None and path.name.lower() in TRAINING_SPLITS:
        return Location(str(path.parent), str(relative_path.parent), None)
    return location if location.split in (None, *TRAINING_SPLITS) else None


def _has_same_training_root(location: Location, request: ImportRequest) -> bool:
    root, own_root = _get_training_root(location), _get_training_root(request.location)
    return bool(request.is_training_data and root and own_root and root.has_same_path(own_root))


def _get_root_name(request: ImportRequest) -> str:
    return Path((_get_training_root(request.location) or request.location).path).name


def _list_absent_names(snapshot: Snapshot, request: ImportRequest) -> list[str]:
    """For a new source: the imported names that are no file beside it or in the working directory.

    Release 0.2.0 stored no paths, so this is the evidence that one of its sources is gone.
    """
    names = get_saved_sources(snapshot.catalog)
    if request.source.path is None or request.name in names:
        return []
    directories = (request.source.path.parent, Path.cwd())
    return [
        name
        for name in names.keys() - KNOWN_SOURCES.keys()
        if not any(os.path.lexists(d / name.partition("#")[0]) for d in directories)
    ]
