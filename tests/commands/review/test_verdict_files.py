import csv
from pathlib import Path
from random import Random

import pytest

import candidate_data as api
from candidate_data.commands.review.verdict_files import import_verdict_file
from candidate_data.dataset import Verdict
from tests.commands.review import datasets
from tests.commands.review.datasets import SPECIAL_NAMES, read_column


def read_csv(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_csv(path, lines, delimiter=",", title=""):
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        file.write(title)
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerows([[name.title() for name in lines[0]], [], *map(dict.values, lines)])


def get_outcomes(dataset):
    return {v.key: (v.decision, v.value) for v in dataset.snapshot().verdicts}


@pytest.fixture
def dataset(tmp_path):
    return datasets.create_image_dataset(tmp_path / "images")


@pytest.fixture
def lines(dataset):
    """Three unreviewed pairs, then six suspect labels."""
    api.review(dataset, export_verdicts="open.csv", unreviewed=True)
    return read_csv("open.csv")


def test_special_text_is_escaped_and_round_trips(tmp_path, cli):
    source, destination = (
        datasets.create_text_dataset(tmp_path / "source"),
        datasets.create_text_dataset(tmp_path / "destination"),
    )
    hashes = read_column(source, "content_sha256")
    for row, name in enumerate(SPECIAL_NAMES):
        source.add_verdicts(
            [
                Verdict(kind="keyword", subject=name, other=name, decision="drop"),
                Verdict(
                    kind="label",
                    subject=hashes[row],
                    other=name,
                    decision="relabel",
                    value=SPECIAL_NAMES[row - 1],
                ),
            ]
        )
    cli("review", "-d", source.path, "--export-verdicts", "out.csv")
    cells = {cell for line in read_csv("out.csv") for cell in line.values()}
    assert cells & set(SPECIAL_NAMES) == {"NA"}
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)
    result = cli("review", "-d", destination.path, "--import-verdicts", "out.csv", "--json").json
    assert result["imported"]["loaded"] == 18 and get_outcomes(destination) == get_outcomes(source)


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_edited_file_import_is_idempotent(dataset, lines, delimiter):
    lines[1]["decision"], lines[3]["value"] = " Different", "DOG "
    write_csv("done.csv", lines, delimiter, title="Monday's review\n")
    assert api.review(dataset, import_verdicts="done.csv").imported.blank == 7
    assert (
        read_column(dataset, "overlap")[2] == "clear" and read_column(dataset, "label")[5] == "dog"
    )
    second_import = api.review(dataset, import_verdicts="done.csv").imported
    assert (second_import.loaded, second_import.unchanged) == (0, 2)


@pytest.mark.parametrize(
    ("row", "change", "message"),
    [
        (2, {"decision": "yes"}, "row 3 .* one of duplicate, different, unsure"),
        (2, {"decision": "different", "subject": "1.2E+63"}, "not a content hash"),
        (3, {"decision": "relabel"}, "needs the new class"),
        (3, {"decision": "confirm", "value": "dog"}, "empty one of the cells"),
        (3, {"value": "dgo"}, "no class 'dgo'"),
        (3, {"decision": "reject", "at": "4/1/27"}, "leave it as exported"),
    ],
)
def test_one_invalid_row_aborts_the_import(dataset, lines, row, change, message):
    lines[0]["decision"] = "duplicate"
    lines[row] |= change
    write_csv("bad.csv", lines)
    with pytest.raises(api.InputError, match=message):
        api.review(dataset, import_verdicts="bad.csv")
    assert not get_outcomes(dataset)


def test_unmatched_verdicts_are_counted(dataset, lines, cli):
    keyword = {"kind": "keyword", "other": "ship", "decision": "drop"}
    changes = [keyword | {"subject": "liner"}, keyword | {"subject": "lnier"}]
    changes += [{"decision": "reject"}, {"decision": "reject", "other": "another class"}]
    write_csv("typos.csv", [lines[3] | change for change in changes])
    result = cli("review", "-d", dataset.path, "--import-verdicts", "typos.csv")
    assert "2 name nothing in this dataset" in result.stdout


def test_keywords_and_classes_are_normalized_to_existing_names(dataset, lines):
    typed = {"kind": "Keyword", "subject": "Liner ", "other": "SHIP", "decision": "drop"}
    write_csv("typed.csv", [lines[3] | typed])
    api.review(dataset, import_verdicts="typed.csv")
    assert get_outcomes(dataset) == {("keyword", "liner", "ship"): ("drop", None)}


def test_conflicting_verdicts_on_one_pair_are_rejected(dataset, lines):
    write_csv("both.csv", [lines[0] | {"decision": word} for word in ("duplicate", "different")])
    with pytest.raises(api.InputError, match="another verdict with the same key"):
        api.review(dataset, import_verdicts="both.csv")


