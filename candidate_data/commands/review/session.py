"""The review page's state: the queues of one snapshot, and the latest verdicts."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from typing import Any, Literal

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field

from candidate_data.commands.review import comparison, queues
from candidate_data.commands.review.cards import ContentIndex
from candidate_data.commands.review.queues import Key
from candidate_data.dataset import Dataset, Verdict
from candidate_data.dataset.sample import estimate_noise_rate
from candidate_data.errors import InputError

Item = dict[str, Any]
SCORE_LABELS = {"score": "score", "l2": "l2", "ssim": "SSIM"}


class QueueQuery(BaseModel):
    """`of` is a filter for pairs, a test image's hash for nearest, or a keyword for its rows."""

    model_config = ConfigDict(frozen=True)

    name: Literal["pairs", "nearest", "labels", "selected", "sample", "keywords", "keyword-rows"]
    of: str = "flagged"
    by: Literal["l2", "ssim"] = "l2"
    label: str = ""


class Window(BaseModel):
    offset: int = Field(0, ge=0)
    limit: int = Field(24, ge=1, le=200)
    seek: bool = False


class Queue:
    """Items in a fixed order. Marking a verdict takes constant time."""

    def __init__(self, kind: str, items: pa.Table, describe_item: Callable[[Item], Item]) -> None:
        self.items = items
        self.describe_item = describe_item
        self.keys = queues.list_keys(kind, items)
        self.reviewed = np.zeros(len(items), bool)
        self._indices_by_key: dict[Key, tuple[int, ...]] = {}
        for index, key in enumerate(self.keys):
            self._indices_by_key[key] = (*self._indices_by_key.get(key, ()), index)

    def mark_reviewed(self, verdicts: Iterable[Verdict]) -> None:
        for verdict in verdicts:
            for index in self._indices_by_key.get(verdict.key, ()):
                self.reviewed[index] = verdict.decision is not None

    def find_next_unreviewed(self, start: int) -> int:
        """The first unreviewed index from `start`, wrapping around; `start` if there is none."""
        offsets = np.flatnonzero(np.roll(~self.reviewed, -start))
        return (start + int(offsets[0])) % len(self.keys) if len(offsets) else start


