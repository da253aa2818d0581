"""Groups of near-duplicates inside a dataset."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset import Dataset
from candidate_data.dataset.columns import TEXT, equals, is_in
from candidate_data.duplicates.detector import Detector, create_detector, get_thresholds
from candidate_data.duplicates.options import DetectorOptions
from candidate_data.duplicates.rows import UniqueContentRows

_NAME_LENGTH = 16
_MIN_LARGE_GROUP_SIZE = 4


@dataclass(frozen=True)
class GroupSummary:
    """The groups of two or more rows."""

    groups: int
    rows: int
    largest: int  # The row count of the largest group.
    searched: int  # Distinct contents compared by this run.


def update_groups(dataset: Dataset, options: DetectorOptions) -> GroupSummary:
    """Assign each kept content to a group, by comparing new content with all content."""
    snapshot = dataset.snapshot()
    detector = create_detector(snapshot, options.model_copy(update={"exhaustive": False}))
    # At `suspect_at`, chains of similar images would merge whole classes.
    _, min_score = get_thresholds(detector, options)
    details = {"method": detector.method, "at_least": min_score}
    previous = snapshot.get_attachment("groups")
    if previous is None or snapshot.catalog.attachments["groups"].details != details:
        previous = pa.schema({"content_sha256": TEXT, "group": TEXT}).empty_table()
    is_grouped = is_in(snapshot.stored["content_sha256"], previous["content_sha256"])
    new_rows = UniqueContentRows.from_snapshot(snapshot, excluded=is_grouped)
    if len(new_rows):
        all_rows = UniqueContentRows.from_snapshot(snapshot)
        links = detector.find_links(new_rows, all_rows, min_score)
        groups = _merge_groups(all_rows.hashes, links, previous)
        groups = _merge_large_groups(detector, all_rows, groups, min_score)
        dataset.store_attachment("groups", groups, details)
    table = dataset.snapshot().table
    names = table["group"].filter(equals(table["state"], "kept")).drop_null()
    sizes = pc.value_counts(names).field("counts").to_numpy()
    sizes = sizes[sizes > 1]
    return GroupSummary(len(sizes), int(sizes.sum()), int(sizes.max(initial=0)), len(new_rows))


def _merge_large_groups(
    detector: Detector, all_rows: UniqueContentRows, groups: pa.Table, min_score: float
) -> pa.Table:
    """The members of a large group fill each other's shortlists, which hides neighbouring groups.

    One member of each large group is therefore compared with the others, until no groups merge.
    """
    while True:
        _, first, sizes = np.unique(_encode_groups(groups), return_index=True, return_counts=True)
        indices = np.sort(first[sizes >= _MIN_LARGE_GROUP_SIZE])
        if len(indices) < 2:
            return groups
        representatives = UniqueContentRows(all_rows.snapshot, all_rows.rows.take(indices))
        links = detector.find_links(representatives, representatives, min_score)
        merged = _merge_groups(all_rows.hashes, links, groups)
        if merged.equals(groups):
            return groups
        groups = merged


def _encode_groups(groups: pa.Table) -> np.ndarray:
    return pc.dictionary_encode(groups["group"].combine_chunks()).indices.to_numpy()


def _merge_groups(hashes: pa.ChunkedArray, links: pa.Table, previous: pa.Table) -> pa.Table:
    """Merge `links` into the `previous` groups. A group is named after its first hash."""
    from candidate_data.methods.similarity.components import label_components

    previous = previous.filter(pc.is_in(previous["content_sha256"], hashes))
    members = pc.index_in(previous["content_sha256"], hashes).to_numpy()
    group = _encode_groups(previous)
    representatives = members[np.unique(group, return_index=True)[1][group]]
    link_ends = [pc.index_in(links[name], hashes) for name in ("content_sha256", "test_sha256")]
    edges = np.hstack([[end.to_numpy() for end in link_ends], [members, representatives]])
    component = label_components(np.arange(len(hashes)), edges.T)
    first = np.unique(component, return_index=True)[1]
    names = pc.utf8_slice_codeunits(hashes.take(first[component]), 0, _NAME_LENGTH)
    return pa.table({"content_sha256": hashes, "group": names})