def test_outdated_file_is_superseded_but_an_edited_one_is_applied(dataset, lines):
    pair = {"kind": "pair", "subject": lines[1]["subject"], "other": lines[1]["other"]}
    dataset.add_verdicts([Verdict(**pair, decision="different")])
    api.review(dataset, export_verdicts="old.csv")
    dataset.add_verdicts([Verdict(**pair, decision="duplicate")])
    assert api.review(dataset, import_verdicts="old.csv").imported.superseded == 1
    assert read_column(dataset, "overlap")[2] == "duplicate"

    api.review(dataset, export_verdicts="new.csv")
    write_csv("new.csv", [read_csv("new.csv")[0] | {"decision": "undo"}])
    api.review(dataset, import_verdicts="new.csv")
    assert read_column(dataset, "overlap")[2] == "suspect"


def load_decision(dataset, line, decision):
    """Load `line` with this decision, and return the decision that is then active."""
    write_csv("edited.csv", [line | {"decision": decision}])
    import_verdict_file(dataset, Path("edited.csv"))
    return get_outcomes(dataset)[line["kind"], line["subject"], line["other"]][0]


def export_first_line(dataset, name):
    api.review(dataset, export_verdicts=name)
    return read_csv(name)[0]


@pytest.mark.parametrize("at", ["", "unreviewed", "2020-01-01T00:00:00Z", "2999-01-01T00:00:00Z"])
def test_reloading_a_file_keeps_the_correction_made_in_a_copy_of_it(dataset, lines, at):
    line = lines[1] | {"at": at}
    assert load_decision(dataset, line, "different") == "different"
    assert load_decision(dataset, line, "duplicate") == "duplicate"
    assert load_decision(dataset, line, "different") == "duplicate"
    assert load_decision(dataset, line, "unsure") == "unsure"
    assert load_decision(dataset, line, "duplicate") == "unsure"
    assert load_decision(dataset, export_first_line(dataset, "new.csv"), "different") == "different"


def test_an_unreviewed_row_does_not_replace_a_verdict_given_after_its_export(dataset, lines):
    key = {name: lines[1][name] for name in ("kind", "subject", "other")}
    dataset.add_verdicts([Verdict(**key, decision="duplicate")])
    assert load_decision(dataset, lines[1], "different") == "duplicate"


def test_undone_item_accepts_a_new_verdict(dataset, lines):
    load_decision(dataset, lines[1], "different")
    assert load_decision(dataset, lines[1], "undo") is None
    api.review(dataset, export_verdicts="second.csv", unreviewed=True)
    assert load_decision(dataset, read_csv("second.csv")[1], "different") == "different"


def test_correction_takes_precedence_in_another_dataset_in_any_order(dataset, lines, tmp_path):
    load_decision(dataset, lines[1], "different")
    original = export_first_line(dataset, "original.csv")
    load_decision(dataset, original, "duplicate")
    corrected = export_first_line(dataset, "corrected.csv")
    for index, first_line in enumerate([original, corrected]):
        other = datasets.create_image_dataset(tmp_path / f"other-{index}")
        load_decision(other, first_line, "duplicate")
        assert load_decision(other, original, "different") == "duplicate"


def test_an_export_never_replaces_another_file(dataset):
    Path("mine.csv").write_text("a morning's work")
    with pytest.raises(api.InputError, match="Name another file"):
        api.review(dataset, export_verdicts="mine.csv")
    assert Path("mine.csv").read_text() == "a morning's work"


def test_import_truncated_at_any_byte_is_completed_by_a_retry(dataset, lines):
    write_csv("done.csv", [line | {"decision": "different"} for line in lines[:3]])
    api.review(dataset, import_verdicts="done.csv")
    log, expected = dataset.path / "verdicts.jsonl", get_outcomes(dataset)
    complete_log = log.read_bytes()
    for length in Random(0).sample(range(len(complete_log)), 8):
        log.write_bytes(complete_log[:length])
        api.review(dataset, import_verdicts="done.csv")
        assert get_outcomes(dataset) == expected


def test_corrupt_file_loads_or_raises_input_error(dataset, lines):
    filled = {"decision": "relabel", "value": "dog", "at": "2026-01-02T03:04:05Z"}
    write_csv("good.csv", [lines[0] | {"decision": "unsure"}, lines[3] | filled])
    good, random, rejected_count = Path("good.csv").read_bytes(), Random(0), 0
    for _ in range(150):
        start = random.randrange(len(good))
        inserted = random.choice([b"", b",", b'"', b"\n", b"\0", b"\xff", b"'", b"9999", b"NaT"])
        Path("bad.csv").write_bytes(good[:start] + inserted + good[start + random.randrange(24) :])
        before = get_outcomes(dataset)
        try:
            import_verdict_file(dataset, Path("bad.csv"))
        except api.InputError:
            rejected_count += 1
            assert get_outcomes(dataset) == before
    assert 50 < rejected_count < 150