class Session:
    def __init__(self, dataset: Dataset, sample_size: int) -> None:
        self.dataset = dataset
        self.snapshot = dataset.snapshot()
        self._sample_size = sample_size
        # A received keyword drop is active until a later local verdict withdraws it.
        verdicts = (*self.snapshot.verdicts, *self.snapshot.received_verdicts)
        self._latest_verdicts = {verdict.key: verdict for verdict in verdicts}
        self._queues: dict[QueueQuery, Queue] = {}
        self.rows = ContentIndex(self.snapshot, "rows")
        self._test_contents: dict[str, ContentIndex] = {}

    def refresh_snapshot(self) -> "Session":
        """`self`, or a new session if the dataset has changed."""
        is_unchanged = self.dataset.snapshot() is self.snapshot
        return self if is_unchanged else Session(self.dataset, self._sample_size)

    def build_overview(self) -> dict[str, Any]:
        tabs = ("pairs", "labels", "keywords", "selected", "sample")
        queries = [QueueQuery.model_validate({"name": tab}) for tab in tabs]
        return {
            "name": self.dataset.path.name,
            "kind": self.snapshot.kind,
            "classes": [spec.name for spec in self.snapshot.classes],
            "sizes": {query.name: len(self.get_queue(query).keys) for query in queries},
            "checked": bool(self.snapshot.checks),
            "identical": queues.count_identical_contents(self.snapshot),
        }

    def read_window(self, query: QueueQuery, window: Window) -> dict[str, Any]:
        queue = self.get_queue(query)
        offset = min(window.offset, max(len(queue.keys) - 1, 0))
        if window.seek:
            offset = queue.find_next_unreviewed(offset)
        items = queue.items.slice(offset, window.limit).to_pylist()
        states = map(self._get_item_state, queue.keys[offset : offset + window.limit])
        items = [queue.describe_item(i) | state for i, state in zip(items, states, strict=True)]
        count = int(queue.reviewed.sum())
        page: Item = {"offset": offset, "total": len(queue.keys), "reviewed": count, "items": items}
        if query.name in ("sample", "keyword-rows"):
            decisions = [self._get_item_state(key)["decision"] for key in queue.keys[:count]]
            noise = estimate_noise_rate(decisions)
            page["noise"] = noise and asdict(noise)
        return page

    def record_verdicts(self, verdicts: Sequence[Verdict]) -> list[Item]:
        """Append `verdicts` to the dataset, and return the verdicts that undo them."""
        states = [self._get_item_state(verdict.key) for verdict in verdicts]
        self.dataset.add_verdicts(verdicts)
        self._latest_verdicts |= {verdict.key: verdict for verdict in verdicts}
        for queue in self._queues.values():
            queue.mark_reviewed(verdicts)
        return [state.pop("key") | state for state in states]

    def find_test_contents(self, sha256: str) -> ContentIndex:
        for check in reversed(self.snapshot.checks):
            if check.test_copy not in self._test_contents:
                test = self.snapshot.load_test_set(check)
                self._test_contents[check.test_copy] = ContentIndex(test, "tests")
            if sha256 in self._test_contents[check.test_copy]:
                return self._test_contents[check.test_copy]
        raise InputError(f"No test row has content hash {sha256}. Reload the page.")

    def get_queue(self, query: QueueQuery) -> Queue:
        if query not in self._queues:
            self._queues[query] = self._build_queue(query)
            self._queues[query].mark_reviewed(self._latest_verdicts.values())
        return self._queues[query]

    def _build_queue(self, query: QueueQuery) -> Queue:
        snapshot = self.snapshot
        match query.name:
            case "pairs":
                if query.of not in queues.PAIR_FILTERS:
                    raise InputError(f"of={query.of!r} is not one of {[*queues.PAIR_FILTERS]}.")
                return Queue("pair", queues.select_pairs(snapshot, query.of), self._describe_pair)
            case "nearest":
                test_image = self.find_test_contents(query.of).read_blob(query.of)
                items = comparison.find_nearest_rows(self.rows, test_image, query.by)
                items = items.append_column("other", pa.repeat(query.of, len(items)))
                return Queue("pair", items, self._describe_neighbour)
            case "keywords":
                return Queue("keyword", queues.list_keywords(snapshot), self._describe_keyword)
            case "labels":
                items = queues.select_suspect_labels(snapshot)
            case "selected":
                items = queues.get_selected_rows(snapshot)
            case "sample":
                items = queues.sample_rows(snapshot, self._sample_size)
            case "keyword-rows":
                items = queues.select_keyword_rows(snapshot, query.of, query.label)
        return Queue("label", items, self._describe_row)

    def _get_item_state(self, key: Key) -> Item:
        verdict = self._latest_verdicts.get(key)
        return {
            "key": dict(zip(("kind", "subject", "other"), key, strict=True)),
            "decision": verdict and verdict.decision,
            "value": verdict and verdict.value,
        }

    def _describe_pair(self, pair: Item) -> Item:
        row, test = pair["subject"], pair["other"]
        scores = {label: pair[name] for name, label in SCORE_LABELS.items()}
        return {
            "row": self.rows.build_card(row),
            "test": self.find_test_contents(test).build_card(test),
            "aligned": f"aligned/{row}/{test}" if self.snapshot.kind == "image" else None,
            "status": pair["score_status"],
            "scores": {k: v for k, v in scores.items() if v is not None and math.isfinite(v)},
        }

    def _describe_neighbour(self, neighbour: Item) -> Item:
        return {"row": self.rows.build_card(neighbour["subject"]), "measure": neighbour["measure"]}

    def _describe_row(self, row: Item) -> Item:
        suggested = row.get("suggested_label")
        row_fields = {"name": row["source_id"], "label": row["collected_class"]}
        return {
            "row": self.rows.build_card(row["subject"]) | row_fields,
            "suggested": suggested and self.snapshot.merges.get(suggested, suggested),
            "note": "off topic?" if row.get("problem") == "off topic" else None,
        }

    def _describe_keyword(self, keyword: Item) -> Item:
        hashes = self.snapshot.stored["content_sha256"]
        examples = [hashes[self.snapshot.get_row_index(id)].as_py() for id in keyword["examples"]]
        return {
            **{name: keyword.get(name) for name in ("keyword", "rows", "precision", "low", "high")},
            "label": self.snapshot.merges.get(keyword["class_name"], keyword["class_name"]),
            "examples": [self.rows.build_card(key) for key in examples if key in self.rows],
        }
