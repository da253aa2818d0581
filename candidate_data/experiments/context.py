"""The input and output types of every experiment."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import pandas as pd
from pydantic import TypeAdapter

from candidate_data import __version__
from candidate_data.dataset import Dataset, Snapshot, compute_fingerprint
from candidate_data.dataset.files import write_atomically
from candidate_data.ingest.source_store import SourceStore
from candidate_data.readers import Role
from candidate_data.settings import Pipeline

T = TypeVar("T")
Record = dict[str, str | int | float]  # One row of a table.


@dataclass(frozen=True)
class ExperimentOutput:
    """Tables, the main one first, and SVG figures, each by its file name without the extension."""

    tables: dict[str, pd.DataFrame]
    figures: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ExperimentContext:
    dataset: Dataset
    pipeline: Pipeline

    def store_source(self, spec: str, role: Role, strict: bool = True) -> Snapshot:
        """A SOURCE, stored once in the cache. If `strict`, an unreadable row is an error."""
        sources = SourceStore.from_pipeline(self.pipeline)
        return sources.store(sources.locate(spec, role), self.dataset.cache_dir / "sources", strict)

    def get_cache_path(self, inputs: object) -> Path:
        name = compute_fingerprint(__version__, inputs)
        return self.dataset.cache_dir / "experiments" / f"{name}.json"

    def load_or_compute(self, result_type: type[T], inputs: object, compute: Callable[[], T]) -> T:
        """The result of `compute`, which runs only once for the same JSON-like `inputs`."""
        path, adapter = self.get_cache_path(inputs), TypeAdapter(result_type)
        if not path.exists():
            content = adapter.dump_json(compute())
            with write_atomically(path) as temporary:
                temporary.write_bytes(content)
        return adapter.validate_json(path.read_bytes())
