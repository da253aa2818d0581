"""Importing a source again updates its rows."""

import json
import os
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import candidate_data as cd
from candidate_data import Dataset, InputError
from candidate_data.dataset import Verdict
from candidate_data.ingest.result import RowChanges
from tests.samples import (
    encode_image,
    hash_seed_image,
    make_image,
    read_column,
    record_fake_check,
    write_images,
)

PETS = {"cat/0.png": 0, "cat/1.png": 1, "dog/2.png": 2, "dog/3.png": 3}
FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "stored" / "format-1"


@pytest.fixture
def dataset():
    write_images(Path(), {f"{name}.png": seed for seed, name in enumerate("abcd")})
    return Dataset()


@pytest.fixture
def pets(dataset):
    cd.import_(dataset, write_images(Path("pets"), PETS))
    return dataset


def import_table(dataset, *lines, path="t.csv", **options):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text("\n".join(lines) + "\n")
    return cd.import_(dataset, path, **options)


def get_usable(dataset):
    """The label of each usable row, by the seed of its image."""
    seeds = {hash_seed_image(seed): seed for seed in range(12)}
    rows = dataset.to_pandas().query("usable")
    return sorted(zip(rows["content_sha256"].map(seeds), rows["label"], strict=True))


def get_class_names(dataset):
    return [spec.name for spec in dataset.snapshot().classes]


def add_label_verdict(dataset, seed, label, decision, value=None):
    key = {"kind": "label", "subject": hash_seed_image(seed), "other": label}
    dataset.add_verdicts([Verdict(**key, decision=decision, value=value)])


@pytest.mark.parametrize("content", ["path", "text"])
def test_reordered_rows_keep_their_ids_and_take_their_new_row_numbers(dataset, content):
    import_table(dataset, f"{content},label", "a.png,cat", "b.png,dog")
    ids = read_column(dataset, "id")
    result = import_table(dataset, f"{content},label", "b.png,dog", "a.png,cat")
    assert (result.kept, result.known, result.changes) == (0, 2, RowChanges(moved=2))
    assert read_column(dataset, "id") == {"0": ids["1"], "1": ids["0"]}
    assert cd.import_(dataset, "t.csv").up_to_date


def test_shuffled_and_corrected_arrays_add_nothing(dataset):
    for seeds, labels in (([0, 1], ["cat", "cat"]), ([1, 0], ["dog", "cat"])):
        np.savez("a.npz", images=[make_image(seed) for seed in seeds], labels=labels)
        cd.import_(dataset, "a.npz")
    assert read_column(dataset, "label") == {"0": "dog", "1": "cat"}
    assert get_usable(dataset) == [(0, "cat"), (1, "dog")]


@pytest.mark.parametrize("first_label", ["dgo", ""])
@pytest.mark.parametrize(
    "line", ["id,path,label\na,a.png,", "path,label\na.png,", "text,label\na,"]
)
def test_corrected_or_added_label_reaches_its_row(dataset, line, first_label):
    import_table(dataset, line + first_label)
    ids = read_column(dataset, "id")
    assert import_table(dataset, line + "dog").changes == RowChanges(relabelled=1)
    assert dataset.to_pandas()["label"].tolist() == get_class_names(dataset) == ["dog"]
    assert read_column(dataset, "id") == ids


def test_former_label_can_be_listed_beside_the_corrected_one(dataset):
    for lines in (["a,a.png,cat"], ["a,a.png,dog"], ["a,a.png,dog", "a,a.png,cat"]):
        import_table(dataset, "id,path,label", *lines)
    assert get_usable(dataset) == [(0, "cat"), (0, "dog")]
    assert cd.import_(dataset, "t.csv").up_to_date


def test_corrected_license_reaches_its_row_and_the_importer_of_an_export(dataset):
    for name, corrected_count in (("CC0", 0), ("CC BY 4.0", 1), ("", 1)):
        result = import_table(dataset, "path,label,license", f"a.png,cat,{name}")
        assert result.changes == RowChanges(provenance_corrected=corrected_count)
        cd.import_(Dataset("receiver"), cd.export(dataset, "out", format="folder").out)
        assert read_column(Dataset("receiver"), "license") == {"0": name or None}
    assert cd.import_(dataset, "t.csv").up_to_date


