"""The sandbox, as seen by the independent flickrapi client."""

import flickrapi
import numpy as np
import pytest
import requests

import candidate_data as api
from candidate_data.fake_flickr import Faults, draw_photos
from candidate_data.fake_flickr.catalogue import FIRST_ID
from tests.commands.crawl.crawls import DAY, START, start_sandbox
from tests.fake_flickr.clients import make_flickr_client


def list_photos(sandbox, **query):
    rows = make_flickr_client(sandbox.endpoint).photos.search(**query)["photos"]["photo"]
    return [int(row["id"]) - FIRST_ID for row in rows]


def test_only_4000_results_are_reachable_although_the_total_is_higher():
    with start_sandbox(START + np.arange(4600)) as sandbox:
        response = make_flickr_client(sandbox.endpoint).photos.search(tags="cat", per_page=900)[
            "photos"
        ]
        last, past = (list_photos(sandbox, tags="cat", per_page=500, page=page) for page in (8, 9))
    assert (response["total"], response["pages"], response["perpage"]) == (4600, 10, 500)
    assert last == past == list(range(1099, 599, -1))


def test_dates_are_inclusive_and_tags_combine():
    tags = [("cat",), ("cat", "Black & White"), ("dog",), ("cat",)]
    with start_sandbox(4, tags) as sandbox:
        dates = {"min_upload_date": "2015-01-02 00:00:00", "max_upload_date": START + 3 * DAY}
        assert list_photos(sandbox, tags="cat", sort="date-posted-asc", **dates) == [1, 3]
        assert list_photos(sandbox, tags="dog,blackwhite") == [2, 1]
        assert list_photos(sandbox, tags="cat,blackwhite", tag_mode="all") == [1]
        assert list_photos(sandbox, tags="cat,-blackwhite") == [3, 0]
        xml = make_flickr_client(sandbox.endpoint, "etree").photos.search(tags="dog", extras="tags")
        assert xml.find("photos/photo").get("tags") == "dog"


@pytest.mark.parametrize("file_format", ["parsed-json", "etree"])
def test_errors_have_http_status_200(file_format):
    with start_sandbox(1, revoke_after=2) as sandbox:
        flickr, codes = make_flickr_client(sandbox.endpoint, file_format), []
        for method in (flickr.photos.search, flickr.photos.unknown, flickr.test.echo):
            with pytest.raises(flickrapi.FlickrError) as caught:
                method()
            codes.append(caught.value.code)
        keyless = requests.get(sandbox.endpoint, {"format": "json"})
    assert codes == [3, 112, 100]
    assert keyless.status_code == 200
    assert keyless.text.startswith('jsonFlickrApi({"stat": "fail", "code": 100')


def test_drawn_photos_hold_the_planted_wrong_labels_and_copies():
    drawn = draw_photos({"cat": ["tabby"], "ship": ["boat"]}, photos=400, test_images=40, copies=8)
    assert 0.1 < np.mean(np.array(drawn.shows) != drawn.filed_under) < 0.2
    files = [drawn.catalogue.picture(photo) for photo in range(400)]
    tests = [drawn.draw_test_image(index) for index in range(40)]
    assert len(set(files)) == 400
    assert {
        p: tests.index(file) for p, file in enumerate(files) if file in tests
    } == drawn.exact_copies
    assert len(drawn.exact_copies) == len(drawn.edited_copies) == 4


def test_fault_switches():
    faults = Faults.from_switches(["all", "drip=0", "cap=40"])
    assert (faults.drip, faults.cap, faults.widen_s) == (0, 40, 300)
    with pytest.raises(api.InputError, match="Cannot use the fault 'slow'"):
        Faults.from_switches(["slow"])
