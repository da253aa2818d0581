import re
import runpy
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
REFERENCE = CHECKOUT / "docs" / "reference"
PAGES = [*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/**/*.md")]


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", ["cli.md", "api.md"])
def test_reference_matches_the_declarations(name):
    generate = runpy.run_path(REFERENCE / "generate.py")["PAGES"][name]
    assert (REFERENCE / name).read_text(encoding="utf-8") == generate(), "run `make docs`"


def test_each_link_has_a_target():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.exists(), f"{page}: {path}"
            assert not anchor or anchor in list_anchors(target), f"{page}: {path}#{anchor}"