def test_row_whose_corrected_owner_was_removed_loses_its_content(dataset):
    import_table(dataset, "path,label,owner", "a.png,cat,ann", "b.png,cat,bob")
    cd.remove(dataset, owners="ann")
    import_table(dataset, "path,label,owner", "a.png,cat,bob", "b.png,cat,ann")
    assert read_column(dataset, "reason") == {"0": "removed", "1": "removed"}
    assert not list((dataset.path / "shards").iterdir())


def test_import_without_the_label_column_erases_no_labels(dataset):
    import_table(dataset, "path,category", "a.png,cat", label_column="category")
    assert cd.import_(dataset, "t.csv").up_to_date
    assert get_usable(dataset) == [(0, "cat")]


def test_moved_overwritten_and_deleted_files_are_applied_and_printed(pets, cli):
    Path("pets/cat/0.png").rename("pets/dog/moved.png")
    Path("pets/dog/2.png").unlink()
    write_images(Path("pets"), {"dog/3.png": 4})
    output = " ".join(cli("import", "pets").stdout.split())
    assert "1 relabelled, 1 moved, 1 replaced" in output
    assert "Kept 1 rows that it no longer lists" in output
    assert get_usable(pets) == [(0, "dog"), (1, "cat"), (2, "dog"), (4, "dog")]
    assert cli("import", "pets", "--sync", "--json").json["changes"]["left_out"] == 1
    assert cd.status(pets).classes["dog"].left_out == {"replaced": 1, "unlisted": 1}

    write_images(Path("pets"), {"dog/2.png": 2, "dog/3.png": 3})
    assert cd.import_(pets, "pets").changes == RowChanges(replaced=1, restored=2)
    assert get_usable(pets) == [(0, "dog"), (1, "cat"), (2, "dog"), (3, "dog")]
    assert len(pets.to_pandas()) == 5
    assert not cd.verify(pets).damaged


def test_overwritten_file_is_identified_by_its_path_and_not_its_row_number(dataset):
    import_table(dataset, "path,label", "a.png,cat", "b.png,dog")
    write_images(Path(), {"a.png": 5})
    result = import_table(dataset, "path,label", "c.png,cat", "d.png,dog", "a.png,cat")
    assert (result.changes, result.unlisted) == (RowChanges(replaced=1), 1)
    assert get_usable(dataset) == [(1, "dog"), (2, "cat"), (3, "dog"), (5, "cat")]


def test_pipeline_exports_only_the_current_content_of_an_overwritten_file(pets):
    steps = '[import]\nsource = "pets"\n[export]\nout = "out"\nformat = "folder"\n'
    Path("steps.toml").write_text(steps)
    cd.run(pets, "steps.toml")
    write_images(Path("pets"), {"dog/3.png": 4})
    cd.run(pets, "steps.toml")
    exported = {path.read_bytes() for path in Path("out/dog").iterdir()}
    assert exported == {encode_image(make_image(2)), encode_image(make_image(4))}
    assert all(step.skipped for step in cd.run(pets, "steps.toml").steps)


def test_file_that_has_gone_missing_keeps_its_stored_content(dataset):
    import_table(dataset, "path,label", "a.png,cat")
    Path("a.png").unlink()
    assert cd.import_(dataset, "t.csv", sync=True).up_to_date
    assert get_usable(dataset) == [(0, "cat")]


def test_repaired_file_leaves_no_rejected_row(dataset):
    Path("a.png").write_text("<html>")
    cd.import_(dataset, "a.png")
    write_images(Path(), {"a.png": 0})
    cd.import_(dataset, "a.png")
    assert dataset.to_pandas()["state"].tolist() == ["kept"]


def test_content_of_another_kind_replaces_nothing(dataset):
    import_table(dataset, "id,path,text,label", "a,a.png,caption,cat")
    with pytest.raises(InputError, match="holds image rows"):
        cd.import_(dataset, "t.csv", content_column="text")
    assert get_usable(dataset) == [(0, "cat")]


def test_class_that_sync_emptied_is_no_class_and_its_rows_can_be_removed(pets):
    shutil.rmtree("pets/dog")
    cd.import_(pets, "pets", sync=True)
    assert get_class_names(pets) == ["cat"]
    assert cd.remove(pets, ids=read_column(pets, "id")["dog/2.png"]).removed == 1
    cd.import_(pets, write_images(Path("pets"), PETS))
    assert get_usable(pets) == [(0, "cat"), (1, "cat"), (3, "dog")]
    assert np.array_equal(pets.image(read_column(pets, "id")["dog/3.png"]), make_image(3))


