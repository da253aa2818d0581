import pytest

from candidate_data.dataset import Verdict, snapshot
from candidate_data.images import from_pixels
from tests.samples import (
    create_dataset,
    hash_seed_image,
    make_image,
    make_row,
    read_column,
    record_fake_check,
)


@pytest.fixture(autouse=True, params=["derived each time", "cached, as for large datasets"])
def caching(request, monkeypatch):
    if request.param.startswith("cached"):
        monkeypatch.setattr(snapshot, "MIN_CACHED_ROWS", 0)


def make_pair_verdict(row_seed, test_seed, decision):
    return Verdict(
        kind="pair",
        subject=hash_seed_image(row_seed),
        other=hash_seed_image(test_seed),
        decision=decision,
    )


def test_row_is_clear_only_when_all_its_flagged_pairs_are():
    dataset = create_dataset("d", ["cat"] * 3)
    record_fake_check(
        dataset, [100, 101], [(0, 100, 0.6), (0, 101, 0.7), (1, 100, 0.95), (2, 100, 0.1)]
    )
    assert read_column(dataset, "overlap") == {"0": "suspect", "1": "duplicate", "2": "clear"}
    assert read_column(dataset, "overlap_test_id")["0"] == "101"
    dataset.add_verdicts(
        [make_pair_verdict(0, 101, "different"), make_pair_verdict(1, 100, "unsure")]
    )
    assert read_column(dataset, "overlap") == {"0": "suspect", "1": "suspect", "2": "clear"}
    dataset.add_verdicts(
        [
            make_pair_verdict(0, 100, "different"),
            make_pair_verdict(1, 100, None),
            make_pair_verdict(2, 101, "duplicate"),
        ]
    )
    assert read_column(dataset, "overlap") == {"0": "clear", "1": "duplicate", "2": "duplicate"}
    assert read_column(dataset, "usable") == {"0": True, "1": False, "2": False}


def test_overlap_with_one_check_includes_a_verdict_on_an_unscored_pair():
    dataset = create_dataset("d", ["cat"] * 3)
    first = record_fake_check(dataset, [100], [(0, 100, 0.6)], name="first")
    second = record_fake_check(dataset, [101], [(1, 101, 0.95)], name="second")
    dataset.add_verdicts([make_pair_verdict(2, 100, "duplicate")])
    assert dataset.snapshot().derive_overlap(first).to_pylist() == ["suspect", "clear", "duplicate"]
    assert dataset.snapshot().derive_overlap(second).to_pylist() == ["clear", "duplicate", "clear"]


def test_identical_content_cannot_be_cleared():
    dataset = create_dataset("d", ["cat"])
    record_fake_check(dataset, [0])
    dataset.add_verdicts([make_pair_verdict(0, 0, "different")])
    assert read_column(dataset, "excluded_because") == {"0": "duplicate"}


def test_rows_added_after_a_check_are_not_usable():
    dataset = create_dataset("d", ["cat"])
    record_fake_check(dataset, [100])
    create_dataset("d", ["cat"], first_seed=1)
    assert read_column(dataset, "excluded_because") == {"0": None, "1": "unchecked"}


def test_images_deleted_from_a_test_set_still_exclude_rows():
    dataset = create_dataset("d", ["cat"] * 2)
    record_fake_check(dataset, [100], [(0, 100, 0.95)], source="/test")
    record_fake_check(dataset, [100, 101], [(0, 100, 0.95)], source="/test")
    assert len(dataset.snapshot().checks) == 1
    record_fake_check(dataset, [101], source="/test")
    assert [check.source for check in dataset.snapshot().checks] == [None, "/test"]
    assert read_column(dataset, "overlap") == {"0": "duplicate", "1": "clear"}


def test_label_verdicts_apply_by_content_hash():
    dataset = create_dataset("d", ["cat", "dog"])
    verdict = Verdict(
        kind="label", subject=hash_seed_image(0), other="cat", decision="relabel", value="dog"
    )
    dataset.add_verdicts([verdict])
    with dataset.open_writer() as writer:
        writer.add_row(make_row("renamed"), from_pixels(make_image(0)))
    assert set(read_column(dataset, "label").values()) == {"dog"}
    assert read_column(dataset, "original_label")["renamed"] == "cat"


def test_same_content_under_two_classes_conflicts_until_they_merge():
    dataset = create_dataset("d", ["cat", "cat"])
    with dataset.open_writer() as writer:
        writer.add_row(make_row("again", "kitten"), from_pixels(make_image(0)))
    assert read_column(dataset, "label_conflict") == {"0": True, "1": False, "again": True}
    dataset.add_verdicts([Verdict(kind="class", subject="kitten", decision="merge", value="cat")])
    assert not any(read_column(dataset, "label_conflict").values())
    assert [spec.name for spec in dataset.snapshot().classes] == ["cat"]


def test_row_is_excluded_only_when_all_its_keywords_are_dropped():
    create_dataset("d", ["cat"], keywords=("tomcat",))
    create_dataset("d", ["cat"], first_seed=1, keywords=("tomcat", "tabby"))
    dataset = create_dataset("d", ["jet"], first_seed=2, keywords=("tomcat",))
    dataset.add_verdicts([Verdict(kind="keyword", subject="tomcat", other="cat", decision="drop")])
    assert read_column(dataset, "excluded_because") == {
        "0": "keyword_dropped",
        "1": None,
        "2": None,
    }
