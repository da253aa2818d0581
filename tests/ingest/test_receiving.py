"""An imported export changes the rows that it brings, and none of the importer's own."""

from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import candidate_data as cd
from candidate_data import Dataset
from candidate_data.commands.review.session import QueueQuery, Session, Window
from candidate_data.dataset import Verdict, export_metadata
from tests.samples import hash_seed_image, make_image, read_column, write_images


def import_rows(dataset, name, rows):
    """`rows` maps each source id to its image seed, label and keyword."""
    write_images(Path(), {f"{seed}.png": seed for seed, _, _ in rows.values()})
    lines = [f"{id},{seed}.png,{label},{word}\n" for id, (seed, label, word) in rows.items()]
    Path(f"{name}.csv").write_text("id,path,label,keyword\n" + "".join(lines))
    cd.import_(dataset, f"{name}.csv")
    return dataset


def export_rows(dataset, name="export"):
    return cd.export(dataset, name, format="folder").out


def remove_row(dataset, source_id):
    cd.remove(dataset, ids=read_column(dataset, "id")[source_id])


@pytest.fixture
def sender():
    rows = {"pug": (0, "dog", "pug"), "howl": (1, "wolf", "howl"), "husky": (2, "dog", "husky")}
    return import_rows(Dataset("sender"), "sent", rows)


@pytest.fixture
def importer():
    return Dataset("importer")


@pytest.mark.parametrize("own_rows_first", [True, False])
def test_merges_and_keyword_drops_apply_to_the_senders_rows_only(sender, importer, own_rows_first):
    cd.merge_classes(sender, ["dog", "wolf"])
    cd.drop_keyword(sender, "husky")
    steps = [
        lambda: import_rows(importer, "own", {"a": (3, "wolf", "x"), "b": (4, "dog", "husky")}),
        lambda: cd.import_(importer, sender),
    ]
    for step in steps if own_rows_first else reversed(steps):
        step()
    labels = {"a": "wolf", "b": "dog", "pug": "dog", "howl": "dog", "husky": "dog"}
    assert read_column(importer, "label") == labels
    assert read_column(importer, "usable") == dict.fromkeys(labels, True) | {"husky": False}

    cd.import_(third := Dataset("third"), export_rows(importer))
    assert read_column(third, "label") == {
        id: label for id, label in labels.items() if id != "husky"
    }


def test_a_class_that_the_sender_merged_is_not_left_empty(sender, importer):
    cd.merge_classes(sender, ["dog", "wolf"])
    cd.import_(importer, export_rows(sender))
    assert list(cd.status(importer).classes) == ["dog"]
    pd.testing.assert_frame_equal(importer.to_pandas(), sender.to_pandas())


def test_a_returned_export_does_not_change_the_original_rows(sender, importer):
    cd.import_(importer, export_rows(sender))
    cd.merge_classes(importer, ["dog", "wolf"])
    cd.import_(sender, export_rows(importer, "returned"))
    assert read_column(sender, "label")["howl"] == "wolf"


def test_a_later_export_updates_received_rows_and_an_earlier_one_does_not(sender, importer):
    cd.import_(importer, export_rows(sender, "earlier"))
    cd.merge_classes(sender, ["dog", "wolf"])
    for name in (export_rows(sender, "later"), "earlier"):
        cd.import_(importer, name)
        assert read_column(importer, "label")["howl"] == "dog"


def test_the_importer_can_undo_received_verdicts_permanently(sender, importer):
    cd.merge_classes(sender, ["dog", "wolf"])
    cd.drop_keyword(sender, "husky")
    cd.import_(importer, sender)
    cd.merge_classes(importer, ["wolf"], undo=True)
    cd.drop_keyword(importer, "husky", undo=True)
    cd.merge_classes(importer, ["wolf"], into="wild")
    cd.import_(importer, sender)
    assert read_column(importer, "label")["howl"] == "wild"
    assert all(read_column(importer, "usable").values())


