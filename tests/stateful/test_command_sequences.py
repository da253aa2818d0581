"""Random sequences of commands and file edits leave two datasets as `model.py` predicts.

`first` imports a directory and a table, and `second` a table. Each imports the other's exports.
"""

import os
import shutil
import tempfile
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from itertools import count
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import candidate_data as cd
from candidate_data.dataset import Verdict
from tests.stateful import source_files as files
from tests.stateful.model import DatasetModel, Decision, Image, Item

IMAGES = [*map(Image, range(8)), *(Image(seed, is_mirrored=True) for seed in range(3))]
IMAGES_BY_FILE_HASH = {files.get_file_sha256(image): image for image in IMAGES}
IMPORTERS = {"photos": "first", "table.csv": "first", "own.csv": "second"}
TEST_SPLIT = "table.csv#split=test"
LABELS = ["cat", "dog", "fox"]
KEYWORDS = [frozenset({"tabby"}), frozenset({"pug"}), frozenset()]

images = st.sampled_from(IMAGES)
dataset_names = st.sampled_from(["first", "second"])
source_names = st.sampled_from(list(IMPORTERS))
indices = st.integers(0, 11)  # See `get_cyclic`.
labels = st.sampled_from([*LABELS, None])


def get_cyclic(values, index):
    values = list(values)
    return values[index % len(values)]


def get_path(label, file_name):
    return f"{label}/{file_name}" if label else file_name


@lru_cache(maxsize=4)
def read_state(dataset, snapshot):
    """`snapshot` is the cache key: it is the same object until the dataset changes."""
    return cd.status(dataset), pa.Table.from_pandas(dataset.to_pandas()).to_pylist()


