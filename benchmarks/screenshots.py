"""Make the images in docs/images from the sandbox's drawn photos.

python -m benchmarks.screenshots WORK_DIRECTORY
"""

import sys
from pathlib import Path

import candidate_data as api
from benchmarks.pages import open_browser_page, press_keys

IMAGE_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"


def build_dataset(work_directory: Path) -> api.Dataset:
    dataset = api.Dataset(work_directory / "sandbox")
    if not dataset.exists:
        with api.sandbox(
            photos=1500, test_images=300, test_out=work_directory / "drawn-test"
        ) as flickr:
            api.crawl(dataset, endpoint=flickr.endpoint, calls_per_hour=3_600_000)
    api.dedup(dataset, test=work_directory / "drawn-test", embed="none")
    for recipe in ("paper", "robust"):
        run = api.train(dataset, recipe=recipe, epochs=12, embed="none")
    api.audit(dataset, run=str(run.run_dir))
    return dataset


def main() -> None:
    dataset = build_dataset(Path(sys.argv[1]))
    with api.review_page(dataset) as url, open_browser_page(1200, 640) as page:
        page.goto(url)
        press_keys(page, "ArrowRight", "ArrowRight", "Space")
        page.screenshot(path=IMAGE_DIRECTORY / "review.png")
        press_keys(page, "2", "s", "s", "x", "Shift+ArrowRight", "Shift+ArrowRight")
        page.screenshot(path=IMAGE_DIRECTORY / "review-labels.png")
        press_keys(page, "z", "z", "z")
        page.set_viewport_size({"width": 1200, "height": 1060})
        page.goto(api.report(dataset).out.resolve().as_uri())
        page.screenshot(path=IMAGE_DIRECTORY / "report.png")


if __name__ == "__main__":
    main()
