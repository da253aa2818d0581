"""What the docs promise of a dataset, in dicts and sets. It imports nothing from the package.

A source lists an image at most once, so `(source, image)` identifies a row.
"""

from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import NamedTuple


class Image(NamedTuple):
    """Images of one seed are near-copies. Images of different seeds are unrelated."""

    seed: int
    is_mirrored: bool = False


@dataclass
class Item:
    image: Image
    source_id: str
    label: str | None
    keywords: frozenset[str] = frozenset()
    split: str = "train"


class Decision(NamedTuple):
    """`name` is None for an undo. `value` is the new label or the merge target."""

    name: str | None
    value: str | None
    time: int


@dataclass
class Row:
    source_id: str
    label: str | None
    keywords: frozenset[str]
    reason: str | None = None  # "replaced", "unlisted" or "removed".
    former_labels: set[str | None] = field(default_factory=set)
    sender: "DatasetModel | None" = None  # As it was when it last exported this row.


def resolve_merges(label, merges):
    while label in merges:
        label = merges[label]
    return label


@dataclass
class DatasetModel:
    rows: dict[tuple[str, Image], Row] = field(default_factory=dict)
    # Keys: ("label", image, label), ("pair", image, test image), ("class", name), ("keyword", name)
    verdicts: dict[tuple, Decision] = field(default_factory=dict)
    history: set[tuple[tuple, int]] = field(default_factory=set)  # (key, time) of every verdict.
    undone_at: dict[tuple, int] = field(default_factory=dict)
    removed_images: set[Image] = field(default_factory=set)
    watched_sources: set[str] = field(default_factory=set)
    test_sets: set[frozenset[Image]] = field(default_factory=set)  # Every version ever checked.
    local_test_sets: set[frozenset[Image]] = field(default_factory=set)  # With a stored copy.
    received_test_sets: set[frozenset[Image]] = field(default_factory=set)  # With no local copy.
    covered_images: set[Image] = field(default_factory=set)  # Certain to have been checked.

    # Commands

    def import_source(self, source, items, sync):
        has_labels = any(item.label for item in items if item.split == "train")
        listed = {}
        for item in items:
            key = source, item.image
            if item.split == "train":
                label = self.rows[key].label if key in self.rows and not has_labels else item.label
                listed[key] = Row(item.source_id, label, item.keywords)
        test_items = [item for item in items if item.split == "test"]
        earlier_keys = [key for key in self.rows if key[0] == source]
        test_keys = [
            key
            for key in earlier_keys
            for item in test_items
            if item.image == key[1] or item.source_id == self.rows[key].source_id
        ]
        self._update_rows(listed, earlier_keys, earlier_keys if sync else test_keys)

    def import_export(self, sender, sync, confirm_removal):
        own_images = {
            image
            for (_, image), row in self.rows.items()
            if not row.sender and row.reason != "removed"
        }
        self.remove(sender.removed_images - (set() if confirm_removal else own_images))
        for (_, image), row in self.rows.items():
            if row.sender and image in sender.removed_images:
                row.reason = "removed"
        for key, decision in sender.verdicts.items():
            is_newer = all(decision.time > time for old, time in self.history if old == key)
            if key[0] in ("label", "pair") and is_newer:
                self.add_verdict(key, decision)
        # A row that returns to the dataset which first imported it changes nothing.
        exported_keys = [key for key in sender.get_usable_keys() if not sender.rows[key].sender]
        listed = {key: deepcopy(sender.rows[key]) for key in exported_keys}
        received_keys = [key for key, row in self.rows.items() if row.sender]
        exclusions = {key: sender.get_exclusion(key) for key in received_keys if key in sender.rows}
        withdrawn = {
            key: replace(self.rows[key], label=sender.rows[key].label)
            for key, exclusion in exclusions.items()
            if exclusion not in (None, "overlap", "removed")
            or (exclusion == "overlap" and sender.rows[key].label != self.rows[key].label)
        }
        self._update_rows(listed | withdrawn, received_keys, received_keys if sync else ())
        for key, row in withdrawn.items():
            self.rows[key].reason = row.reason or sender.rows[key].reason
            if exclusions[key] == "keyword_dropped":
                self.rows[key].sender = sender
                self.rows[key].former_labels |= sender.rows[key].former_labels
        for key in withdrawn if sync else ():
            self.rows[key].reason = self.rows[key].reason or "unlisted"
        for key, row in listed.items():
            self.rows[key].sender = sender
            self.rows[key].former_labels |= row.former_labels
        self.test_sets |= sender.test_sets
        self.received_test_sets |= {
            received
            for received in sender.test_sets
            if not any(received <= local for local in self.local_test_sets)
        }
        self.covered_images = set() if self.watched_sources else {image for _, image in listed}

    def check(self, test_sets, sources=()):
        """`test_sets` has the current images of every test source; `sources` are named now."""
        self.watched_sources |= set(sources)
        self.local_test_sets |= {test_sets[source] for source in self.watched_sources}
        self.test_sets |= self.local_test_sets - {frozenset()}
        self.received_test_sets = set()
        self.covered_images = {image for (_, image), row in self.rows.items() if not row.reason}

    def remove(self, images):
        self.removed_images |= images
        for (_, image), row in self.rows.items():
            if image in images:
                row.reason = "removed"

    def add_verdict(self, key, decision):
        """One on a label that no row has any more reaches the rows that had that label."""
        if key[0] == "label" and key not in self.get_label_keys():
            for (_, image), row in self.rows.items():
                if image == key[1] and key[2] in row.former_labels and row.reason != "removed":
                    self._forward_verdict(key, ("label", image, row.label), decision)
        self._record(key, decision)

    def export(self):
        """A frozen copy. The senders of its rows are frozen already, so they are shared."""
        return deepcopy(self, {id(row.sender): row.sender for row in self.rows.values()})

    # Derived state

    def get_label_keys(self):
        return {("label", image, r.label) for (_, image), r in self.rows.items() if not r.reason}

    def get_latest_time(self):
        return max((decision.time for decision in self.verdicts.values()), default=0)

    def get_active_verdicts(self, kind, sender=None):
        """Subject to value, of its own merges or drops, or those of `sender` not undone here."""
        return {
            key[1]: decision.value
            for key, decision in (sender or self).verdicts.items()
            if key[0] == kind and decision.name and self.undone_at.get(key, 0) < decision.time
        }

    def get_label(self, key):
        row, verdict = self.rows[key], self._get_label_verdict(key)
        is_relabelled = verdict.name == "relabel"
        label = verdict.value if is_relabelled else row.label
        if row.sender and not (is_relabelled and verdict.time > row.sender.get_latest_time()):
            label = resolve_merges(label, self.get_active_verdicts("class", row.sender))
        return resolve_merges(label, self.get_active_verdicts("class"))

    def has_overlap(self, image):
        for test_image in frozenset().union(*self.test_sets):
            verdict = self.verdicts.get(("pair", image, test_image))
            decision = verdict and verdict.name
            is_flagged = image.seed == test_image.seed and decision != "different"
            if image == test_image or is_flagged or decision in ("duplicate", "unsure"):
                return True
        return False

    def get_exclusion(self, key):
        """`excluded_because` once the checks cover the row. "overlap" is duplicate or suspect."""
        row, verdict = self.rows[key], self._get_label_verdict(key)
        dropped = {
            *self.get_active_verdicts("keyword"),
            *self.get_active_verdicts("keyword", row.sender),
        }
        conditions = {
            row.reason: row.reason,
            "overlap": self.has_overlap(key[1]),
            "label_rejected": verdict.name == "reject",
            "unlabelled": self.get_label(key) is None,
            "keyword_dropped": row.keywords and row.keywords <= dropped and not verdict.name,
        }
        return next((name for name, holds in conditions.items() if holds), None)

    def get_usable_keys(self):
        return [key for key in self.rows if self.get_exclusion(key) is None]

    def _get_label_verdict(self, key):
        return self.verdicts.get(("label", key[1], self.rows[key].label), Decision(None, None, 0))

    def _record(self, key, decision):
        self.verdicts[key] = decision
        self.history.add((key, decision.time))
        if decision.name is None:
            self.undone_at[key] = decision.time

    def _forward_verdict(self, former_key, key, decision):
        existing = self.verdicts.get(key)
        if decision.name == "confirm":
            decision = decision._replace(name=None)
        replaces_copy = existing and (former_key, existing.time) in self.history
        if key != former_key and (replaces_copy or (decision.name and not existing)):
            self._record(key, decision)

    def _find_renames(self, listed, superseded):
        """(former name, new name, whether other rows keep the former) of each renamed class."""
        current = {k: r.label for k, r in self.rows.items() if r.reason in (None, "removed")}
        labels = {key: row.label for key, row in listed.items()}
        changes = [(self.rows[k].label, label) for k, label in labels.items() if k in self.rows]
        majorities = [
            (old, new, count)
            for (old, new), count in Counter(changes).items()
            if old and new and old not in labels.values()
            if 2 * count > sum(label == old for label, _ in changes)
        ]
        other_labels = {label for key, label in current.items() if key not in listed | superseded}
        return [
            (old, new, old in other_labels)
            for old, new, count in majorities
            if count >= 2 and new not in (*current.values(), *self.get_active_verdicts("class"))
            if sum(target == new for _, target, _ in majorities) == 1
        ]

    def _update_rows(self, listed, earlier_keys, synced_keys):
        """A row that is no longer listed is left out if it is replaced or in `synced_keys`."""
        listed_ids = {(source, row.source_id) for (source, _), row in listed.items()}
        superseded = {}
        for key in (k for k in earlier_keys if k not in listed and not self.rows[k].reason):
            if (key[0], self.rows[key].source_id) in listed_ids:
                superseded[key] = "replaced"
            elif key in synced_keys:
                superseded[key] = "unlisted"
        verdicts = dict(self.verdicts)
        renames = self._find_renames(listed, superseded)
        former_labels = {key: row.label for key, row in self.rows.items()}
        for key, new in listed.items():
            row = self.rows.setdefault(key, new)
            if row.reason == "removed" or (row is new and key[1] in self.removed_images):
                row.reason = "removed"
                continue
            if row.label != new.label:
                row.former_labels.add(row.label)
                verdict, existing = (verdicts.get(("label", key[1], r.label)) for r in (row, new))
                is_latest = verdict and not (existing and existing.time >= verdict.time)
                if is_latest and verdict.name != "confirm":
                    self._record(("label", key[1], new.label), verdict)
            row.source_id, row.label, row.reason = new.source_id, new.label, None
            row.keywords |= new.keywords
        for old, new, has_other_rows in renames:
            for key, decision in list(self.verdicts.items()):
                if decision.name and decision.value == old and not has_other_rows:
                    time = decision.time + 1e-6 * (decision.name == "relabel")
                    self._record(key, decision._replace(value=new, time=time))
            for key in listed:
                verdict, existing = (verdicts.get(("label", key[1], n)) for n in (old, new))
                is_moved = key in former_labels and (former_labels[key], listed[key].label) == (
                    old,
                    new,
                )
                is_latest = verdict and not (existing and existing.time >= verdict.time)
                if is_moved and is_latest and verdict.name == "confirm":
                    self._record(("label", key[1], new), verdict)
            merges = self.get_active_verdicts("class")
            if old in merges and resolve_merges(old, merges) != new:
                self._record(("class", new), self.verdicts["class", old])
        for key, reason in superseded.items():
            self.rows[key].reason = reason
