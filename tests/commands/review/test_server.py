import io
import json
from urllib.parse import urlsplit

import numpy as np
import pytest
import requests
from PIL import Image, ImageOps

import candidate_data as api
from candidate_data.commands.review.comparison import align_to_test_image
from candidate_data.fake_flickr.drawing import draw_image
from candidate_data.images import decode_image
from tests.commands.review import datasets

VERDICT = {"kind": "keyword", "subject": "tabby", "other": "cat", "decision": "drop"}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return datasets.create_image_dataset(tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="module")
def url(dataset):
    with api.review_page(dataset) as page_url:
        yield page_url


def get_origin(url):
    return f"http://{urlsplit(url).netloc}"


def test_the_page_is_on_loopback_and_may_load_only_from_itself(url):
    page = requests.get(url.rstrip("/"))
    assert page.ok and urlsplit(url).hostname == "127.0.0.1"
    assert "default-src 'self'" in page.headers["Content-Security-Policy"]


@pytest.mark.parametrize("path", ["/", "/dataset", "/wrong/dataset", "/é/", "/page/app.js"])
def test_nothing_is_served_without_the_token(url, path):
    assert requests.get(get_origin(url) + path).status_code == 403


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.test"},
        {"Host": "127.0.0.1.example.test"},
        {"Origin": "http://example.test"},
    ],
)
def test_another_host_or_origin_is_rejected(url, headers):
    assert requests.get(f"{url}dataset", headers=headers).status_code == 403


@pytest.mark.parametrize("origin", [None, "null", "http://127.0.0.1:1", "http://example.test"])
def test_post_requires_the_same_origin(url, dataset, origin):
    response = requests.post(f"{url}verdicts", json=[VERDICT], headers={"Origin": origin})
    assert response.status_code == 403 and not dataset.snapshot().verdicts


@pytest.mark.parametrize(
    "body", ["not json", json.dumps([VERDICT, {**VERDICT, "decision": "duplicate"}])]
)
def test_invalid_batch_saves_nothing(url, dataset, body):
    response = requests.post(f"{url}verdicts", data=body, headers={"Origin": get_origin(url)})
    assert response.status_code == 400 and not dataset.snapshot().verdicts


@pytest.mark.parametrize(
    "path", ["queue?name=x", "queue?name=pairs&of=x", "queue?name=pairs&offset=-1", "images/rows/0"]
)
def test_invalid_request_returns_400_with_a_message(url, path):
    response = requests.get(url + path)
    assert response.status_code == 400 and response.text


@pytest.mark.parametrize(
    ("pair_filter", "rows"),
    [("flagged", ["1", "2", "3"]), ("suspect", ["2", "3"]), ("clear", ["4"])],
)
def test_pairs_are_sorted_by_descending_score(url, pair_filter, rows):
    page = requests.get(f"{url}queue", {"name": "pairs", "of": pair_filter}).json()
    assert [item["row"]["name"] for item in page["items"]] == rows


def test_top_100_equals_brute_force_search(url, dataset):
    pair = requests.get(f"{url}queue?name=pairs").json()["items"][0]
    test = np.asarray(decode_image(requests.get(url + pair["test"]["image"]).content)) / 255
    rows = dataset.to_pandas()
    distances = [np.linalg.norm(np.asarray(dataset.image(id)) / 255 - test) for id in rows["id"]]
    query = {"name": "nearest", "of": pair["key"]["other"], "limit": 200}
    items = requests.get(f"{url}queue", query).json()["items"]
    expected = rows["source_id"].iloc[np.argsort(distances)[:100]].tolist()
    assert [item["row"]["name"] for item in items] == expected


def test_cropped_and_mirrored_copy_is_aligned_to_its_original():
    original = decode_image(draw_image("truck", "aligned")).resize(
        (128, 96), Image.Resampling.BICUBIC
    )
    files = [io.BytesIO(), io.BytesIO()]
    ImageOps.mirror(original.crop((16, 4, 124, 88))).save(files[0], "PNG")
    original.save(files[1], "PNG")
    aligned_image = decode_image(align_to_test_image(*(file.getvalue() for file in files)))
    expected = np.asarray(original, float)
    shifted_error = np.abs(np.roll(expected, 2, axis=1) - expected)[8:84, 20:120].mean()
    assert np.abs(np.asarray(aligned_image) - expected)[8:84, 20:120].mean() < shifted_error


def test_port_in_use_is_an_input_error(url, dataset, cli):
    result = cli("review", "-d", dataset.path, "--port", urlsplit(url).port, expect=2)
    assert "Choose another --port" in result.stderr