@pytest.mark.parametrize("class_name", [None, "dog"])
def test_review_shows_a_received_keyword_drop_and_can_withdraw_it(sender, importer, class_name):
    cd.drop_keyword(sender, "husky", class_name=class_name)
    cd.import_(importer, sender)
    assert cd.review(importer, export_verdicts="verdicts.csv").verdicts == {"drop": 1}
    session = Session(importer, sample_size=1)
    items = session.read_window(QueueQuery(name="keywords"), Window())["items"]
    (dropped,) = [item for item in items if item["decision"] == "drop"]
    session.record_verdicts([Verdict(**dropped["key"], decision="keep")])
    assert read_column(importer, "usable")["husky"]


def test_a_received_merge_renames_the_senders_relabels_but_not_the_importers(sender, importer):
    def relabel_as_wolf(dataset, seed):
        key = {"kind": "label", "subject": hash_seed_image(seed), "other": "dog"}
        dataset.add_verdicts([Verdict(**key, decision="relabel", value="wolf")])

    relabel_as_wolf(sender, 0)
    cd.merge_classes(sender, ["dog", "wolf"])
    cd.import_(importer, export_rows(sender))
    relabel_as_wolf(importer, 2)
    assert read_column(importer, "label") == {"pug": "dog", "howl": "dog", "husky": "wolf"}


def test_a_higher_threshold_is_not_inherited(sender, importer):
    test = write_images(Path("test"), {"a.png": 100})
    cd.dedup(sender, test=test, embed="none", suspect_at=1.0)
    Image.fromarray(make_image(100)[1:, 1:]).resize((32, 32)).save("copy.png")
    cd.import_(importer, "copy.png")
    cd.import_(importer, export_rows(sender))
    cd.dedup(importer, test=test, embed="none")
    assert read_column(importer, "overlap")["copy.png"] == "duplicate"


@pytest.mark.parametrize("is_export", [False, True])
def test_a_weaker_method_is_kept_until_the_importer_has_own_rows(
    pretrained, sender, importer, is_export
):
    test = write_images(Path("test"), {"a.png": 100})
    cd.dedup(sender, test=test, embed="none")
    cd.import_(importer, export_rows(sender) if is_export else sender)
    assert cd.dedup(importer).up_to_date
    import_rows(importer, "own", {"a": (3, "dog", "x")})
    (check,) = cd.dedup(importer, test=test if is_export else None).checks
    assert (check.embed, check.searched) == ("mobilenetv3-small", 4)


@pytest.mark.parametrize("command", [("import", "export"), ("run", "steps.toml")])
def test_own_rows_are_removed_only_with_yes(sender, importer, cli, command):
    import_rows(importer, "own", {"a": (0, "dog", "x")})
    remove_row(sender, "pug")
    export_rows(sender)
    Path("steps.toml").write_text('[import]\nsource = "export"\n')
    assert "--yes" in cli(*command, "-d", importer.path).stderr
    assert read_column(importer, "usable") == {"a": True, "howl": True, "husky": True}
    remove_row(importer, "husky")
    assert read_column(importer, "usable")["a"]
    assert "Removed 1 rows" in cli(*command, "-d", importer.path, "--yes").stdout
    assert read_column(importer, "reason")["a"] == "removed"


def test_a_take_down_reaches_received_rows_but_not_an_own_copy(sender, importer):
    import_rows(importer, "own", {"a": (0, "dog", "x")})
    cd.import_(importer, export_rows(sender))
    remove_row(sender, "pug")
    result = cd.import_(importer, export_rows(sender), confirm_removal=lambda question: False)
    assert (result.removed, result.removals_unconfirmed) == (1, 1)
    assert read_column(importer, "usable") == {"a": True, "pug": False, "howl": True, "husky": True}


def test_a_removed_keyword_is_not_banned_for_the_importer(sender, importer):
    cd.remove(sender, keywords="husky")
    cd.import_(importer, export_rows(sender))
    import_rows(importer, "own", {"a": (3, "dog", "husky"), "copy": (2, "dog", "x")})
    assert (read_column(importer, "reason")["a"], read_column(importer, "reason")["copy"]) == (
        None,
        "removed",
    )


