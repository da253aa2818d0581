import re

import pyarrow as pa
import pytest

import candidate_data as api
from candidate_data.dataset.sample import select_reviewed_sample
from tests.commands.review import datasets
from tests.commands.review.datasets import MARKUP, read_column


class PageDriver:
    """Sends key presses, and waits after each until the page is idle."""

    def __init__(self, page):
        self.page = page

    def open_url(self, url):
        self.page.goto("about:blank")
        self.page.goto(url)
        self.wait_until_idle()

    def wait_until_idle(self):
        self.page.wait_for_selector("main[aria-busy=false], dialog[open]", state="attached")

    def press_keys(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)
            self.wait_until_idle()

    def relabel_selection(self, text, *keys):
        self.press_keys("r")
        self.page.keyboard.type(text)
        self.press_keys(*keys, "Enter")

    def get_texts(self, selector):
        return self.page.locator(selector).all_text_contents()


@pytest.fixture
def driver(browser):
    page, errors = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("pageerror", lambda error: errors.append(error))
    page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or errors.append(r.url))
    yield PageDriver(page)
    page.close()
    assert not errors


@pytest.fixture
def dataset(tmp_path):
    return datasets.create_image_dataset(tmp_path / "dataset")


def start_server(spawn, dataset):
    server = spawn("review", "-d", dataset.path)
    return server, re.search(r"http://\S+", server.stderr.readline())[0]


def test_keyboard_verdicts_persist_after_the_server_is_killed(driver, dataset, spawn):
    server, url = start_server(spawn, dataset)
    driver.open_url(url)
    assert driver.get_texts("figcaption span") == ["cat · 1", "cat · 1"]
    assert driver.get_texts(".aside") == ["Exact copies, left out without review: 1"]
    driver.press_keys("d", "s", "z", "f")
    assert driver.get_texts(".position") == ["Pair 3 of 3"]
    server.kill()
    server.wait()

    driver.press_keys("f")
    assert driver.get_texts("#notice")[0].startswith("Not saved.")
    assert driver.get_texts("#reviewed") == ["2 of 3 reviewed"]
    overlap = read_column(dataset, "overlap")
    assert [overlap[row] for row in range(4)] == ["duplicate", "duplicate", "clear", "suspect"]

    driver.open_url(start_server(spawn, dataset)[1])
    assert driver.get_texts(".position") == ["Pair 3 of 3"]
    driver.press_keys("ArrowLeft")
    assert driver.get_texts(".badge") == ["different"]
    driver.press_keys("ArrowRight", "s")
    assert driver.get_texts("#reviewed") == ["All 3 reviewed"]
    assert read_column(dataset, "overlap")[3] == "suspect"


def test_key_repeat_records_one_verdict(driver, dataset):
    with api.review_page(dataset) as url:
        driver.open_url(url)
        for _ in range(3):
            driver.page.keyboard.down("f")
            driver.wait_until_idle()
    assert len(dataset.snapshot().verdicts) == 1


def test_flicker_and_the_top_100_can_flag_a_pair_that_was_never_shortlisted(driver, dataset):
    with api.review_page(dataset) as url:
        driver.open_url(url)
        driver.press_keys("Space")
        assert driver.page.locator(".flicker img").evaluate("image => image.naturalWidth") == 32
        driver.press_keys("g")
        distances = list(map(float, driver.get_texts(".caption")))
        assert len(distances) == 100 and distances == sorted(distances)
        driver.press_keys("m")
        similarities = list(map(float, driver.get_texts(".caption")))
        assert similarities == sorted(similarities, reverse=True) and similarities[0] <= 1
        last = driver.page.locator(".caption").last
        last.click()
        row = int(last.get_attribute("title").split()[-1])
        driver.press_keys("d", "Escape")
        assert driver.get_texts(".position") == ["Pair 1 of 3"]
    assert row > 4 and read_column(dataset, "overlap")[row] == "duplicate"


def test_one_key_press_applies_to_all_selected_labels(driver, dataset):
    with api.review_page(dataset) as url:
        driver.open_url(url)
        driver.press_keys("2", "Shift+ArrowRight", "Shift+ArrowRight", "s")
        assert driver.get_texts("#notice") == ["2 saved; that key does not apply to 1."]
        driver.press_keys("x")
        driver.relabel_selection("SH")
        driver.press_keys("a", "Enter")
        assert driver.get_texts("#reviewed") == ["4 of 6 reviewed"]
        driver.press_keys("x", "z", "Enter")
        badges = ["→ dog", "→ ship", "reject", "→ ship", "confirm", "confirm"]
        assert driver.get_texts(".badge") == badges
    labels = read_column(dataset, "label")
    assert [labels[row] for row in range(5, 11)] == ["dog", "ship", "ship", "ship", "dog", "ship"]
    assert read_column(dataset, "excluded_because")[7] == "label_rejected"


