import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"
# What each notebook prints last, and what must hold of the numbers in it.
RESULTS = {
    "build_a_dataset": (r"(\d+) rows are in .*report\.html", lambda rows: 400 < rows < 600),
    "check_for_leaks": (r"Found (\d+) of (\d+) planted", lambda found, planted: found == planted),
    "audit_your_model": (
        r"(\d+) of (\d+) suspects are wrong; (\d+) labels",
        lambda hits, suspects, wrong: hits > suspects / 2 and hits > wrong / 2,
    ),
}


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_stored_without_outputs_and_runs(path, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    NotebookClient(notebook, timeout=600).execute()
    printed = "".join(output.get("text", "") for output in notebook.cells[-1].outputs)
    pattern, holds = RESULTS[path.stem]
    assert holds(*map(int, re.search(pattern, printed).groups())), printed