def test_export_checked_against_an_earlier_version_of_a_test_set_needs_no_copy_of_it(
    sender, importer
):
    test = write_images(Path("test"), {"a.png": 100})
    cd.dedup(sender, test=test, embed="none")
    export_rows(sender)
    import_rows(importer, "own", {"a": (3, "dog", "x")})
    cd.dedup(importer, test=write_images(test, {"b.png": 0}), embed="none")
    for _ in range(2):  # The second import adds the sender's check again, but no rows.
        cd.import_(importer, "export")
        assert cd.export(importer, "out").checked_against == ["test"]
    assert read_column(importer, "usable") == {"a": True, "pug": False, "howl": True, "husky": True}


@pytest.mark.parametrize("test_seed", [0, 101])
def test_later_export_with_a_larger_test_set_needs_no_copy_of_it(
    sender, importer, test_seed, monkeypatch
):
    cd.dedup(sender, test=write_images(Path("test"), {"a.png": 100}), embed="none")
    cd.import_(importer, export_rows(sender, "v1"))
    write_images(Path("test"), {"b.png": test_seed})
    Path("sent.csv").write_text("id,path,label\nhowl,1.png,wolf\nhusky,2.png,dog\nnew,3.png,dog\n")
    write_images(Path(), {"3.png": 3})
    cd.import_(sender, "sent.csv", sync=True)
    with monkeypatch.context() as patch:  # As in release 0.3.0, v2 states no reason for `pug`.
        patch.setattr(export_metadata, "_select_omitted_rows", lambda *_: [])
        patch.setattr(export_metadata, "EXPORTED_ATTACHMENTS", ())
        export_rows(sender, "v2")
    cd.import_(importer, "v2")
    if test_seed != 0:  # The row that v2 no longer lists was never compared with `b.png`.
        with pytest.raises(cd.CandidateDataError, match="import the latest with --sync"):
            cd.export(importer, "out")
        cd.import_(importer, "v2", sync=True)
    result = cd.export(importer, "out")
    assert (result.rows, len(set(result.checked_against))) == (3, 2)
    assert not read_column(importer, "usable")["pug"]
    assert not any(check["unchecked_rows"] for check in cd.status(importer).checks)


def add_label_verdict(dataset, source_id, decision):
    subject, other = (
        read_column(dataset, n)[source_id] for n in ("content_sha256", "original_label")
    )
    dataset.add_verdicts([Verdict(kind="label", subject=subject, other=other, decision=decision)])


def withdraw_row(sender, change):
    """Make `pug` unusable by `change`."""
    if change == "drop":
        cd.drop_keyword(sender, "pug")
    elif change != "reject":
        rows = {
            "relabel": "0.png,wolf,train",
            "split": "0.png,dog,test",
            "replace": "9.png,dog,train",
        }
        write_images(Path(), {"9.png": 9})
        Path("sent.csv").write_text(
            "id,path,label,split\nhowl,1.png,wolf,train\nhusky,2.png,dog,train\n"
            f"pug,{rows[change]}\n"
        )
        cd.import_(sender, "sent.csv")
    if change in ("reject", "relabel"):
        add_label_verdict(sender, "pug", "reject")


@pytest.mark.parametrize("size", [None, 16])
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("reject", "label_rejected"),
        ("relabel", "label_rejected"),
        ("drop", "keyword_dropped"),
        ("split", "unlisted"),
        ("replace", "replaced"),
    ],
)
def test_a_row_that_a_later_export_omits_for_a_reason_is_left_out(
    sender, importer, change, expected, size
):
    import_rows(importer, "own", {"a": (0, "dog", "pug")})
    row_id = read_column(sender, "id")["pug"]
    cd.import_(importer, export_rows(sender, "v1"), size=size)
    withdraw_row(sender, change)
    assert not cd.import_(importer, export_rows(sender, "v2"), size=size).unlisted
    assert cd.import_(importer, "v2", size=size).up_to_date
    reasons = importer.to_pandas().set_index("id")["excluded_because"].dropna().to_dict()
    if change == "reject":  # It follows content and label.
        del reasons[read_column(importer, "id")["a"]]
    assert reasons == {row_id: expected}


