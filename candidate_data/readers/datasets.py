"""Another dataset. Its rows keep their ids, and its history is imported with them."""

from collections.abc import Iterator
from pathlib import Path

from candidate_data.dataset import Dataset
from candidate_data.dataset.columns import equals, to_mask
from candidate_data.dataset.manifest import get_current_labels
from candidate_data.dataset.schema import to_rows
from candidate_data.readers.items import Contents, Item, ReadRequest
from candidate_data.readers.labels import create_class_specs


def can_read(path: Path) -> bool:
    return Dataset(path).exists


def read_contents(request: ReadRequest) -> Contents:
    request.reject_split()
    snapshot = Dataset(request.path).snapshot()
    rows = snapshot.stored
    has_image = equals(rows["state"], "kept") & to_mask(rows["shard"].is_valid())
    images = snapshot.get_blobs(rows.filter(has_image)).verify_shards()

    def iter_items() -> Iterator[Item]:
        blobs = iter(images)
        for row in to_rows(rows):
            is_image = row.state == "kept" and row.text is None
            yield Item.from_row(row, next(blobs) if is_image else None)

    classes = create_class_specs(get_current_labels(rows), snapshot.catalog.classes)
    return Contents(iter_items, len(rows), classes, history=snapshot, keeps_ids=True)
