import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import candidate_data as api
from candidate_data.methods.similarity import copy_index, neighbours
from tests.commands.dedup.sources import import_sources, write_images, write_npz
from tests.photos import add_noise, crop_image, draw_photo, draw_photos, shift_image
from tests.samples import read_column


def test_names_that_differ_in_the_case_of_the_extension_are_two_rows():
    result = api.dedup(
        None,
        write_images("a", {"a.JPG": draw_photo(0), "b.jpg": draw_photo(0)}),
        within=True,
        embed="none",
    )
    assert (result.rows, result.groups) == (2, [["a.JPG", "b.jpg"]])


def test_a_file_listed_a_thousand_times_is_one_row():
    write_images(".", {"a": draw_photo(0)})
    Path("list.csv").write_text("path,label\n" + "a.png,cat\n" * 1000)
    dataset = api.Dataset("data")
    assert api.import_(dataset, "list.csv").repeats == 999
    result = api.dedup(dataset, within=True, embed="none")
    assert (result.rows, result.within.groups) == (1, 0)


@pytest.mark.parametrize(("same", "others"), [(2, 0), (15, 5)])
def test_a_groups_size_is_its_number_of_images(same, others):
    dataset = import_sources(
        write_npz("train", draw_photos([0] * same + list(range(1, others + 1))))
    )
    within = api.dedup(dataset, within=True, embed="none").within
    assert (within.groups, within.rows, within.largest) == (1, same, same)
    assert dataset.to_pandas()["group"].value_counts().tolist() == [same] + [1] * others


def test_thousands_of_equal_and_nearly_equal_images_need_no_quadratic_memory():
    near = [add_noise(shift_image(draw_photo(1), n % 3, n % 2), n) for n in range(1000)]
    dataset = import_sources(
        write_npz("train", [draw_photo(0)] * 2000 + near + [*draw_photos(range(2, 200))])
    )
    tracemalloc.start()
    api.dedup(dataset, within=True, embed="none")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert dataset.to_pandas()["group"].value_counts().tolist()[:3] == [2000, 1000, 1]
    assert peak < 300e6


def test_solid_colours_and_blank_skies_are_not_duplicates():
    def make_uniform(colour, seed=None):
        pixels = np.full((32, 32, 3), colour, np.uint8)
        return pixels if seed is None else add_noise(pixels, seed, sigma=2)

    skies = [make_uniform((120, 170, 230 - seed % 9), seed) for seed in range(200)]
    dataset = import_sources(write_npz("train", [make_uniform((255, 0, 0)), *skies[:100]]))
    test = write_npz("test", [make_uniform((0, 0, 255)), *skies[100:]])
    result = api.dedup(dataset, test=test, within=True, embed="none")
    assert (result.duplicates, result.suspects, result.within.groups) == (0, 0, 0)


def test_within_adds_new_rows_to_existing_groups(dataset):
    api.import_(
        dataset,
        write_images(
            "more", {"cat/a": shift_image(draw_photo(10)), "cat/b": crop_image(draw_photo(11))}
        ),
    )
    assert api.dedup(dataset, within=True, embed="none").within.groups == 2
    api.import_(dataset, write_images("late", {"cat/c": np.fliplr(draw_photo(10))}))
    within = api.dedup(dataset, within=True).within
    assert (within.searched, within.groups, within.largest) == (1, 2, 3)
    group = read_column(dataset, "group")
    assert group["cat/p10.png"] == group["cat/a.png"] == group["cat/c.png"] != group["cat/b.png"]
    assert api.dedup(dataset, within=True).up_to_date


def test_within_links_copies_across_tasks_batches_and_clusters(monkeypatch):
    monkeypatch.setattr(copy_index, "SEARCH_BATCH_SIZE", 7)
    monkeypatch.setattr(copy_index, "_MATCH_BATCH_SIZE", 3)
    monkeypatch.setattr(copy_index, "_EXTRACT_BATCH_SIZE", 5)
    monkeypatch.setattr(neighbours, "_CLUSTER_SIZE", 8)
    originals = draw_photos(range(20))
    dataset = import_sources(write_npz("train", [*originals, *map(shift_image, originals)]))
    within = api.dedup(dataset, within=True, embed="none").within
    assert (within.groups, within.largest) == (20, 2)


def test_within_groups_uniform_images_whose_thumbnails_are_equal(monkeypatch):
    monkeypatch.setattr(copy_index, "_MATCH_BATCH_SIZE", 3)
    blanks = {
        f"{n}-{side}": np.full((side, side, 3), 4 * n, np.uint8)
        for n in range(40)
        for side in (40, 50, 60)
    }
    within = api.dedup(None, write_images("blanks", blanks), within=True, embed="none").within
    assert (within.groups, within.largest) == (40, 3)