@pytest.mark.parametrize("change", ["reject", "drop"])
def test_a_later_own_verdict_outranks_an_omission_until_sync(sender, importer, change):
    cd.import_(importer, export_rows(sender), size=16)
    withdraw_row(sender, change)
    add_label_verdict(importer, "pug", "confirm")
    cd.import_(importer, export_rows(sender), size=16)
    assert read_column(importer, "usable")["pug"]
    for sync in (True, False):
        cd.import_(importer, "export", size=16, sync=sync)
        assert read_column(importer, "reason")["pug"] == "unlisted"


def test_an_omitted_row_returns_with_the_export_that_lists_it_again(sender, importer):
    cd.import_(importer, export_rows(sender), size=16)
    withdraw_row(sender, "relabel")
    cd.import_(importer, export_rows(sender), size=16)
    add_label_verdict(sender, "pug", None)
    cd.import_(importer, export_rows(sender), size=16)
    assert (read_column(importer, "label")["pug"], read_column(importer, "usable")["pug"]) == (
        "wolf",
        True,
    )


def test_an_omission_does_not_change_an_own_row_with_the_same_id(sender, importer):
    cd.import_(importer, "sent.csv")
    withdraw_row(sender, "split")
    cd.import_(importer, export_rows(sender))
    assert all(read_column(importer, "usable").values())


ORIGINAL_LABELS = {"pug": "dog", "howl": "wolf", "husky": "dog"}


def update_source(sender, pug="dog,train", howl="wolf,train", husky="dog,train"):
    lines = f"pug,0.png,{pug}\nhowl,1.png,{howl}\nhusky,2.png,{husky}\n"
    Path("sent.csv").write_text("id,path,label,split\n" + lines)
    cd.import_(sender, "sent.csv")


def get_usable_labels(dataset):
    return dataset.to_pandas().query("usable").set_index("source_id")["label"].to_dict()


@pytest.mark.parametrize("has_first_export", [True, False])
@pytest.mark.parametrize("older_source", ["v1", "forwarded", "partner"])
def test_an_older_export_does_not_revert_a_source_update(
    sender, importer, older_source, has_first_export
):
    partner = Dataset("partner")
    cd.import_(partner, export_rows(sender, "v1"))
    export_rows(partner, "forwarded")
    if has_first_export:
        cd.import_(importer, "v1")
    update_source(sender, pug="dog,test", howl="fox,train")
    for source in (
        export_rows(sender, "v2"),
        partner if older_source == "partner" else older_source,
    ):
        cd.import_(importer, source)
        assert get_usable_labels(importer) == {"howl": "fox", "husky": "dog"}
        assert sorted(cd.status(importer).classes) == ["dog", "fox"]

    cd.import_(partner, "v2")
    update_source(sender)
    for source in (export_rows(sender, "v3"), "v2", partner):
        cd.import_(importer, source)
        assert get_usable_labels(importer) == ORIGINAL_LABELS


def test_a_source_update_reaches_a_row_through_a_partner_that_never_had_it(sender, importer):
    cd.import_(importer, export_rows(sender, "v1"))
    update_source(sender, pug="dog,test")
    cd.import_(partner := Dataset("partner"), export_rows(sender, "v2"))
    cd.import_(importer, export_rows(partner))
    assert read_column(importer, "reason")["pug"] == "unlisted"


def test_a_label_correction_reaches_a_row_that_it_moves_outside_the_class_filter(sender, importer):
    for label in ("dog", "fox", "dog"):
        update_source(sender, pug=f"{label},train")
        cd.export(sender, "export", format="folder", classes=["dog", "wolf"])
        cd.import_(importer, "export")
        assert get_usable_labels(importer) == ORIGINAL_LABELS | {"pug": label}
        assert cd.import_(importer, "export").up_to_date


def test_verify_does_not_ask_to_restore_a_file_that_was_added_to_an_export(sender):
    write_images(export_rows(sender), {"dog/added.png": 9})
    assert (
        cd.verify(sender, "export").incomplete
        == f"Move out of the export: {Path('export/dog/added.png')}"
    )