def test_a_keyword_is_dropped_restored_and_opened(driver, dataset):
    with api.review_page(dataset) as url:
        driver.open_url(f"{url}#keywords")
        assert driver.get_texts(".about strong") == ["tabby", "puppy", "ferry", "liner"]
        driver.press_keys("ArrowDown", "x", "z", "ArrowDown", "ArrowDown", "x")
        reasons = read_column(dataset, "excluded_because")
        assert {row for row, reason in reasons.items() if reason == "keyword_dropped"} == {7, 10}
        driver.press_keys("o", "x", "c")
        assert driver.get_texts(".noise")[0].startswith("Wrong labels: 50.0% (1.3% to 98.7%)")
        driver.press_keys("Escape")
        assert driver.get_texts(".badge") == ["drop"]


def test_the_random_sample_gives_a_noise_rate(driver, dataset, cli):
    with api.review_page(dataset) as url:
        driver.open_url(f"{url}#sample")
        driver.press_keys("x", "x", "x", "Enter", "ArrowRight", "x")
        assert driver.get_texts(".noise") == ["Wrong labels: 12.5% (2.7% to 32.4%), from 24 rows"]
    assert select_reviewed_sample(dataset.snapshot())["label_verdict"].tolist()[2:4] == [
        "reject",
        "confirm",
    ]
    result = cli("review", "-d", dataset.path, "--export-verdicts", "out.csv", "--json").json
    assert (result["noise_rate"]["share"], result["noise_rate"]["rows"]) == (0.125, 24)


def test_unlabelled_selected_rows_can_be_labelled(driver, tmp_path):
    dataset = api.Dataset(tmp_path / "pool")
    rows = datasets.add_rows(dataset, ["purr", "woof", "meow", "tweet"], ["cat", None, None, None])
    dataset.store_attachment(
        "selection", pa.table({"id": rows["id"][[1, 2, 3]].tolist(), "rank": [2, 0, 1]})
    )
    with api.review_page(dataset) as url:
        driver.open_url(url)
        assert driver.get_texts(".card .text") == ["meow", "tweet", "woof"]
        driver.relabel_selection("c")
        driver.relabel_selection("brid")
        assert driver.page.locator("dialog").is_visible()
        driver.page.keyboard.press("Escape")
        driver.page.wait_for_selector("main[aria-busy=false]")
        driver.relabel_selection("bird", "ArrowDown")
        driver.press_keys("Enter")
    assert read_column(dataset, "label") == {0: "cat", 1: None, 2: "cat", 3: "bird"}


def test_markup_is_escaped_in_every_view(driver, tmp_path):
    dataset = datasets.create_text_dataset(tmp_path / "texts")
    with api.review_page(dataset) as url:
        driver.open_url(url)
        assert driver.get_texts(".text") == [f"{MARKUP} was row 8", f"{MARKUP} is row 8"]
        assert driver.get_texts("mark") == ["was", "is"]
        for keys in (["f"], ["2", "s"], ["3"], ["5"], ["r"]):
            driver.press_keys(*keys)
            assert MARKUP in driver.page.text_content("body")
            assert not driver.page.locator("body img, body script").count()
    assert read_column(dataset, "label")[0] == MARKUP
    assert read_column(dataset, "overlap")[8] == "clear"


def test_verdicts_are_downloaded_and_uploaded(driver, dataset, tmp_path):
    with api.review_page(dataset) as url:
        driver.open_url(url)
        driver.press_keys("d", "f")
        with driver.page.expect_download() as download:
            driver.page.click("#download")
        download.value.save_as("mine.csv")
    with api.review_page(datasets.create_image_dataset(tmp_path / "copy")) as url:
        driver.open_url(url)
        driver.page.set_input_files("#file", "mine.csv")
        driver.page.wait_for_selector("text=Loaded 2 new verdicts")
        assert driver.get_texts("#reviewed") == ["2 of 3 reviewed"]


def test_page_size_is_bounded_with_100000_pairs(driver, tmp_path):
    dataset = api.Dataset(tmp_path / "many")
    rows = datasets.add_rows(dataset, [f"row {number}" for number in range(1000)], ["cat"] * 1000)
    pairs = [(n % 1000, n // 1000, 0.89 - n / 1e6) for n in range(100_000)]
    datasets.record_check(dataset, rows, [f"test {number}" for number in range(100)], pairs)
    sizes = []
    driver.page.on(
        "response", lambda response: sizes.append(int(response.headers["content-length"]))
    )
    with api.review_page(dataset) as url:
        driver.open_url(url)
        driver.press_keys("f", "f", "d")
        assert driver.get_texts("#reviewed") == ["3 of 100,000 reviewed"]
        assert driver.get_texts(".text") == ["test 0", "row 3"]
        assert driver.page.locator("*").count() < 150 and max(sizes) < 20_000