def test_label_verdicts_follow_a_corrected_label_and_audit_scores_do_not(dataset):
    import_table(dataset, "path,label", "a.png,cat", "b.png,", "c.png,cat", "d.png,cat")
    add_label_verdict(dataset, 0, "cat", "reject")
    add_label_verdict(dataset, 1, "", "relabel", "fox")
    add_label_verdict(dataset, 2, "cat", "confirm")
    scores = {"label_score": [0.5] * 4, "label_suspect": [True] * 4, "suggested_label": ["a"] * 4}
    scores["audited_label"] = ["cat", "fox", "cat", "cat"]
    dataset.store_attachment("audit", pa.table({"id": dataset.snapshot().stored["id"], **scores}))
    import_table(dataset, "path,label", "a.png,dog", "b.png,dog", "c.png,dog", "d.png,cat")
    assert get_usable(dataset) == [(1, "fox"), (2, "dog"), (3, "cat")]
    assert list(read_column(dataset, "label_score").values()) == [None, None, None, 0.5]


def load_label_verdict(dataset, seed, label, decision, value=""):
    header = "kind,subject,other,decision,value"
    Path("verdicts.csv").write_text(
        f"{header}\nlabel,{hash_seed_image(seed)},{label},{decision},{value}\n"
    )
    cd.review(dataset, import_verdicts="verdicts.csv")


@pytest.mark.parametrize(
    ("decision", "value", "expected"),
    [("reject", "", []), ("relabel", "cat", [(0, "cat")]), ("confirm", "", [(0, "fox")])],
)
def test_verdict_on_a_former_label_decides_the_row_until_undone(dataset, decision, value, expected):
    for label in ("owl", "dog", "fox"):
        import_table(dataset, "path,label", f"a.png,{label}", "b.png,cat")
    load_label_verdict(dataset, 0, "owl", decision, value)
    assert get_usable(dataset) == [*expected, (1, "cat")]
    load_label_verdict(dataset, 0, "owl", "undo")
    assert get_usable(dataset) == [(0, "fox"), (1, "cat")]


def test_verdict_on_a_former_label_does_not_replace_one_on_the_current_label(dataset):
    for label in ("cat", "dog"):
        import_table(dataset, "path,label", f"a.png,{label}")
    add_label_verdict(dataset, 0, "dog", "confirm")
    load_label_verdict(dataset, 0, "cat", "reject")
    assert get_usable(dataset) == [(0, "dog")]


def test_forwarded_verdict_is_counted_once(dataset):
    for label in ("cat", "dog"):
        import_table(dataset, "path,label", f"a.png,{label}")
    add_label_verdict(dataset, 0, "cat", "reject")
    assert cd.review(dataset, export_verdicts="first.csv").verdicts == {"reject": 1}
    add_label_verdict(dataset, 0, "dog", "confirm")
    assert cd.review(dataset, export_verdicts="second.csv").verdicts == {"confirm": 1}


@pytest.mark.parametrize("source", ["manifests/default", "out"])
def test_verdict_on_the_senders_former_label_decides_a_received_row(dataset, source):
    for label in ("cat", "dog"):
        import_table(dataset, "path,label", f"a.png,{label}", "b.png,cat")
    cd.export(dataset, "out", format="folder")
    cd.import_(receiver := Dataset("receiver"), source)
    load_label_verdict(receiver, 0, "cat", "reject")
    assert get_usable(receiver) == [(1, "cat")]


def test_returned_export_rejects_a_row_that_was_relabelled_meanwhile(pets):
    cd.import_(receiver := Dataset("receiver"), cd.export(pets, "sent", format="hf").out)
    add_label_verdict(receiver, 0, "cat", "reject")
    Path("pets/cat/0.png").rename("pets/dog/0.png")
    cd.import_(pets, "pets")
    cd.import_(pets, cd.export(receiver, "returned", format="hf").out)
    assert read_column(pets, "excluded_because")["dog/0.png"] == "label_rejected"


