"""Runs the code blocks of each tutorial, in order and as written."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd

import candidate_data as cd
from candidate_data.fake_flickr import draw_photos

TUTORIALS = Path(__file__).parents[2] / "docs" / "tutorials"
SERVER_COMMENT = "# runs until Ctrl-C"


@contextmanager
def run_server(command, environment):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(["bash", "-c", f"exec {command}"], env=environment, **options) as server:
        try:
            assert re.match("Serving|Review at", server.stdout.readline())
            yield
        finally:
            server.send_signal(signal.SIGINT)


def run_tutorial(name):
    """Returns what the blocks printed."""
    text = (TUTORIALS / f"{name}.md").read_text(encoding="utf-8")
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment, output = os.environ | {"PATH": search_path}, ""
    with ExitStack() as servers:
        for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", text, re.S | re.M):
            if SERVER_COMMENT in code:
                servers.enter_context(run_server(code, environment))
                continue
            command = ["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
            process = subprocess.run(command, env=environment, capture_output=True, text=True)
            assert process.returncode == 0, code + process.stderr
            output += process.stdout
    return output


def test_build_a_classifier():
    output = run_tutorial("build-a-classifier")
    assert float(re.search(r"Test accuracy: ([\d.]+)%", output)[1]) > 80
    assert (pd.read_csv("predictions.csv")["predicted"] == "cat").mean() > 0.8
    rows = cd.Dataset("pets").to_pandas()
    assert (rows["overlap"] == "duplicate").any()
    assert {path.stem for path in Path("handoff").glob("*/*")} == set(rows["id"][rows["usable"]])
    assert "Training runs" in Path("report.html").read_text(encoding="utf-8")


def test_check_for_leaks():
    run_tutorial("check-for-leaks")
    keywords = {name: [name] for name in ("cat", "ship", "frog", "truck")}
    drawn = draw_photos(keywords, photos=200, test_images=40, copies=10)
    planted = {f"{drawn.filed_under[i]}/{i}.jpg" for i in drawn.exact_copies | drawn.edited_copies}
    pairs = pd.read_csv("leaks.csv")
    assert planted == set(pairs["source_id"][pairs["status"] == "duplicate"])
    exported = set(pd.read_parquet("clean-train/manifest.parquet")["source_id"])
    assert len(exported) > 170
    assert planted.isdisjoint(exported)


def test_clean_your_labels(pretrained):
    assert "Better" in run_tutorial("clean-your-labels")
    rows = pd.read_parquet("cleaned/manifest.parquet")
    classes = sorted(rows["original_label"].unique())
    drawn = draw_photos({name: [name] for name in classes}, photos=300, copies=0)
    truth = [drawn.shows[int(Path(source_id).stem)] for source_id in rows["source_id"]]
    assert (rows["label"] != truth).sum() < (rows["original_label"] != truth).sum() / 2
