import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from skimage.metrics import structural_similarity

import candidate_data as api
from candidate_data.commands.review import queues
from candidate_data.dataset import Verdict
from candidate_data.duplicates import detector, images
from candidate_data.errors import InputError
from candidate_data.fake_flickr import Faults
from candidate_data.methods.similarity import matcher
from tests.commands.crawl.crawls import run_crawl, start_sandbox
from tests.commands.dedup.sources import import_sources, write_images, write_npz
from tests.photos import add_noise, draw_photo, draw_photos, shift_image
from tests.samples import create_dataset, make_row, read_column, refresh_checks


def get_flagged_names(dataset):
    overlaps = read_column(dataset, "overlap")
    return {Path(name).stem for name, status in overlaps.items() if status != "clear"}


def add_pair_verdicts(dataset, decision):
    pairs = dataset.overlaps().query("status != 'clear'")
    rows = zip(pairs["content_sha256"], pairs["test_sha256"], strict=True)
    verdicts = [Verdict(kind="pair", subject=a, other=b, decision=decision) for a, b in rows]
    dataset.add_verdicts(verdicts)


COPIES = {"same", "shifted", "cropped", "mirrored"}


@pytest.fixture
def checked_dataset(dataset):
    api.dedup(dataset, test="test", embed="none")
    return dataset


def test_duplicates_are_flagged_with_exact_l2_and_ssim(checked_dataset):
    assert get_flagged_names(checked_dataset) == COPIES
    assert len(checked_dataset.snapshot().usable) == 6
    pairs = checked_dataset.overlaps()
    assert pairs.iloc[0][["source_id", "test_id", "score"]].tolist() == [
        "cat/same.png",
        "t0.png",
        1,
    ]
    for pair in pairs.itertuples():
        image, test_image = (
            np.asarray(checked_dataset.image(pair.id)),
            draw_photo(int(pair.test_id[1])),
        )
        assert pair.l2 == pytest.approx(np.linalg.norm(image / 255 - test_image / 255), abs=1e-4)
        expected = structural_similarity(image, test_image, channel_axis=2)
        assert pair.ssim == pytest.approx(expected, abs=1e-4)


def test_the_default_uses_the_model_and_a_refresh_keeps_it(pretrained, dataset):
    assert api.dedup(dataset, test="test").checks[0].embed == "mobilenetv3-small"
    assert get_flagged_names(dataset) == COPIES
    api.dedup(dataset, test=write_images("other", {"o": draw_photo(99)}), embed="none")
    api.import_(dataset, write_images("more", {"cat/late": shift_image(draw_photo(4))}))
    refresh_checks(dataset)
    assert dataset.overlaps().set_index("source_id")["embedding"]["cat/late.png"] > 0.4


def test_a_model_that_cannot_be_loaded_stops_the_check(dataset, spawn, tmp_path):
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    process = spawn("dedup", "--test", "test", "-d", "data", env=offline)
    errors = process.communicate()[1]
    assert process.returncode == 1
    assert "--embed none" in errors and "Traceback" not in errors
    assert not dataset.snapshot().checks


def test_thousands_of_duplicates_of_one_test_image_are_all_flagged():
    near = [add_noise(shift_image(draw_photo(0), n % 3, n % 2), n) for n in range(2000)]
    dataset = import_sources(write_npz("train", [*near, draw_photo(9)]))
    result = api.dedup(dataset, test=write_npz("test", draw_photos(range(5))), embed="none")
    assert (result.rows, result.duplicates, result.suspects) == (2001, 2000, 0)


@pytest.mark.parametrize("exhaustive", [False, True])
def test_an_incremental_check_equals_a_single_check(exhaustive):
    pixels = [add_noise(shift_image(draw_photo(n % 120)), n, sigma=30) for n in range(240)]
    parts = [write_npz(f"part{n}", pixels[n::2]) for n in range(2)]
    options = {"test": write_npz("test", draw_photos(range(8))), "embed": "none"}
    single, incremental = (
        import_sources(*parts, path="single"),
        import_sources(parts[0], path="incremental"),
    )
    for target in (single, incremental):
        api.dedup(target, exhaustive=exhaustive, **options)
    api.import_(incremental, parts[1])
    assert api.dedup(incremental).checks[0].searched == 120
    actual, expected = (
        d.overlaps().set_index(["id", "test_id"]).sort_index() for d in (incremental, single)
    )
    assert len(actual) >= 16
    pd.testing.assert_frame_equal(actual, expected, atol=1e-3)