class CommandSequences(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(dir=Path.cwd()))
        self.datasets = {name: cd.Dataset(self.root / name) for name in ("first", "second")}
        self.models = {name: DatasetModel() for name in self.datasets}
        self.sources = {}
        self.test_directories = {}
        self.row_ids = {}
        self.clock = count(1)
        self.exported_models = {}
        self.last_command = None

    @initialize(
        listed_images=st.tuples(*[st.lists(images, min_size=3, max_size=5, unique=True)] * 3),
        has_table_labels=st.booleans(),
        test_image=st.sampled_from(IMAGES[:3]),
        checked_names=st.sampled_from([("first", "second"), ("first",), ()]),
    )
    def import_sources(self, listed_images, has_table_labels, test_image, checked_names):
        for source, source_images in zip(IMPORTERS, listed_images, strict=True):
            self.sources[source] = []
            for index, image in enumerate(source_images):
                label = (
                    get_cyclic(LABELS, image.seed)
                    if has_table_labels or source == "photos"
                    else None
                )
                self.sources[source].append(self.create_item(source, image, label, index))
            self.write_source(source)
            self.import_source(source, sync=False)
        self.edit_test_set("test-a", test_image)
        self.edit_test_set("test-b", Image(100))
        # Later steps rarely meet a verdict unless there are some from the start.
        for index, decision in enumerate(["reject", "relabel", "confirm"] * 2):
            if index % 3 != test_image.seed:
                self.add_label_verdict("first", index, decision, "fox")
        for name in checked_names:
            self.dedup(name, 0, use_all=False)

    def teardown(self):
        for dataset in self.datasets.values():
            assert not (dataset.exists and cd.verify(dataset).damaged)
        shutil.rmtree(self.root)

    # Files

    def create_item(self, source, image, label, keyword_index):
        name = f"item{next(self.clock)}"
        if source == "photos":
            return Item(image, get_path(label, f"{name}.png"), label)
        return Item(image, name, label, get_cyclic(KEYWORDS, keyword_index))

    def write_source(self, source):
        self.last_command, items = None, self.sources[source]
        if source == "photos":
            files.write_directory(self.root / source, {i.source_id: i.image for i in items})
        else:
            files.write_table(self.root / source, items)

    def get_test_sets(self):
        test_rows = frozenset(i.image for i in self.sources["table.csv"] if i.split == "test")
        return {**self.test_directories, TEST_SPLIT: test_rows}

    @rule(
        source=source_names,
        edits=st.lists(
            st.tuples(
                st.sampled_from(
                    ["relabel", "overwrite", "rename", "add", "drop", "reorder", "split", "keyword"]
                ),
                indices,
                images,
                labels,
            ),
            min_size=1,
            max_size=3,
        ),
        sync=st.sampled_from([False, True, None]),
    )
    def edit_source(self, source, edits, sync):
        """Then import it, unless `sync` is None."""
        for edit in edits:
            items = self.apply_edit(source, *edit)
            if any(item.split == "train" for item in items):
                self.sources[source] = items
        self.write_source(source)
        if sync is not None:
            self.import_source(source, sync)

    def apply_edit(self, source, edit, index, image, label):
        items = deepcopy(self.sources[source])
        item, is_directory = get_cyclic(items, index), source == "photos"
        holder = next((other for other in items if other.image == image), None)
        if edit == "relabel":
            item.label = label
            if is_directory:
                item.source_id = get_path(label, Path(item.source_id).name)
        elif edit == "overwrite":  # If the image is listed already, two files are swapped.
            (holder or replace(item)).image, item.image = item.image, image
        elif edit == "rename":
            item.source_id = self.create_item(source, image, item.label, index).source_id
        elif edit == "add" and not holder:
            items.append(self.create_item(source, image, label, index))
        elif edit == "drop":
            items.remove(item)
        elif edit == "reorder":
            items.reverse()
        elif edit == "split" and not is_directory:
            item.split = "test" if item.split == "train" else "train"
        elif edit == "keyword" and not is_directory:
            item.keywords = get_cyclic(KEYWORDS, image.seed)
        return items

    @rule(
        name=st.sampled_from(["test-a", "test-b"]),
        image=images,
        exporter=st.sampled_from(["first", "second", None]),
    )
    def edit_test_set(self, name, image, exporter=None):
        """Add the image, or delete it if it is there. Then `exporter` exports."""
        self.last_command = None
        self.test_directories[name] = self.test_directories.get(name, frozenset()) ^ {image}
        paths = {f"{i.seed}-{i.is_mirrored}.png": i for i in self.test_directories[name]}
        files.write_directory(self.root / name, paths)
        if exporter:
            self.export(exporter, "folder")

    # Commands

    def run_command(self, function, name, *arguments, **options):
        self.last_command = lambda: function(self.datasets[name], *arguments, **options)
        return self.last_command()

    @rule(source=source_names, sync=st.booleans())
    def import_source(self, source, sync):
        name, items = IMPORTERS[source], self.sources[source]
        result = self.run_command(cd.import_, name, self.root / source, sync=sync)
        self.models[name].import_source(source, items, sync)
        assert result.found == sum(item.split == "train" for item in items)

    def list_checkable_sources(self, name):
        """The test sources with images; none if they do not include every received test set."""
        test_sets = {
            source: test_images
            for source, test_images in self.get_test_sets().items()
            if test_images
        }
        is_complete = all(
            any(received <= local for local in test_sets.values())
            for received in self.models[name].received_test_sets
        )
        return list(test_sets) if is_complete else []

    @rule(name=dataset_names, index=indices, use_all=st.booleans())
    def dedup(self, name, index, use_all):
        model, sources = self.models[name], self.list_checkable_sources(name)
        if sources:
            if not use_all and not model.received_test_sets:
                sources = [get_cyclic(sources, index)]
            self.run_command(cd.dedup, name, test=[self.root / s for s in sources], embed="none")
            model.check(self.get_test_sets(), sources)

    def add_verdict(self, name, key, decision, value=None):
        kind, image, other = key
        other = files.get_content_sha256(other) if kind == "pair" else other or ""
        subject = files.get_content_sha256(image)
        verdict = Verdict(kind=kind, subject=subject, other=other, decision=decision, value=value)
        self.run_command(cd.Dataset.add_verdicts, name, [verdict])
        self.models[name].add_verdict(key, Decision(decision, value, next(self.clock)))

    @rule(
        name=dataset_names,
        index=indices,
        decision=st.sampled_from(["reject", "relabel", "confirm", None]),
        new_label=st.sampled_from(LABELS),
    )
    def add_label_verdict(self, name, index, decision, new_label):
        (_, image), row = get_cyclic(self.models[name].rows.items(), index)
        label = get_cyclic([row.label, *sorted(row.former_labels, key=str)], index // 2)
        value = new_label if decision == "relabel" else None
        self.add_verdict(name, ("label", image, label), decision, value)

    @rule(
        name=dataset_names,
        index=indices,
        decision=st.sampled_from(["different", "duplicate", "unsure", None]),
    )
    def add_pair_verdict(self, name, index, decision):
        model = self.models[name]
        test_images = sorted(frozenset().union(*model.test_sets))
        pairs = [(image, test_image) for _, image in model.rows for test_image in test_images]
        flagged = [pair for pair in pairs if pair[0].seed == pair[1].seed]
        if pairs:
            self.add_verdict(name, ("pair", *get_cyclic([*flagged, pairs[-1]], index)), decision)

    def list_undoable(self, name, kind):
        model = self.models[name]
        senders = [None, *(row.sender for row in model.rows.values())]
        return sorted({subject for s in senders for subject in model.get_active_verdicts(kind, s)})

    @rule(name=dataset_names, index=indices, undo=st.booleans())
    def merge_classes(self, name, index, undo):
        model = self.models[name]
        classes = {model.get_label(key) for key, row in model.rows.items() if not row.reason}
        pairs = sorted((a, b) for a in classes for b in classes if a and b and a != b)
        if undo and (merged := self.list_undoable(name, "class")):
            subject, decision = get_cyclic(merged, index), Decision(None, None, next(self.clock))
            self.run_command(cd.merge_classes, name, subject, undo=True)
        elif pairs:
            subject, target = get_cyclic(pairs, index)
            decision = Decision("merge", target, next(self.clock))
            self.run_command(cd.merge_classes, name, subject, into=target)
        else:
            return
        model.add_verdict(("class", subject), decision)

    @rule(name=dataset_names, index=indices, undo=st.booleans())
    def drop_keyword(self, name, index, undo):
        model = self.models[name]
        keywords = sorted({keyword for row in model.rows.values() for keyword in row.keywords})
        dropped = [k for k in self.list_undoable(name, "keyword") if k in keywords]
        if keywords:
            undo = undo and bool(dropped)
            keyword = get_cyclic(dropped if undo else keywords, index)
            self.run_command(cd.drop_keyword, name, keyword, undo=undo)
            decision = Decision(None if undo else "drop", None, next(self.clock))
            model.add_verdict(("keyword", keyword), decision)

    @precondition(lambda self: sum(len(m.removed_images) for m in self.models.values()) < 4)
    @rule(name=dataset_names, index=indices)
    def remove(self, name, index):
        model = self.models[name]
        if keys := [key for key, row in model.rows.items() if row.reason != "removed"]:
            key = get_cyclic(keys, index)
            self.run_command(cd.remove, name, ids=self.row_ids[key])
            model.remove({key[1]})

    @rule(name=dataset_names, export_format=st.sampled_from(["folder", "hf"]))
    def export(self, name, export_format):
        model, output_directory = self.models[name], self.root / f"{name}-export"
        if model.received_test_sets:
            return
        model.check(self.get_test_sets())
        expected = {(*key, model.get_label(key)) for key in model.get_usable_keys()}
        if not expected:
            with pytest.raises(cd.InputError, match="no rows to export"):
                self.run_command(cd.export, name, output_directory)
            return
        self.run_command(cd.export, name, output_directory, format=export_format)
        rows = pd.read_parquet(output_directory / "manifest.parquet")
        exported_images = rows["source_sha256"].map(IMAGES_BY_FILE_HASH.get)
        exported = list(zip(rows["source"], exported_images, rows["label"], strict=True))
        assert sorted(exported) == sorted(expected)
        if export_format == "folder":
            written = [(p.parent.name, p.read_bytes()) for p in output_directory.glob("*/*.png")]
            assert sorted(written) == sorted((c, files.get_file_bytes(i)) for _, i, c in expected)
        assert not cd.verify(self.datasets[name], output_directory).damaged
        self.exported_models[name] = model.export()

    @rule(
        name=dataset_names,
        export_first=st.booleans(),
        sync=st.booleans(),
        confirm_removal=st.booleans(),
    )
    def import_export(self, name, export_first, sync, confirm_removal):
        (sender,) = self.datasets.keys() - {name}
        if export_first or sender not in self.exported_models:
            self.export(sender, "folder")
        if sender in self.exported_models:
            options = {"sync": sync, "confirm_removal": lambda question: confirm_removal}
            self.run_command(cd.import_, name, self.root / f"{sender}-export", **options)
            self.models[name].import_export(self.exported_models[sender], sync, confirm_removal)

    @precondition(lambda self: self.last_command)
    @rule()
    def repeat_last_command(self):
        before = [dataset.to_pandas() for dataset in self.datasets.values()]
        result = None
        with suppress(cd.InputError):  # Such as an undo with nothing left to undo.
            result = self.last_command()
        assert getattr(result, "up_to_date", True)
        for dataset, expected in zip(self.datasets.values(), before, strict=True):
            pd.testing.assert_frame_equal(dataset.to_pandas(), expected)

    # Invariants

    @invariant()
    def check_datasets(self):
        for name, dataset in self.datasets.items():
            model, (status, rows) = self.models[name], read_state(dataset, dataset.snapshot())
            keys = [(row["source"], IMAGES_BY_FILE_HASH[row["source_sha256"]]) for row in rows]
            assert sorted(keys) == sorted(model.rows), name
            assert status.found == status.kept + status.rejected == len(model.rows)
            assert status.usable == sum(row["usable"] for row in rows)
            for key, row in zip(keys, rows, strict=True):
                assert self.row_ids.setdefault(key, row["id"]) == row["id"]
                self.check_row(model, key, row, f"{name}: {key}")

    def check_row(self, model, key, row, description):
        expected, exclusion = model.rows[key], row["excluded_because"]
        assert row["reason"] == expected.reason, description
        assert row["usable"] == (exclusion is None)
        if expected.reason == "removed":
            assert (exclusion, row["content_sha256"]) == ("removed", None), description
            return
        assert row["content_sha256"] == files.get_content_sha256(key[1]), description
        assert row["source_id"] == expected.source_id, description
        assert set(row["keywords"]) == expected.keywords, description
        assert row["original_label"] == expected.label, description
        assert row["label"] == model.get_label(key), description
        if exclusion == "unchecked":
            assert model.test_sets and key[1] not in model.covered_images, description
        else:
            exclusion = "overlap" if exclusion in ("duplicate", "suspect") else exclusion
            assert exclusion == model.get_exclusion(key), description


def test_command_sequences_match_the_model():
    example_count = int(os.environ.get("CANDIDATE_DATA_STATEFUL_EXAMPLES", 0))
    machine = seed(int(os.environ.get("CANDIDATE_DATA_STATEFUL_SEED", 0)))(CommandSequences)
    configuration = settings(
        max_examples=example_count or 4,
        stateful_step_count=40 if example_count else 25,
        deadline=None,
        database=None,
        phases=[Phase.generate],  # Shrinking would replay seconds of commands hundreds of times.
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(machine, settings=configuration)


def test_fixed_sequence_of_every_command_matches_the_model():
    """A short random run can miss an interaction; this sequence has the main ones."""
    machine = CommandSequences()
    listed_images = [IMAGES[:4], [Image(0, is_mirrored=True), *IMAGES[3:6]], IMAGES[4:8]]
    for run_rule, *arguments in [
        (machine.import_sources, listed_images, True, Image(2), ("first", "second")),
        (machine.edit_source, "photos", [("relabel", i, Image(0), "fox") for i in (0, 1)], False),
        (machine.edit_test_set, "test-a", Image(0), "first"),
        (machine.add_pair_verdict, "first", 2, "different"),
        (machine.merge_classes, "first", 2, False),
        (machine.drop_keyword, "first", 0, False),
        (machine.import_export, "second", True, False, False),
        (machine.repeat_last_command,),
        (machine.merge_classes, "second", 0, True),
        (machine.edit_source, "table.csv", [("split", 2, Image(0), None)], False),
        (machine.edit_source, "photos", [("overwrite", 3, Image(7), None)], True),
        (machine.remove, "first", 7),
        (machine.import_export, "second", True, True, False),
        (machine.dedup, "second", 0, True),
        (machine.import_export, "first", True, False, True),
        (machine.export, "first", "hf"),
    ]:
        run_rule(*arguments)
        machine.check_datasets()
    machine.teardown()
