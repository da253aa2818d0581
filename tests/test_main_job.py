"""The three commands of the README, from a checkout and from real installs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import candidate_data
from candidate_data import Dataset

CHECKOUT = Path(__file__).parents[1]
PIP, OFFLINE = [sys.executable, "-m", "pip", "-q"], ["--no-deps", "--no-build-isolation"]


@pytest.fixture
def service():
    """Only the endpoint, the pace and the named set's place and checksums are changed."""
    with candidate_data.sandbox(photos=300, test_images=40, cifar_out="mirror") as sandbox:
        checksums = "".join(f'"{file}" = "{sha}"\n' for file, sha in sandbox.checksums.items())
        Path("candidate-data.toml").write_text(
            f'[crawl]\nendpoint = "{sandbox.endpoint}"\ncalls_per_hour = 3600000\n'
            f'[sources]\nmirror = "mirror"\n[sources.checksums]\n{checksums}'
        )
        yield sandbox


def assert_nothing_leaked(trained):
    rows = Dataset().to_pandas()
    assert (rows["state"] == "kept").sum() == 300
    held_back = set(rows["id"][rows["overlap"] != "clear"])
    assert (rows["overlap"] == "duplicate").any()
    assert held_back.isdisjoint(pd.read_parquet(Path(trained["run_dir"]) / "rows.parquet")["id"])
    assert set(pd.read_parquet("out/manifest.parquet")["id"]) == set(rows["id"]) - held_back


def test_three_commands_as_typed(service, cli, pretrained):
    cli("crawl")
    cli("dedup", "--test", "cifar10.1")
    trained = cli("train", "--json").json
    cli("export", "out")
    assert_nothing_leaked(trained)
    assert trained["test_accuracy"] > 0.3
    assert cli("run", "--json").json["steps"][0]["skipped"]


def install(package):
    subprocess.run([*PIP, "install", *OFFLINE, "--target", "site", package], check=True)


def test_an_install_from_git_has_every_file_and_the_command():
    if not (CHECKOUT / ".git").exists():
        pytest.skip("this is not a git checkout")
    install(f"git+{CHECKOUT.as_uri()}")
    command = ["git", "ls-tree", "-r", "--name-only", "HEAD", "candidate_data", "pipelines"]
    tracked = subprocess.check_output(command, cwd=CHECKOUT, text=True).splitlines()
    package = Path("site/candidate_data")
    files = [path for path in package.rglob("*") if path.is_file() and path.suffix != ".pyc"]
    installed = {str(path.relative_to(package)) for path in files}
    assert installed == {path.removeprefix("candidate_data/") for path in tracked}
    environment = os.environ | {"PYTHONPATH": "site"}
    assert b"dedup" in subprocess.check_output(
        ["site/bin/candidate-data", "--help"], env=environment
    )


def test_installed_package_runs_the_job(service, tmp_path):
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", "dist", CHECKOUT], check=True)
    install(*Path("dist").iterdir())
    environment = os.environ | {
        "PYTHONPATH": f"{tmp_path / 'site'}{os.pathsep}{os.environ['PYTHONPATH']}"
    }

    def run(*command):
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    where = "import candidate_data.settings as s; print(s.list_shipped_pipelines()['imagenet100'])"
    assert run(sys.executable, "-c", where).startswith(str(tmp_path / "site"))
    command = "site/bin/candidate-data"
    run(command, "crawl")
    run(command, "dedup", "--test", "cifar10.1", "--embed", "none")
    trained = json.loads(run(command, "train", "--embed", "none", "--epochs", "1", "--json"))
    run(command, "export", "out")
    assert_nothing_leaked(trained)