def test_exhaustive_stores_each_test_images_top_100(monkeypatch):
    monkeypatch.setattr(images, "_CHUNK_ROWS", 30)
    monkeypatch.setattr(matcher, "_MAX_BLOCK_SIZE", 2)
    train, test = draw_photos(range(10, 200)), draw_photos(range(3))
    dataset = import_sources(write_npz("train", train))
    api.dedup(dataset, test=write_npz("test", test), embed="none", exhaustive=True)
    pairs = dataset.overlaps()
    for number, image in enumerate(test):
        l2 = [np.linalg.norm(image / 255 - other / 255) for other in train]
        ssim = [-structural_similarity(image, other, channel_axis=2) for other in train]
        stored = pairs.loc[pairs["test_id"] == str(number), "source_id"].astype(int)
        assert set(stored) == {*np.argsort(l2)[:100], *np.argsort(ssim)[:100]}


@pytest.fixture
def wide_images():
    """A centre square shows a fifth of each, which the search cannot match."""
    return write_images("wide", {f"cat/{seed}": draw_photo(seed, 400, 80) for seed in range(3)})


@pytest.mark.parametrize("resized_side", ["dataset", "test"])
def test_an_identical_file_is_a_duplicate_at_any_size(wide_images, resized_side):
    api.import_(resized := api.Dataset("resized"), wide_images, size=32)
    original = import_sources(wide_images)
    dataset, test = (resized, original) if resized_side == "dataset" else (original, resized)
    api.dedup(dataset, test=test, embed="none")
    add_pair_verdicts(dataset, "different")
    result = api.dedup(dataset, check=True, allow_identical=True)
    assert (result.duplicates, result.checks[0].identical) == (3, 3)
    assert result.up_to_date and not result.incomplete
    assert read_column(dataset, "overlap_test_id") == {
        f"cat/{n}.png": f"cat/{n}.png" for n in range(3)
    }
    assert not len(queues.select_pairs(dataset.snapshot(), "flagged"))


def test_a_test_file_is_found_although_its_resized_content_was_covered(wide_images):
    Image.open("wide/cat/0.png").save("same-pixels.bmp")
    api.import_(dataset := api.Dataset("data"), "same-pixels.bmp", size=32)
    assert api.dedup(dataset, test=wide_images, embed="none").duplicates == 0
    api.import_(dataset, "wide/cat/0.png", size=32)
    assert list(refresh_checks(dataset).kept["overlap"]) == ["duplicate"] * 2


def test_a_repeated_check_and_new_thresholds_search_nothing(checked_dataset):
    assert api.dedup(checked_dataset, test="test").up_to_date
    strict = api.dedup(checked_dataset, test="test", suspect_at=0.6, duplicate_at=1)
    assert (strict.checks[0].searched, strict.duplicates, strict.suspects) == (0, 1, 3)
    assert refresh_checks(checked_dataset).checks[0].duplicate_at == 1


def test_duplicate_at_is_raised_and_reset_with_suspect_at(checked_dataset):
    for suspect_at, duplicate_at in ((0.95, 0.95), (None, 0.95), (0.5, 0.9)):
        api.dedup(checked_dataset, test="test", suspect_at=suspect_at)
        assert refresh_checks(checked_dataset).checks[0].duplicate_at == duplicate_at


def test_a_refresh_checks_rows_added_later(checked_dataset):
    api.import_(
        checked_dataset,
        write_images("more", {"cat/late": draw_photo(4), "cat/fine": draw_photo(40)}),
    )
    refresh_checks(checked_dataset)
    assert get_flagged_names(checked_dataset) == COPIES | {"late"}


def test_a_refresh_follows_changed_test_files_and_keeps_the_previous_check(checked_dataset):
    Path("test/t0.png").unlink()
    write_images("test", {"new": shift_image(draw_photo(10))})
    api.import_(checked_dataset, write_images("more", {"cat/late": shift_image(draw_photo(0))}))
    old, new = refresh_checks(checked_dataset).checks
    assert old.name.startswith("test@") and new.name == "test"
    assert get_flagged_names(checked_dataset) == COPIES | {"late", "p10"}
    assert api.dedup(checked_dataset, forget=old.name).forgotten == [old.name]
    assert get_flagged_names(checked_dataset) == COPIES - {"same"} | {"p10"}