@pytest.mark.parametrize(("verdict_index", "is_usable"), [(0, False), (1, True), (2, False)])
def test_move_in_two_imports_keeps_a_rejection_unless_it_chose_between_both_labels(
    dataset, verdict_index, is_usable
):
    for index, labels in enumerate((["cat"], ["cat", "dog"], ["dog"])):
        import_table(dataset, "path,label", *(f"a.png,{label}" for label in labels), sync=True)
        if index == verdict_index:
            add_label_verdict(dataset, 0, "cat", "reject")
    assert get_usable(dataset) == [(0, "dog")] * is_usable


def test_test_copy_stays_held_back_through_a_correction_and_a_restore(pets):
    record_fake_check(pets, [100], scores=[(0, 100, 0.95)])
    Path("pets/cat/0.png").rename("kept.png")
    cd.import_(pets, "pets", sync=True)
    Path("kept.png").rename("pets/dog/0.png")
    cd.import_(pets, "pets")
    assert read_column(pets, "excluded_because")["dog/0.png"] == "duplicate"


@pytest.mark.parametrize("content", ["path", "text"])
def test_removed_rows_stay_removed(dataset, content):
    import_table(dataset, f"{content},label", "a.png,cat", "late.png,cat", "b.png,cat")
    cd.remove(dataset, ids=list(dataset.to_pandas()["id"][:2]))
    write_images(Path(), {"late.png": 5})
    import_table(dataset, f"{content},label", "b.png,cat", "a.png,dog", "late.png,dog", sync=True)
    assert dataset.to_pandas()["usable"].tolist() == [True, False, False]


def test_url_rows_are_updated_without_a_download_and_removed_by_url(dataset):
    with cd.sandbox(photos=20, test_images=1) as sandbox:
        cd.crawl(Dataset("crawled"), endpoint=sandbox.endpoint, calls_per_hour=3_600_000)
        first, second = Dataset("crawled").to_pandas()["url"].unique()[:2]
        import_table(dataset, "url,label", f"{first},cat", f"{second},cat", allow_private=True)
    import_table(dataset, "url,label", f"{second},dog", sync=True)
    assert dataset.to_pandas().query("usable")["url"].tolist() == [second]
    assert import_table(dataset, "url,label", f"{second},dog", f"{first},cat").known == 2
    assert read_column(dataset, "usable") == {"0": True, "1": True}
    cd.remove(dataset, ids=read_column(dataset, "id")["0"])
    assert dataset.snapshot().tombstones.banned["url"] == {second}


@pytest.mark.parametrize("is_deleted", [False, True])
def test_sources_that_share_a_name_update_only_their_own_rows(pets, cli, is_deleted):
    if is_deleted:
        shutil.rmtree("pets")
    other = write_images(Path("other/pets"), {"cat/0.png": 5})
    assert "separate source" in " ".join(cli("import", other, "--sync").stderr.split())
    cd.import_(pets, write_images(other, {"cat/0.png": 6}), sync=True)
    assert [seed for seed, _ in get_usable(pets)] == [0, 1, 2, 3, 6]


@pytest.mark.parametrize(("name", "expected"), [(None, ["cat", "dog"]), ("t.csv", ["dog"])])
def test_second_table_of_the_same_images_relabels_them_only_if_named(dataset, name, expected):
    import_table(dataset, "path,label", "../a.png,cat", path="first/t.csv")
    import_table(dataset, "path,label", "../a.png,dog", path="second/t.csv", name=name)
    assert [label for _, label in get_usable(dataset)] == expected


def test_moved_source_and_copied_project_are_still_updated(pets):
    Path("moved").mkdir()
    cd.import_(pets, write_images(Path("pets").rename("moved/pets"), {"cat/0.png": 5}))
    for directory in ("moved", "manifests"):
        shutil.copytree(directory, Path("copy", directory))
    copy = Dataset("copy/manifests/default")
    cd.import_(copy, write_images(Path("copy/moved/pets"), {"cat/1.png": 6}))
    assert [seed for seed, _ in get_usable(copy)] == [2, 3, 5, 6]


def test_renamed_directory_keeps_its_rows_and_its_former_name_can_be_reused(pets):
    ids = read_column(pets, "id")
    assert cd.import_(pets, Path("pets").rename("animals")).known == 4
    assert read_column(pets, "id") == ids
    assert set(pets.to_pandas()["source"]) == {"animals"}
    Path("animals/cat/0.png").unlink()
    assert cd.import_(pets, "animals", sync=True).changes == RowChanges(left_out=1)
    cd.import_(pets, write_images(Path("pets"), {"cat/1.png": 1}))
    assert pets.to_pandas()["source"].value_counts().to_dict() == {"animals": 4, "pets": 1}


