"""An immutable view of a dataset at one commit. Reading it takes no lock."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from candidate_data.dataset import cache, manifest
from candidate_data.dataset.catalog import AnyTestSet, Catalog, Check, has_test_copy, read_catalog
from candidate_data.dataset.check_names import index_checks_by_name
from candidate_data.dataset.checks import LoadedCheck, derive_overlap_columns, derive_pair_table
from candidate_data.dataset.class_counts import ClassCount, count_by_class
from candidate_data.dataset.columns import TEXT, equals, is_in, to_mask
from candidate_data.dataset.files import StoredTable
from candidate_data.dataset.parts import merge_parts
from candidate_data.dataset.received import ATTACHMENT as RECEIVED
from candidate_data.dataset.received import ReceivedRows, concatenate_ids, parse_received
from candidate_data.dataset.runs import Run, list_runs
from candidate_data.dataset.schema import ClassSpec, Kind
from candidate_data.dataset.shards import Blobs
from candidate_data.dataset.texts import RowTexts
from candidate_data.dataset.tombstones import Tombstones, erase_rows
from candidate_data.dataset.verdicts import Verdict, read_verdict_log, resolve_merges, select_latest
from candidate_data.errors import CandidateDataError, InputError
from candidate_data.reasons import SUPERSEDED_REASONS

if TYPE_CHECKING:
    import pandas as pd

    from candidate_data.images import Fit

Rows: TypeAlias = "pd.DataFrame | pa.Table"
THUMBNAIL_RECIPE = "thumbnail-2"
# A smaller manifest is derived in under half a second.
MIN_CACHED_ROWS, MIN_CACHED_BYTES = 100_000, 2**25
MODEL_COLUMNS = (
    *("id", "source", "source_id", "content_sha256", "group", "excluded_because"),
    *("label", "original_label", "collected_class", "label_verdict", "keywords"),
    *("width", "height", "shard", "slot"),
)
_REQUESTED_EXCLUSIONS = {"removed", "label_rejected", "keyword_dropped", *SUPERSEDED_REASONS}


class Snapshot:
    """Methods that take `rows` accept any selection of kept rows from `rows` or `table`."""

    def __init__(self, path: Path, catalog: Catalog, merged: pa.Table | None = None) -> None:
        self.path = path
        self.catalog = catalog
        self.cache_dir = path / "cache"
        self.verdict_log = read_verdict_log(path)
        self.verdicts = select_latest(self.verdict_log)
        if merged is None:
            parts = [part.sha256 for part in catalog.parts]
            merged = self._load_or_compute("rows", parts, partial(merge_parts, path, catalog))
        self.merged = merged
        self.tombstones = Tombstones.load(path, catalog)
        self.stored = erase_rows(self.merged, self.tombstones.get_mask(self.merged))
        self.loaded_checks = [LoadedCheck(path, check) for check in catalog.checks]
        self._attachments = {n: StoredTable(path, a.file) for n, a in catalog.attachments.items()}

    def _load_or_compute(self, name: str, key: object, compute: Callable[[], pa.Table]) -> pa.Table:
        if not is_manifest_cached(self.catalog):
            return compute()
        return cache.load_or_compute_table(self.cache_dir / name, key, compute)

    @property
    def kind(self) -> Kind:
        return self.catalog.kind or "image"

    @property
    def checks(self) -> list[Check]:
        return self.catalog.checks

    @property
    def checks_by_name(self) -> dict[str, Check]:
        """One entry for each test set. Those with the same images share a check."""
        return index_checks_by_name(self.checks)

    @cached_property
    def received(self) -> list[ReceivedRows]:
        return parse_received(self.get_attachment(RECEIVED), self.verdict_log)

    @property
    def received_verdicts(self) -> list[Verdict]:
        return [verdict for entry in self.received for verdict in entry.verdicts]

    @property
    def is_own(self) -> np.ndarray:
        """False for the rows that came from another dataset or an export."""
        return ~is_in(self.stored["id"], concatenate_ids(self.received))

    @cached_property
    def merges(self) -> dict[str, str]:
        """Each class name that merges have replaced in every row, and the name that replaces it."""
        merges = resolve_merges(self.verdicts)
        if received := resolve_merges(self.received_verdicts):
            labels = set(pc.unique(self.table["label"]).to_pylist())
            return merges | {
                old: merges.get(new, new)
                for old, new in received.items()
                if merges.get(old, old) not in labels
            }
        return merges

    @cached_property
    def classes(self) -> list[ClassSpec]:
        """After merges: the declared classes in their order, then other labels, sorted."""
        specs = {spec.name: spec for spec in self.catalog.classes if spec.name not in self.merges}
        others = manifest.get_current_labels(self.table) - set(specs)
        return [*specs.values(), *map(ClassSpec, sorted(others))]

    @cached_property
    def training_classes(self) -> list[str]:
        """The names of `classes`, except those whose kept rows were all removed or relabelled."""
        collected = pc.unique(self.table["collected_class"]).to_pylist()
        counts = self.count_classes()

        def is_withdrawn(name: str) -> bool:
            count = counts[name]
            if count.usable or not count.left_out:
                return not count.usable and name in collected
            reasons = count.left_out.keys() - {"rejected"}
            return bool(reasons) and reasons <= _REQUESTED_EXCLUSIONS

        return [spec.name for spec in self.classes if not is_withdrawn(spec.name)]

    @cached_property
    def table(self) -> pa.Table:
        """The manifest, with `label_verdict`, each image's `shard` and `slot`, and
        `collected_class`, which is `original_label` after merges."""
        return manifest.assemble_manifest(self.stored, self._measurements, self._decisions)

    @cached_property
    def _cache_key(self) -> object:
        attached = {"tombstones", "groups", "audit"}
        fields: dict[str, Any] = {"parts": True, "checks": True, "attachments": attached}
        return self.catalog.model_dump(include=fields)

    @cached_property
    def _measurements(self) -> pa.Table:
        def join() -> pa.Table:
            attached = map(self.get_attachment, ("groups", "audit"))
            return manifest.join_measurements(self.stored, self.loaded_checks, *attached)

        return self._load_or_compute("findings", self._cache_key, join)

    @cached_property
    def _decisions(self) -> pa.Table:
        def derive() -> pa.Table:
            scores = self._measurements, self.loaded_checks, self.pair_table
            return manifest.derive_decisions(self.stored, *scores, self.verdicts, self.received)

        received, log = self.catalog.attachments.get(RECEIVED), list(map(vars, self.verdict_log))
        return self._load_or_compute("decisions", (self._cache_key, received, log), derive)

    @cached_property
    def pair_table(self) -> pa.Table:
        return derive_pair_table(self.loaded_checks, self.verdicts)

    @cached_property
    def rows(self) -> "pd.DataFrame":
        return _to_frame(self.table)

    @cached_property
    def kept(self) -> "pd.DataFrame":
        return self._filter_rows(equals(self.table["state"], "kept"))

    @cached_property
    def usable(self) -> "pd.DataFrame":
        return self._filter_rows(to_mask(self.table["usable"]))

    def _filter_rows(self, mask: np.ndarray) -> "pd.DataFrame":
        return (self.rows if mask.all() else self.rows[mask]).reset_index(drop=True)

    def take_rows(self, indices: np.ndarray) -> "pd.DataFrame":
        """These rows of `table`, without their provenance, scores and `texts`."""
        table = self.table.select(MODEL_COLUMNS)
        is_all = np.array_equal(indices, np.arange(len(table)))
        return _to_frame(table if is_all else table.take(indices))

    @cached_property
    def _id_index(self) -> "pd.Index":
        import pandas as pd

        return pd.Index(self.stored["id"].to_pandas())

    def get_row_index(self, id: str) -> int:
        """The index of the row in `rows` and `table`."""
        if id not in self._id_index:
            raise InputError(f"{self.path} has no row with id {id!r}.")
        return self._id_index.get_loc(id)

    def derive_overlap(self, check: Check) -> pa.Array:
        """The `overlap` of each kept row with the test set of `check` alone."""
        loaded = [c for c in self.loaded_checks if c.record.test_hash == check.test_hash]
        content, covered = self.stored["content_sha256"], self.get_coverage_mask(check)
        pairs = derive_pair_table(loaded, self.verdicts)
        columns = derive_overlap_columns(content, covered, loaded, pairs, self.verdicts)
        return columns["overlap"].filter(equals(self.stored["state"], "kept"))

    def get_attachment(self, name: str) -> pa.Table | None:
        """An attached table; its details are in `catalog.attachments[name].details`."""
        return self._attachments[name].table if name in self._attachments else None

    def select_uncovered_rows(self, check: Check) -> pa.Table:
        """The kept rows that `check` does not cover.

        Without a copy of its test set none can be compared, so overlapping rows are omitted.
        """
        row_mask = equals(self.table["state"], "kept") & ~self.get_coverage_mask(check)
        if not self.has_test_copy(check):
            row_mask &= ~is_in(self.table["overlap"], ("duplicate", "suspect"))
        return self.table.filter(row_mask)

    def get_coverage_mask(self, check: Check) -> np.ndarray:
        return to_mask(self._measurements[check.test_hash])

    def has_test_copy(self, check: AnyTestSet) -> bool:
        return has_test_copy(self.path, check)

    def load_test_set(self, check: AnyTestSet) -> "Snapshot":
        """The copy of a checked test set."""
        path = self.path / "tests" / check.test_copy
        catalog = read_catalog(path)
        if not catalog.parts:
            raise CandidateDataError(
                f"{self.path} records a check against {check.name} but holds no copy of that "
                "test set. Run `dedup --test` with it. If the unchecked rows came from an earlier "
                "export, import the latest with --sync. `dedup --forget` drops the check."
            )
        return Snapshot(path, catalog)

    def count_classes(self) -> dict[str, ClassCount]:
        """Usable and excluded rows for each class; rows without a label count under ""."""
        return count_by_class(self.table, [spec.name for spec in self.classes])

    def runs(self) -> list[Run]:
        list_test_ids = lru_cache(self._list_test_ids)
        return list_runs(self.path / "runs", self.table, self.training_classes, list_test_ids)

    def _list_test_ids(self, name: str) -> list[pa.ChunkedArray]:
        default = [self.catalog.default_test] if self.catalog.default_test else []
        test_sets: list[AnyTestSet] = [*default, *(t for c in self.checks for t in c.test_sets)]
        copies = {t.test_copy: t for t in test_sets if t.name == name and self.has_test_copy(t)}
        return [self.load_test_set(test_set).stored["id"] for test_set in copies.values()]

    def get_blobs(self, rows: Rows) -> Blobs:
        return Blobs(*self._locate_images(rows))

    def get_texts(self, rows: Rows) -> RowTexts:
        ids = rows["id"] if isinstance(rows, pa.Table) else pa.array(rows["id"], TEXT)
        return RowTexts(self.stored["text"], pc.index_in(ids, self.stored["id"]).to_numpy())

    def compute_per_image(
        self,
        rows: Rows,
        recipe: str,
        compute: cache.ComputeBatch,
        description: str = "Reading images",
        device: str = "cpu",
    ) -> cache.RowArray:
        """`compute` of each row's image. `recipe` must identify the other inputs of `compute`."""
        shards, shard_of_row, slots = self._locate_images(rows)
        if not shards:
            raise CandidateDataError(
                f"{self.path} has no images among the selected rows. See `status`."
            )
        sizes = {self.path / shard.path: shard.rows for shard in self.catalog.shards}
        row_counts = {shard: sizes[shard] for shard in shards}
        files = cache.ensure_arrays(self.path, row_counts, recipe, compute, description, device)
        return cache.RowArray(files, shard_of_row, slots)

    def load_pixels(self, rows: Rows, size: int, fit: "Fit" = "crop") -> cache.RowArray:
        """(N, size, size, 3) uint8."""
        recipe = f"{THUMBNAIL_RECIPE}-{size}-{fit}"
        return self.compute_per_image(rows, recipe, partial(_decode_thumbnails, size=size, fit=fit))

    def _locate_images(self, rows: Rows) -> tuple[list[Path], np.ndarray, np.ndarray]:
        if not isinstance(rows, pa.Table):
            rows = pa.Table.from_pandas(rows[["shard", "slot"]], preserve_index=False)
        if rows["shard"].null_count:
            raise ValueError("Only kept rows of an image dataset have images.")
        shards = pc.dictionary_encode(rows["shard"].combine_chunks())
        paths = [self.path / name for name in shards.dictionary.to_pylist()]
        return paths, shards.indices.to_numpy(), rows["slot"].to_numpy().astype(np.int64)


def is_manifest_cached(catalog: Catalog) -> bool:
    rows, size = (sum(getattr(part, n) for part in catalog.parts) for n in ("rows", "bytes"))
    return rows >= MIN_CACHED_ROWS or size >= MIN_CACHED_BYTES


def _to_frame(table: pa.Table) -> "pd.DataFrame":
    import pandas as pd

    # Keywords stay in Arrow: a Python object for each row would cost seconds.
    lists = table["keywords"].type
    return table.to_pandas(types_mapper={lists: pd.ArrowDtype(lists)}.get)


def _decode_thumbnails(images: Sequence[bytes], size: int, fit: "Fit") -> np.ndarray:
    from candidate_data.images import decode_thumbnail, map_images

    return np.stack(map_images(partial(decode_thumbnail, size=size, fit=fit), images))
