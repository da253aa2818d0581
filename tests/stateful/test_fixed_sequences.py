"""Leaks and losses that take several commands in a row."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import candidate_data as cd
from candidate_data import Dataset, InputError
from candidate_data.dataset import Verdict
from tests.samples import create_dataset, hash_seed_image, make_image, read_column, write_images


def export_source_ids(dataset):
    cd.export(dataset, "out")
    return set(pd.read_parquet("out/manifest.parquet")["source_id"])


@pytest.mark.parametrize("changed", ["first", "second"])
def test_both_copies_of_a_test_set_stay_watched(changed):
    dataset = create_dataset("d", ["cat"] * 3)
    for name in ("first", "second"):
        cd.dedup(dataset, test=write_images(Path(name), {"a.png": 100}), embed="none")
    write_images(Path(changed), {"b.png": 1})
    assert export_source_ids(dataset) == {"0", "2"}
    assert cd.dedup(dataset).up_to_date
    write_images(Path("first"), {"c.png": 2})
    assert export_source_ids(dataset) == {"0"}


@pytest.mark.parametrize("deleted", ["*/test/*.png", "*/test/a.png"])
@pytest.mark.parametrize("spec", ["test", ".#split=test", "test.csv"])
def test_the_stored_test_set_is_used_once_its_files_are_gone(spec, deleted):
    dataset = create_dataset("d", ["cat"] * 2)
    for parent in ("first", "second"):
        write_images(Path(parent, "test"), {"a.png": 0, "b.png": 100})
        Path(parent, "test.csv").write_text("path\ntest/a.png\ntest/b.png\n")
        cd.dedup(dataset, test=f"{parent}/{spec}", embed="none")
    for path in list(Path().glob(deleted)):
        path.unlink()
    create_dataset("d", ["cat"], first_seed=100)
    assert export_source_ids(dataset) == {"1"}


@pytest.mark.parametrize("added", ["new.png", "never-checked.png"])
def test_a_deleted_test_file_does_not_hide_an_added_one(added):
    dataset = create_dataset("d", ["cat"] * 2)
    write_images(Path(), {"a.png": 100, "new.png": 1})
    Path("test.csv").write_text("path\na.png\n")
    cd.dedup(dataset, test="test.csv", embed="none")
    Path("a.png").unlink()
    Path("test.csv").write_text(f"path\na.png\n{added}\n")
    with pytest.raises(InputError, match="could not be read whole"):
        export_source_ids(dataset)


def test_copied_project_watches_its_own_test_set():
    test = write_images(Path("p/test"), {"a.png": 100})
    cd.dedup(create_dataset("p/d", ["cat"] * 2), test=test, embed="none")
    shutil.copytree("p", "q")
    write_images(Path("q/test"), {"b.png": 1})
    assert export_source_ids(Dataset("q/d")) == {"0"}


def test_grown_test_set_replaces_the_check_that_came_with_an_export():
    sender = create_dataset("sender", ["cat"])
    cd.dedup(sender, test=write_images(Path("test"), {"a.png": 100}), embed="none")
    cd.export(sender, "sent", format="folder")
    receiver = create_dataset("receiver", ["cat"] * 2, first_seed=1)
    cd.import_(receiver, "sent")
    cd.dedup(receiver, test=write_images(Path("test"), {"b.png": 2}), embed="none")
    assert export_source_ids(receiver) == {"0", "1"}


def test_received_keyword_ban_keeps_own_rows_and_received_label_matches_own_class():
    create_dataset("sender", ["Cat"])
    sender = create_dataset("sender", ["Cat"], first_seed=1, keywords=("jaguar",))
    cd.remove(sender, keywords="jaguar")
    receiver = create_dataset("receiver", ["cat"], first_seed=2, keywords=("jaguar",))
    with receiver.open_writer() as writer:
        writer.declare_classes(receiver.snapshot().classes)
    cd.import_(receiver, sender)
    assert read_column(receiver, "usable") == {"0": True, "1": False, "2": True}
    assert set(read_column(receiver, "label").values()) == {"cat"}


def test_later_verdict_reaches_a_resized_copy():
    sender, receiver = create_dataset("sender", ["cat"]), Dataset("receiver")
    verdict_key = {"kind": "label", "subject": hash_seed_image(0), "other": "cat"}
    for verdict in ({"decision": "confirm"}, {"decision": "relabel", "value": "dog"}):
        sender.add_verdicts([Verdict(**verdict_key, **verdict)])
        cd.import_(receiver, sender, size=16)
    assert read_column(receiver, "label") == {"0": "dog"}


def test_reordered_manifest_cannot_mislabel_images():
    cd.export(create_dataset("d", ["cat", "dog"]), "out", format="hf")
    pq.write_table(pq.read_table("out/manifest.parquet").take([1, 0]), "out/manifest.parquet")
    with pytest.raises(InputError, match=r"manifest\.parquet does not match"):
        cd.import_(Dataset("sender"), "out")


def test_export_of_some_classes_imports_only_those():
    cd.import_(Dataset("d"), write_images(Path("in"), {"cat/a.png": 0, "dog/a.png": 1}))
    cd.export(Dataset("d"), "out", format="hf", classes="dog")
    cd.import_(Dataset("sender"), "out")
    assert list(cd.status(Dataset("sender")).classes) == ["dog"]


def test_minus_one_is_no_label_only_among_named_integers():
    write_images(Path(), {"a.png": 0, "b.png": 1})
    Path("t.csv").write_text("path,label\na.png,1\nb.png,-1\n")
    cd.import_(Dataset("plain"), "t.csv")
    assert read_column(Dataset("plain"), "label") == {"0": "1", "1": "-1"}
    cd.import_(Dataset("named"), "t.csv", classes="cifar10")
    assert read_column(Dataset("named"), "label") == {"0": "automobile", "1": None}


@pytest.mark.parametrize("options", [{"size": 16}, {"classes": "cifar10"}])
def test_source_is_not_read_again_in_another_way(options):
    np.savez("a.npz", images=[make_image(0)], labels=[3])
    cd.import_(Dataset("d"), "a.npz")
    with pytest.raises(InputError, match="was imported with"):
        cd.import_(Dataset("d"), "a.npz", **options)
    assert len(Dataset("d").to_pandas()) == 1


def test_class_list_is_kept_after_its_file_is_deleted():
    Path("classes.txt").write_text("emu\nkiwi\n")
    for seed in (0, 1):
        np.savez(f"{seed}.npz", images=[make_image(seed)], noisy=[seed])
    cd.import_(Dataset("d"), "0.npz", classes="classes.txt", label_column="noisy")
    Path("classes.txt").unlink()
    cd.import_(Dataset("d"), "1.npz", label_column="noisy")
    assert list(Dataset("d").to_pandas()["label"]) == ["emu", "kiwi"]


def test_dedup_needs_no_usable_labels():
    np.savez("test.npz", images=[make_image(0)], labels=np.array([{"box": 1}], object))
    assert cd.dedup(create_dataset("d", ["cat"] * 2), test="test.npz", embed="none").duplicates == 1


def test_text_with_a_lone_surrogate_is_imported():
    Path("t.jsonl").write_text('{"text": "so good \\ud83d", "label": "a"}')
    assert cd.import_(Dataset("d"), "t.jsonl").kept == 1


@pytest.mark.parametrize("receiver_has_crawled", [False, True])
def test_manifest_rebuilds_the_rows_that_have_urls_and_reports_the_rest(receiver_has_crawled, cli):
    sender, receiver = Dataset("sender"), Dataset("receiver")
    with cd.sandbox(photos=60, test_images=10) as sandbox:
        crawl_options = {"endpoint": sandbox.endpoint, "calls_per_hour": 3_600_000}
        cd.crawl(sender, **crawl_options)
        fields = {"url": sender.to_pandas()["url"][0], "source_sha256": "0" * 64}
        create_dataset("sender", ["cat"], **fields)
        create_dataset("sender", ["cat"], first_seed=1)
        create_dataset("sender", ["cat"], first_seed=2, url=sandbox.endpoint + "gone.jpg")
        cd.export(sender, "out")
        if receiver_has_crawled:
            Path("none.toml").write_text('[classes]\nemu = ["emu"]')
            cd.crawl(receiver, classes="none.toml", **crawl_options)
        assert "--allow-private" in cli("import", "out", "-d", "receiver", expect=1).stderr
        result = cd.import_(receiver, "out", allow_private=True)
    assert (result.kept, result.reasons) == (60, {"changed": 1, "gone": 1, "missing": 1})
    sent, rebuilt = (d.to_pandas().query("source == 'flickr'") for d in (sender, receiver))
    pd.testing.assert_frame_equal(sent, rebuilt, check_dtype=False)


def test_repeated_undo_of_a_merge_keeps_the_earlier_merges_into_that_class():
    dataset = create_dataset("d", ["cat", "dog", "fox"])
    cd.merge_classes(dataset, "fox", into="dog")
    cd.merge_classes(dataset, "dog", into="cat")
    for _ in range(2):
        cd.merge_classes(dataset, "dog", undo=True)
        assert read_column(dataset, "label") == {"0": "cat", "1": "dog", "2": "dog"}
    cd.merge_classes(dataset, "fox", undo=True)
    assert read_column(dataset, "label")["2"] == "fox"