def test_a_refresh_uses_the_stored_copy_when_the_test_files_are_missing(checked_dataset):
    shutil.rmtree("test")
    api.import_(checked_dataset, write_images("more", {"cat/late": shift_image(draw_photo(4))}))
    refresh_checks(checked_dataset)
    assert "late" in get_flagged_names(checked_dataset)


def test_a_refresh_adds_a_named_test_set_and_keeps_the_order(checked_dataset):
    refresh_checks(checked_dataset, test=write_images("other", {"o": draw_photo(11)}))
    assert get_flagged_names(checked_dataset) == COPIES | {"p11"}
    write_images("test", {"new": draw_photo(77)})
    assert [check.name for check in refresh_checks(checked_dataset).checks] == ["test", "other"]


def test_a_new_method_version_repeats_the_check_and_keeps_verdicts(checked_dataset, monkeypatch):
    add_pair_verdicts(checked_dataset, "different")
    monkeypatch.setattr(detector, "METHOD_VERSION", -1)
    assert refresh_checks(checked_dataset).checks[0].method["version"] == -1
    assert get_flagged_names(checked_dataset) == {"same"}


def test_a_refresh_without_changes_imports_no_heavy_module(checked_dataset):
    script = (
        "import sys, candidate_data; from candidate_data.settings import Pipeline;"
        "from candidate_data.test_sets import TestSetManager;"
        "TestSetManager(candidate_data.Dataset('data'), Pipeline()).refresh_checks('test');"
        "assert not {'faiss', 'torch', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_check_needs_no_faiss(dataset, monkeypatch):
    monkeypatch.setitem(sys.modules, "faiss", None)
    api.dedup(dataset, test="test", embed="none")
    assert get_flagged_names(dataset) == COPIES


def test_check_fails_until_every_overlap_is_resolved(checked_dataset, cli):
    check = ("dedup", "-d", "data", "--check")
    assert "4 with test" in cli(*check, expect=1).stderr
    cli(*check, "--test", write_images("other", {"o": draw_photo(99)}))
    add_pair_verdicts(checked_dataset, "unsure")
    cli(*check, "--allow-identical", expect=1)
    add_pair_verdicts(checked_dataset, "different")
    assert "--allow-identical" in cli(*check, expect=1).stderr
    cli(*check, "--allow-identical")
    assert cli(*check, "--json", expect=1).json["duplicates"] == 1


def test_two_sources_are_compared_without_a_dataset(dataset, cli):
    compare = ("dedup", "train", "--embed", "none", "--check")
    result = cli(*compare, "--test", "test", "--json", expect=1).json
    assert {Path(pair["source_id"]).stem for pair in result["pairs"]} == COPIES
    assert "cat/same.png" in cli(*compare, "--test", "test", expect=1).stdout
    cli(*compare, "--test", write_images("other", {"o": draw_photo(99)}))
    assert not Path("manifests").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--test"),
        ({"check": True, "within": True}, "--test"),
        ({"test": "nowhere"}, "does not exist"),
        ({"test": "data"}, "--within"),
        ({"test": "test", "embed": "dino"}, "Unknown embedding model"),
        ({"test": "test", "suspect_at": 0.1}, "not stored"),
        ({"test": "test", "duplicate_at": 0.4}, "below --suspect-at"),
        ({"forget": "test"}, "No checked test set"),
    ],
)
def test_bad_options_record_nothing(dataset, options, message):
    with pytest.raises(InputError, match=message):
        api.dedup(dataset, **options)
    assert not dataset.snapshot().checks and not dataset.load_settings("dedup")


def test_an_unreadable_test_image_records_no_check(dataset):
    Path("test/broken.png").write_bytes(b"not an image")
    with pytest.raises(InputError, match=r"broken\.png"):
        api.dedup(dataset, test="test", embed="none")
    assert not dataset.snapshot().checks


def test_an_unreadable_candidate_is_reported_and_the_run_continues(dataset, cli):
    Path("train/cat/broken.png").write_bytes(b"not an image")
    result = cli("dedup", "train", "--test", "test", "--embed", "none", "--json")
    assert "broken.png" in result.stderr
    assert (result.json["rejected"], result.json["duplicates"]) == (1, 4)


def test_an_unreadable_candidate_fails_the_check_until_it_is_removed(cli):
    write_images(".", {"train/cat/a": draw_photo(0), "test/b": draw_photo(1)})
    Path("train/cat/broken.png").write_bytes(b"not an image")
    check = ("--test", "test", "--embed", "none", "--check")
    expected = "1 rows could not be compared: cat/broken.png (unreadable)"
    assert expected in cli("dedup", "train", *check, expect=1).stderr
    dataset = import_sources("train")
    assert expected in cli("dedup", "-d", "data", *check, expect=1).stderr
    api.remove(dataset, ids=read_column(dataset, "id")["cat/broken.png"])
    cli("dedup", "-d", "data", *check)


