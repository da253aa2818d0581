import json

import numpy as np
import pandas as pd
import requests
from PIL import Image

import candidate_data as api
from tests.commands.crawl.crawls import make_image
from tests.fake_flickr.clients import make_flickr_client


def test_a_table_is_served_under_its_keywords_at_the_sizes_it_has():
    table = {
        "image": [make_image(0), make_image(1)],
        "label": "cat",
        "keyword": ["tabby_cat", "puss"],
    }
    pd.DataFrame(table).to_parquet("photos.parquet")
    with api.sandbox(table="photos.parquet") as sandbox:
        response = make_flickr_client(sandbox.endpoint).photos.search(
            tags="tabbycat", extras="url_t,url_l"
        )
        (row,) = response["photos"]["photo"]
        assert requests.get(row["url_t"]).content == make_image(0)
    assert "url_l" not in row


def test_the_command_prints_its_endpoint_writes_the_test_set_and_keeps_serving(spawn):
    process = spawn(
        "sandbox", "--test-images", 20, "--test-out", "test", "--cifar-out", "cifar", "--json"
    )
    running = json.loads(process.stdout.readline())
    assert make_flickr_client(running["endpoint"]).photos.search(tags="cat")["photos"]["total"] > 0
    assert np.load("cifar/cifar10.1_v6_labels.npy")[13] == 3
    assert np.array_equal(
        np.load("cifar/cifar10.1_v6_data.npy")[13], Image.open("test/cat/00013.jpg")
    )
    assert sorted(running["checksums"]) == ["cifar10.1_v6_data.npy", "cifar10.1_v6_labels.npy"]