def test_renamed_table_corrects_its_labels_and_keeps_its_size(dataset):
    import_table(dataset, "path,label", "a.png,cat", "b.png,cat", size=4)
    ids = read_column(dataset, "id")
    Path("t.csv").unlink()
    with pytest.raises(InputError, match="imported with --size 4"):
        import_table(dataset, "path,label", "a.png,dog", "b.png,cat", path="m.csv")
    assert cd.import_(dataset, "m.csv", size=4).changes == RowChanges(relabelled=1)
    assert (read_column(dataset, "id"), read_column(dataset, "label")) == (
        ids,
        {"0": "dog", "1": "cat"},
    )


def test_source_that_moved_with_the_dataset_is_not_taken_for_a_renamed_one():
    for name in ("first", "second"):
        write_images(Path("project", name), PETS)
    cd.import_(Dataset("project/d"), "project/first")
    Path("project").rename("moved")
    assert cd.import_(Dataset("moved/d"), "moved/second").kept == 4


@pytest.fixture
def other_pets(pets):
    """A second source named `pets`. Both list `cat/0.png`."""
    directory = write_images(Path("other/pets"), {"cat/0.png": 0})
    assert cd.import_(pets, directory).known == 1
    assert cd.import_(pets, "pets").up_to_date
    cd.import_(pets, write_images(directory, {"cat/5.png": 5}))
    return directory


@pytest.mark.parametrize("directories", [("pets", "other/pets"), ("other/pets", "pets")])
def test_shared_row_stays_until_no_source_lists_it(pets, other_pets, directories):
    for directory, is_usable in zip(directories, (True, False), strict=True):
        Path(directory, "cat/0.png").unlink()
        cd.import_(pets, directory, sync=True)
        assert read_column(pets, "usable")["cat/0.png"] == is_usable


def test_moving_a_shared_file_does_not_relabel_the_other_sources_row(pets, other_pets):
    (other_pets / "cat").rename(other_pets / "dog")
    cd.import_(pets, other_pets, sync=True)
    assert get_usable(pets)[:2] == [(0, "cat"), (0, "dog")]
    assert cd.import_(pets, "pets", sync=True).up_to_date


def test_renaming_a_source_leaves_a_shared_row_to_the_other_source(pets, other_pets):
    cd.import_(pets, other_pets.rename("renamed"))
    assert pets.to_pandas()["source"].value_counts().to_dict() == {"pets": 4, "renamed": 2}
    assert cd.import_(pets, "renamed", sync=True).up_to_date


def test_copy_of_a_source_takes_over_its_rows(pets, caplog):
    copy = shutil.copytree("pets", Path("copy/pets"))
    assert cd.import_(pets, copy).up_to_date
    assert "separate source" not in caplog.text
    assert cd.import_(pets, write_images(copy, {"cat/0.png": 5})).changes.replaced == 1


def test_sync_of_one_split_keeps_the_other_splits(dataset):
    import_table(dataset, "path,label,split", "a.png,cat,train", "b.png,dog,val")
    assert cd.import_(dataset, "t.csv#split=val", sync=True).unlisted == 0
    assert cd.import_(dataset, "t.csv#split=train", sync=True).up_to_date
    assert get_usable(dataset) == [(0, "cat"), (1, "dog")]


@pytest.mark.parametrize("source", ["manifests/default", "out"])
def test_updates_reach_the_importer_of_a_dataset_or_export(pets, source):
    receiver = Dataset("receiver")

    def update_both():
        cd.import_(pets, "pets", sync=True)
        cd.export(pets, "out", format="hf")
        cd.import_(receiver, source, sync=True)
        assert get_usable(receiver) == get_usable(pets)

    write_images(Path("pets"), {"cat/1.png": 5})
    update_both()
    Path("pets/cat/0.png").rename("pets/dog/0.png")
    Path("pets/dog/2.png").unlink()
    write_images(Path("pets"), {"cat/1.png": 1, "dog/3.png": 4})
    update_both()
    assert get_usable(receiver) == [(0, "dog"), (1, "cat"), (4, "dog")]
    assert cd.import_(receiver, source).up_to_date


