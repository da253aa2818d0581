from pathlib import Path

import pyarrow as pa
import pytest
from scipy.stats import binomtest

import candidate_data as api
from candidate_data.commands.report import training
from candidate_data.dataset import Dataset, Row, Verdict
from candidate_data.fake_flickr import draw_photos
from candidate_data.reasons import Reason
from tests.commands.review import datasets
from tests.commands.review.datasets import MARKUP, SPECIAL_NAMES


@pytest.fixture
def open_report(browser):
    """Opens a dataset's report, and asserts that it requests no other URL."""
    page, requested_urls = browser.new_page(), []
    page.on("request", lambda request: requested_urls.append(request.url))

    def load_report(dataset, **options):
        page.goto(api.report(dataset, **options).out.resolve().as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        return page

    yield load_report
    page.close()
    assert all(url.endswith("/report.html") or url.startswith("data:") for url in requested_urls)


def read_table_cells(page, selector):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    return page.locator(f"{selector} tr").evaluate_all(script)


def test_the_funnel_accounts_for_every_row(open_report, tmp_path):
    dataset = datasets.create_image_dataset(tmp_path / "images")
    with dataset.open_writer() as writer:
        writer.add_row(Row("r1", "cat", "web", "gone", state="rejected", reason=Reason.REMOVED))
        writer.add_row(Row("r2", "cat", "web", "later", state="pending"))
    dataset.add_verdicts([Verdict(kind="keyword", subject="liner", decision="drop")])
    page = open_report(dataset)
    funnel = read_table_cells(page, ".funnel")
    assert [step[1] for step in funnel] == ["127", "125", "121", "119"]
    assert "2 duplicate" in funnel[2][3] and "2 keyword dropped" in funnel[3][3]
    assert "2 duplicate and 2 suspect rows" in page.text_content("#overlaps")
    assert page.locator("#overlaps .pair").count() == 4
    assert page.locator("#samples img").count() == 36
    assert "1 rows are pending" in page.text_content(".warning")
    assert open_report(dataset, samples=0).locator("img").count() == 0


def test_keyword_without_rows_is_listed(open_report, tmp_path):
    dataset = datasets.create_image_dataset(tmp_path / "images")
    counts = {"reported": [90, 7], "found": [45, 0], "unreachable": [45, 7], "not_taken": [0, 0]}
    table = pa.table({"class_name": ["cat"] * 2, "keyword": ["tabby", "mouser"], **counts})
    dataset.store_attachment("completeness", table, {"finished": False})
    page = open_report(dataset)
    assert read_table_cells(page, "#keywords")[1:3] == [
        ["cat", "tabby", "90", "45 50.0%", "45", "0", "45", "41"],
        ["cat", "mouser", "7", "0 0.0%", "7", "0", "0", "0"],
    ]
    assert "did not finish" in page.text_content(".warning")


def test_special_names_are_escaped(open_report, tmp_path):
    page = open_report(datasets.create_text_dataset(tmp_path / "texts"))
    assert page.locator("#samples h3").all_text_contents() == list(SPECIAL_NAMES)
    assert {row[1] for row in read_table_cells(page, "#keywords")[1:]} == set(SPECIAL_NAMES)
    assert f"{MARKUP} was row 8" in page.text_content("#overlaps")
    assert not page.locator("script, img").count()


def test_runs_are_compared_and_marked_stale(open_report, tmp_path, monkeypatch):
    drawn = draw_photos({"cat": ["tabby"], "ship": ["ferry"]}, photos=60, test_images=10, copies=0)
    drawn.write_test_set(tmp_path / "test")
    dataset = Dataset(tmp_path / "trained")
    datasets.add_rows(dataset, list(map(drawn.catalogue.picture, range(60))), drawn.filed_under)
    api.train(dataset, recipe="paper", epochs=1)
    assert "Unchecked" in open_report(dataset).text_content(".warning")
    api.dedup(dataset, test=str(tmp_path / "test"), embed="none")
    run = api.train(dataset, recipe="paper", epochs=2)
    api.remove(dataset, ids=dataset.snapshot().runs()[-1].rows()["id"][0])

    page = open_report(dataset)
    interval = binomtest(round(10 * run.test_accuracy), 10).proportion_ci(method="exact")
    latest = read_table_cells(page, "#runs .scroll >> nth=0 >>")[1]
    assert "stale" in latest[0] and f"{interval.low:.1%} to {interval.high:.1%}" in latest[-1]
    assert page.locator(".chart").count() == 2
    matrix = [
        [int(n or 0) for n in row[1:]] for row in read_table_cells(page, ".matrix >> nth=0 >>")[1:]
    ]
    assert list(map(sum, matrix)) == [5, 5]
    assert matrix[0][0] + matrix[1][1] == round(10 * run.test_accuracy)

    monkeypatch.setattr(training, "MAX_MATRIX_CLASSES", 1)
    assert "Taken for" in open_report(dataset).text_content("#runs")


def test_report_is_deterministic_and_replaces_only_a_report(cli, tmp_path):
    dataset = datasets.create_image_dataset(tmp_path / "images")
    first = Path(cli("report", "-d", dataset.path, "out.html", "--json").json["out"]).read_bytes()
    cli("report", "-d", dataset.path, "out.html")
    assert Path("out.html").read_bytes() == first
    Path("notes.html").write_text("mine")
    assert "not a report" in cli("report", "-d", dataset.path, "notes.html", expect=2).stderr
    assert Path("notes.html").read_text() == "mine"


def test_empty_dataset_has_a_report_and_missing_dataset_is_an_error(cli):
    assert "no dataset" in cli("report", expect=2).stderr
    Dataset().ensure_exists()
    assert "No run has finished" in api.report(Dataset()).out.read_text(encoding="utf-8")