@pytest.mark.parametrize(
    ("state", "reason", "fails"), [("rejected", "gone", False), ("pending", "timeout", True)]
)
def test_a_download_fails_the_check_only_while_it_is_pending(state, reason, fails):
    dataset = create_dataset("data", ["cat"])
    with dataset.open_writer() as writer:
        writer.add_row(make_row(1, state=state, reason=reason, url="https://example.org/1.jpg"))
    result = api.dedup(
        dataset, test=write_images("test", {"a": draw_photo(1)}), embed="none", check=True
    )
    assert bool(result.incomplete) == fails


@pytest.mark.parametrize("source", ["urls.csv", "manifest"])
def test_rejected_download_fails_the_check_of_a_source(source):
    Path("candidate-data.toml").write_text("[import]\nallow_private = true\n")
    options = {"embed": "none", "check": True}
    other = write_images("other", {"a": draw_photo(1)})
    with start_sandbox(6) as sandbox:
        run_crawl(sandbox, "crawled")
        api.export(api.Dataset("crawled"), "manifest")
        api.Dataset("crawled").to_pandas()[["url", "label"]].to_csv("urls.csv", index=False)
        sandbox.state.faults = Faults(gone=0.5)
        assert "not be compared" in api.dedup(train=source, test=other, **options).incomplete
        with pytest.raises(api.InputError, match="could not be read whole"):
            api.dedup(train=other, test=source, **options)
        assert api.import_(dataset := api.Dataset("data"), source).reasons["gone"]
    assert not api.dedup(dataset, test=other, **options).incomplete


def test_pairs_of_identical_images_name_every_row_in_linear_space():
    train, test = write_npz("train", [draw_photo(0)] * 30), write_npz("test", [draw_photo(0)] * 20)
    pairs = pd.DataFrame(api.dedup(train=train, test=test, embed="none").pairs)
    assert list(pairs.columns) == ["source_id", "test_id", "status", "score", "l2", "ssim"]
    assert (len(pairs), pairs["source_id"].nunique(), pairs["test_id"].nunique()) == (49, 30, 20)


def test_known_cifar10_duplicates_are_flagged(real_data):
    cifair = pd.read_csv(real_data / "cifair10_pairs.csv")
    for split, others in (("train", 2000), ("test", 1000)):
        table = pd.read_parquet(real_data / f"cifar10_{split}.parquet")
        table[table["index"].isin(cifair[f"{split}_index"]) | (table["index"] < others)].to_parquet(
            f"{split}.parquet"
        )
    dataset = import_sources("train.parquet")
    api.dedup(dataset, test="test.parquet", embed="none")
    rows = dataset.to_pandas()
    is_listed = rows["source_id"].astype(int).isin(cifair["train_index"])
    assert (~rows["usable"][is_listed]).mean() >= 0.94
    assert (~rows["usable"][~is_listed]).mean() <= 0.04


@pytest.mark.parametrize("stage", ["test set copied", "searching", "test set checked"])
def test_a_killed_check_is_not_recorded_and_a_rerun_finishes_it(spawn, stage):
    train = write_npz(
        "train", [add_noise(shift_image(draw_photo(n % 40)), n, sigma=20) for n in range(400)]
    )
    test = write_npz("test", draw_photos(range(5)))
    killed, uninterrupted = import_sources(train), import_sources(train, path="uninterrupted")
    has_reached_stage = {
        "test set copied": lambda: any(killed.tests_dir.glob("*")),
        "searching": lambda: any(killed.cache_dir.rglob("*.npy")),
        "test set checked": lambda: killed.snapshot().checks,
    }[stage]
    process = spawn("dedup", "--test", test, "--within", "--embed", "none", "-d", "data")
    while not has_reached_stage() and process.poll() is None:
        time.sleep(0.002)
    process.kill()
    process.wait()
    after_kill = killed.to_pandas()["overlap"]
    for target in (killed, uninterrupted):
        api.dedup(target, test=test, within=True, embed="none")
    assert after_kill.isna().all() or after_kill.equals(uninterrupted.to_pandas()["overlap"])
    pd.testing.assert_frame_equal(killed.to_pandas(), uninterrupted.to_pandas())