def test_older_export_does_not_undo_a_correction_of_own_rows(pets):
    cd.export(pets, "out", format="hf")
    Path("pets/cat/0.png").rename("pets/dog/0.png")
    cd.import_(pets, "pets")
    assert cd.import_(pets, "out", sync=True).up_to_date
    assert get_usable(pets)[0] == (0, "dog")


def test_superseded_rows_are_not_part_of_a_test_set_and_are_reported(pets):
    cd.import_(pets, write_images(Path("pets"), {"cat/0.png": 5}))
    train = Dataset("train")
    cd.import_(train, write_images(Path("more"), {"cat/a.png": 0, "cat/b.png": 5}))
    cd.dedup(train, test=pets, embed="none")
    assert get_usable(train) == [(0, "cat")]
    assert "rejected: replaced" in cd.report(pets).out.read_text()


class Killed(BaseException):
    """No handler in the package catches it, as with SIGKILL."""


def test_killed_update_ends_like_an_uninterrupted_one(pets, monkeypatch):
    add_label_verdict(pets, 0, "cat", "reject")
    Path("pets/cat/0.png").rename("pets/dog/0.png")
    Path("pets/dog/2.png").unlink()
    write_images(Path("pets"), {"dog/3.png": 4, "fox/5.png": 5})
    replace_file, outcomes = os.replace, []
    for kill_index in count():
        dataset, indices = Dataset(shutil.copytree(pets.path, f"manifests/{kill_index}")), count()

        def replace_or_kill(*paths, kill_index=kill_index, indices=indices):
            if next(indices) == kill_index:
                raise Killed
            replace_file(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", replace_or_kill)
            try:
                cd.import_(dataset, "pets", sync=True)
                break
            except Killed:
                cd.import_(dataset, "pets", sync=True)
        outcomes.append((dataset.to_pandas().to_csv(), dataset.snapshot().verdict_log))
    assert get_usable(dataset) == [(1, "cat"), (4, "dog"), (5, "fox")]
    assert len(outcomes) >= 5
    assert outcomes == [(dataset.to_pandas().to_csv(), dataset.snapshot().verdict_log)] * kill_index


def test_dataset_of_release_0_2_is_unchanged_by_its_source_and_then_updated():
    dataset = Dataset(shutil.copytree(FORMAT_1_DIRECTORY / "dataset", "d"))
    snapshot, expected = dataset.snapshot(), dataset.to_pandas()
    rows = snapshot.kept.query("source == 'drawn'")
    # The removed row's file is not in the dataset, so this source no longer lists it.
    for name, content in [
        *zip(rows["source_id"], snapshot.get_blobs(rows), strict=True),
        ("cat/broken.jpg", b"x"),
    ]:
        Path("drawn", name).parent.mkdir(parents=True, exist_ok=True)
        Path("drawn", name).write_bytes(content)
    array = dataset.image(expected.query("source == 'arrays.npz'")["id"].item())
    np.savez("arrays.npz", images=[np.asarray(array)], labels=["ship"])
    for source in ("drawn", "arrays.npz"):
        assert cd.import_(dataset, source, sync=True).up_to_date
    pd.testing.assert_frame_equal(dataset.to_pandas(), expected)
    assert dataset.snapshot().verdict_log == snapshot.verdict_log
    assert dataset.snapshot().checks == snapshot.checks

    dataset = Dataset(shutil.copytree(FORMAT_1_DIRECTORY / "dataset", "never-imported-again"))
    Path("drawn/cat/6.png").rename("drawn/ship/6.png")
    result = cd.import_(dataset, write_images(Path("drawn"), {"cat/8.png": 0}))
    assert result.changes == RowChanges(relabelled=1, moved=1, replaced=1)


def delete_origins(dataset):
    catalog = json.loads((dataset.path / "dataset.json").read_text())
    (dataset.path / "dataset.json").write_text(json.dumps(catalog | {"attachments": {}}))


@pytest.mark.parametrize("state", ["updated", "received", "release 0.2.0"])
def test_removing_a_download_bans_its_url(dataset, state):
    """The first is known only from its origin record, and the others only from their id."""
    with cd.sandbox(photos=20, test_images=1) as sandbox:
        cd.crawl(Dataset("crawled"), endpoint=sandbox.endpoint, calls_per_hour=3_600_000)
        url = Dataset("crawled").to_pandas()["url"].iloc[0]
        import_table(dataset, "url,label", f"{url},cat", allow_private=True)
    if state == "updated":
        import_table(dataset, "url,label", f"{url},dog")
    elif state == "received":
        cd.import_(Dataset("receiver"), dataset)
        dataset = Dataset("receiver")
    else:
        delete_origins(dataset)
    cd.remove(dataset, ids=read_column(dataset, "id")["0"])
    assert dataset.snapshot().tombstones.banned["url"] == {url}


def test_renamed_source_of_release_0_2_keeps_its_rows(pets):
    delete_origins(pets)
    ids = set(pets.to_pandas()["id"])
    Path("pets/cat/0.png").rename("pets/dog/0.png")
    result = cd.import_(pets, Path("pets").rename("animals"))
    assert (result.kept, result.changes.relabelled) == (0, 1)
    assert set(pets.to_pandas().query("source == 'animals'")["id"]) == ids
    assert cd.import_(pets, "animals").up_to_date


@pytest.mark.parametrize(("path", "seeds"), [("copy", PETS), ("other/subset", {"dog/0.png": 0})])
def test_copy_or_subset_of_a_source_of_release_0_2_is_a_separate_source(pets, path, seeds):
    delete_origins(pets)
    if path != "copy":
        shutil.rmtree("pets")
    assert cd.import_(pets, write_images(Path(path), seeds), sync=True).kept == len(seeds)
    assert len(get_usable(pets)) == 4 + len(seeds)


def test_rows_that_release_0_2_doubled_stay_until_sync(dataset):
    """That release stored no origins, and added a row for each corrected label."""
    for label in ("cat", "dog"):
        import_table(dataset, "path,label", f"../a.png,{label}", path=f"{label}/t.csv")
    delete_origins(dataset)
    result = cd.import_(dataset, "dog/t.csv")
    assert (result.up_to_date, result.unlisted) == (True, 1)
    cd.import_(dataset, "dog/t.csv", sync=True)
    assert get_usable(dataset) == [(0, "dog")]


def move_file(source, target):
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    Path(source).rename(target)


@pytest.mark.parametrize("target", ["test/cat/0.png", "Test/0.png", "valid/cat/renamed.png"])
def test_file_moved_to_a_split_directory_beside_the_classes_is_left_out(pets, target):
    move_file("pets/cat/0.png", f"pets/{target}")
    assert cd.import_(pets, "pets").changes == RowChanges(left_out=1)
    assert get_usable(pets) == [(1, "cat"), (2, "dog"), (3, "dog")]
    assert get_class_names(pets) == ["cat", "dog"]


@pytest.mark.parametrize("source", ["pets#split=train", "pets/train"])
def test_training_split_updates_the_rows_of_the_undivided_directory(pets, source):
    ids = read_column(pets, "id")
    for name in PETS:
        move_file(f"pets/{name}", f"pets/{'test' if name == 'cat/0.png' else 'train'}/{name}")
    result = cd.import_(pets, source)
    assert (result.kept, result.changes) == (0, RowChanges(left_out=1))
    assert get_usable(pets) == [(1, "cat"), (2, "dog"), (3, "dog")]
    assert read_column(pets, "id") == ids
    assert cd.import_(pets, source).up_to_date


def test_training_array_updates_the_rows_of_the_undivided_file(dataset):
    images, labels = [make_image(seed) for seed in range(3)], ["cat", "cat", "dog"]
    np.savez("a.npz", images=images, labels=labels)
    cd.import_(dataset, "a.npz")
    np.savez("a.npz", X_train=images[1:], y_train=labels[1:], X_test=images[:1], y_test=labels[:1])
    cd.import_(dataset, "a.npz")
    assert get_usable(dataset) == [(1, "cat"), (2, "dog")]


@pytest.mark.parametrize("source", ["pets#split=train", "pets/train", "pets#split=val"])
def test_class_named_train_or_another_split_does_not_take_over_the_directory(pets, source):
    write_images(Path("pets"), {"val/cat/4.png" if "val" in source else "train/4.png": 4})
    cd.import_(pets, "pets")
    assert cd.import_(pets, source, sync=True).changes == RowChanges()
    assert cd.import_(pets, "pets").up_to_date


def import_keyword_table(dataset, labels):
    rows = zip("abcd", labels.split(), ["jaguar", "pet"] * 2, strict=True)
    import_table(dataset, "path,label,keyword", *(f"{n}.png,{c},{k}" for n, c, k in rows))


def test_keyword_drop_follows_a_renamed_class(dataset):
    import_keyword_table(dataset, "cta cta dog dog")
    cd.drop_keyword(dataset, "jaguar", class_name="cta")
    import_keyword_table(dataset, "cat cat dog dog")
    assert get_usable(dataset) == [(1, "cat"), (2, "dog"), (3, "dog")]
    assert cd.drop_keyword(dataset, "jaguar", class_name="cat", undo=True).usable == 4


def test_confirmed_row_of_a_dropped_keyword_stays_usable_in_a_renamed_class(dataset):
    import_keyword_table(dataset, "cta cta cta dog")
    cd.drop_keyword(dataset, "jaguar", class_name="cta")
    add_label_verdict(dataset, 0, "cta", "confirm")
    import_keyword_table(dataset, "cat cat cat dog")
    assert get_usable(dataset) == [(0, "cat"), (1, "cat"), (3, "dog")]


def test_rows_that_join_an_existing_class_change_no_other_rows(dataset, caplog):
    import_keyword_table(dataset, "cta cta cat dog")
    cd.drop_keyword(dataset, "jaguar", class_name="cta")
    add_label_verdict(dataset, 3, "dog", "relabel", "cta")
    import_keyword_table(dataset, "cat cat cat dog")
    assert {(2, "cat"), (3, "cta")} <= set(get_usable(dataset))
    assert "drop-keyword jaguar --class cat" in caplog.text
    assert "merge-classes cta --into cat" in caplog.text


@pytest.mark.parametrize("is_received", [False, True])
def test_keyword_drop_persists_after_the_merge_that_it_named(dataset, is_received):
    import_keyword_table(dataset, "cat cat dog dog")
    cd.merge_classes(dataset, ["cat", "dog"], into="pet")
    cd.drop_keyword(dataset, "jaguar", class_name="pet")
    if is_received:
        cd.import_(Dataset("receiver"), dataset.path)
        dataset = Dataset("receiver")
    cd.merge_classes(dataset, ["cat", "dog"], undo=True)
    assert get_usable(dataset) == [(1, "cat"), (3, "dog")]
    assert cd.drop_keyword(dataset, "jaguar", class_name="cat", undo=True).usable == 3


def test_keyword_drop_persists_after_a_further_merge_and_does_not_spread_by_an_undone_one(dataset):
    import_keyword_table(dataset, "cat cat dog dog")
    cd.drop_keyword(dataset, "jaguar", class_name="dog")
    cd.merge_classes(dataset, ["cat"], into="dog")
    assert cd.merge_classes(dataset, ["cat"], undo=True).usable == 3
    assert cd.merge_classes(dataset, ["cat"], into="dog").usable == 2
    assert cd.merge_classes(dataset, ["dog"], into="pet").usable == 2


def test_relabels_and_merges_follow_a_renamed_target(dataset):
    import_keyword_table(dataset, "frgo frgo toad fish")
    add_label_verdict(dataset, 3, "fish", "relabel", "frgo")
    cd.merge_classes(dataset, ["toad"], into="frgo")
    for name in ("frgo", "frog", "frgo"):
        import_keyword_table(dataset, f"{name} {name} toad fish")
        cd.import_(Dataset("receiver"), dataset.path)
        expected = [(seed, name) for seed in range(4)]
        assert get_usable(dataset) == get_usable(Dataset("receiver")) == expected


@pytest.mark.parametrize(("last_line", "sync"), [("c.png,frog,test", False), ("", True)])
def test_relabel_follows_a_rename_that_leaves_out_a_row_of_the_class(dataset, last_line, sync):
    header, fish = "path,label,split", "d.png,fish,train"
    import_table(dataset, header, fish, *(f"{name}.png,frgo,train" for name in "abc"))
    add_label_verdict(dataset, 3, "fish", "relabel", "frgo")
    lines = (fish, "a.png,frog,train", "b.png,frog,train", last_line)
    import_table(dataset, header, *lines, sync=sync)
    assert get_usable(dataset) == [(0, "frog"), (1, "frog"), (3, "frog")]


def test_merge_follows_both_of_its_renamed_classes(dataset):
    import_keyword_table(dataset, "frgo frgo taod taod")
    cd.merge_classes(dataset, ["taod"], into="frgo")
    import_keyword_table(dataset, "frog frog toad toad")
    assert get_class_names(dataset) == ["frog"]
