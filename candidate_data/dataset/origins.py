"""The files or directories that list each imported row.

Two sources can share a name, so `source` alone does not say which rows an import may update.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from candidate_data.dataset.catalog import Catalog, attach_table
from candidate_data.dataset.columns import TEXT, Column, is_in, lookup_values
from candidate_data.dataset.snapshot import Snapshot

ATTACHMENT = "origins"
SCHEMA = pa.schema({"id": TEXT, "location": pa.int32(), "key": TEXT, "is_download": pa.bool_()})


@dataclass(frozen=True)
class Location:
    path: str  # An absolute path, or the name of a known data set.
    relative_path: str  # From the dataset, in case both are moved or copied together.
    split: str | None

    def has_same_path(self, other: "Location") -> bool:
        return self.path == other.path or self.relative_path == other.relative_path

    def is_missing(self, root: Path) -> bool:
        """Whether neither path exists any more. `root` is the dataset directory."""
        path = Path(self.path)
        return path.is_absolute() and not path.exists() and not (root / self.relative_path).exists()


class Origin(NamedTuple):
    key: str | None  # `Item.key`; None where it equals `source_id`.
    is_download: bool  # Whether `url` is the content's address, as opposed to a cited page.


OriginsByLocation = Mapping[Location | None, Mapping[str, Origin]]


def make_origin(key: str | None, source_id: str, is_download: bool) -> Origin:
    return Origin(None if key == source_id else key, is_download)


class Origins:
    """One entry for each row and each source that lists it.

    `table["location"]` indexes `locations`. For an import by 0.2.0, it is null or has no entry.
    """

    def __init__(self, snapshot: Snapshot) -> None:
        self.table = snapshot.get_attachment(ATTACHMENT) or SCHEMA.empty_table()
        attachment = snapshot.catalog.attachments.get(ATTACHMENT)
        locations = attachment.details["locations"] if attachment else []
        self.locations = [Location(**fields) for fields in locations]

    def get_column(self, ids: Column, name: str) -> Column:
        return lookup_values(ids, self.table["id"], self.table[name])

    def store(self, root: Path, catalog: Catalog, origins: OriginsByLocation) -> None:
        """Replace all entries of the ids in `origins`, within `Dataset.edit_tables`."""
        locations = list(dict.fromkeys([*self.locations, *filter(None, origins)]))
        tables = []
        for location, by_id in origins.items():
            index = pa.scalar(location and locations.index(location), pa.int32())
            columns = {
                "id": list(by_id),
                "location": pa.repeat(index, len(by_id)),
                "key": [origin.key for origin in by_id.values()],
                "is_download": [origin.is_download for origin in by_id.values()],
            }
            tables.append(pa.table(columns, SCHEMA))
        assigned = pa.concat_tables(tables)
        others = self.table.filter(~is_in(self.table["id"], assigned["id"]))
        table = pa.concat_tables([others, assigned])
        table = table.sort_by([("id", "ascending"), ("location", "ascending")])
        if not table.equals(self.table):
            attach_table(root, catalog, ATTACHMENT, table, locations=list(map(asdict, locations)))
