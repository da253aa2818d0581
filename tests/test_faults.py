"""After any fault, a command gives the uninterrupted result, or a message and then that result."""

import hashlib
import random
import shutil
import signal
from pathlib import Path

import pytest

import candidate_data
from candidate_data import Dataset
from candidate_data.dataset import Verdict
from candidate_data.dataset.export_metadata import MANIFEST_FILE
from tests import faults
from tests.commands.extract.test_extract import write_tiny_images
from tests.samples import create_dataset, hash_seed_image, make_row, write_images

COMMANDS = {
    "crawl": "crawl --classes classes.toml --calls-per-hour 3600000 --endpoint {endpoint}",
    "extract": "extract tiny --classes classes.toml",
    "import": "import more",
    "import-late": "import late.csv",
    "dedup": "dedup --test test --within --embed none",
    "train": "train --test test --embed none --epochs 2",
    "audit": "audit --embed mobilenetv3-small",
    "select": "select --budget 5 --strategy random",
    "review": "review --import-verdicts verdicts.csv",
    "export": "export work/out --format webdataset",
    "report": "report",
    "remove": f"remove --id {make_row(4).id}",
    "predict": "predict more --out work/out/predicted.parquet",
    "experiment": "experiment random-features --pipeline experiment.toml",
    "run": "run steps.toml",
    "drop-keyword": "drop-keyword pet --class cat",
    "merge-classes": "merge-classes cat dog --into animal",
}
FILES = {
    "classes.toml": '[classes]\ncat = ["tabby"]\nship = ["cargo ship"]\n',
    "late.csv": "path,label\nmore/dog/200.png,dog\nlate.png,cat\n",
    "experiment.toml": '[experiment]\nclean = "clean"\ntest = "test"\nfilters = 4\n'
    'iterations = 10\nout = "work/out"\n[dedup]\nembed = "none"\n',
    "steps.toml": '[import]\nsource = "more"\n[dedup]\ntest = "test"\n[export]\nout = "work/out"\n',
    "verdicts.csv": "kind,subject,other,decision\n"
    + "".join(f"label,{hash_seed_image(n)},cat,reject\n" for n in range(2, 40, 2)),
}
ROW_WRITING_COMMANDS = ("crawl", "extract", "import", "import-late", "remove", "run")
PIXEL_READING_COMMANDS = (
    "dedup",
    "train",
    "audit",
    "export",
    "report",
    "remove",
    "experiment",
    "run",
)
parametrize_commands = pytest.mark.parametrize("name", COMMANDS)


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with candidate_data.sandbox(photos=200) as running:
        yield running


@pytest.fixture(scope="module")
def reference_results():
    return {}


@pytest.fixture(scope="module")
def initial_root(tmp_path_factory):
    return tmp_path_factory.mktemp("initial_root")


def prepare_dataset(name, path):
    dataset = create_dataset(path, ["cat", "dog"] * 30, keywords=("pet",))
    dataset.save_settings("dedup", {"embed": "none"})
    rejection = {"kind": "label", "decision": "reject", "at": "2020-01-01T00:00:00Z"}
    dataset.add_verdicts(
        Verdict(subject=hash_seed_image(n), other="dog", **rejection) for n in (1, 3)
    )
    if name == "predict":
        candidate_data.train(dataset, embed="none", epochs=1)
    if name == "import-late":
        assert candidate_data.import_(dataset, "late.csv").reasons == {"missing": 1}


class FaultScenario:
    """A dataset in work/d, a command, and its expected final state."""

    def __init__(self, name, endpoint, cli, initial_root, reference_results):
        self.arguments = [*COMMANDS[name].format(endpoint=endpoint).split(), "-d", "work/d"]
        self.cli = cli
        write_images(Path(), {"test/cat/a.png": 0, "test/dog/b.png": 100})
        write_images(Path(), {f"more/dog/{n}.png": n for n in range(200, 205)})
        write_images(Path(), {"clean/cat/a.png": 300, "clean/dog/b.png": 301})
        for file, content in FILES.items():
            Path(file).write_text(content)
        if name == "extract":
            write_tiny_images({"cargo_ship": 6, "filler": None, "tabby": 5})
        self.initial_directory = initial_root / name
        if name not in reference_results:
            prepare_dataset(name, self.initial_directory / "d")
        write_images(Path(), {"late.png": 400})
        if name not in reference_results:
            self.reset_dataset()
            code, output = faults.run_with_fault(self.arguments, faults.kill_at_change, -1)
            assert code == 0, output
            reference_results[name] = output.count("<change>"), read_dataset_state()
        self.change_count, self.expected = reference_results[name]
        self.reset_dataset()

    def reset_dataset(self):
        shutil.rmtree("work", ignore_errors=True)
        shutil.copytree(self.initial_directory, "work")

    def rerun_and_verify(self):
        self.cli(*self.arguments)
        assert read_dataset_state() == self.expected
        self.cli("verify", "-d", "work/d")


def read_dataset_state():
    dataset = Dataset("work/d")
    selection = dataset.snapshot().get_attachment("selection")
    files = [*Path("work").glob("out/*"), *dataset.runs_dir.glob("*/weights.safetensors")]
    if not Path("work/out", MANIFEST_FILE).exists():
        # Only an export owns its directory, and may delete a killed write's temporary file.
        files = [file for file in files if file.suffix != ".tmp"]
    return {
        "manifest": dataset.to_pandas().to_csv(),
        "overlaps": dataset.overlaps().to_csv(),
        "selection": selection and selection.to_pylist(),
        "report": (dataset.path / "report.html").exists(),
        "shards": sum(shard.rows for shard in dataset.snapshot().catalog.shards),
        **{file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files},
    }


@pytest.fixture
def scenario(name, request, sandbox, cli, initial_root, reference_results):
    if name == "audit":
        request.getfixturevalue("pretrained")
    return FaultScenario(name, sandbox.endpoint, cli, initial_root, reference_results)


def assert_handled_error(code, output, expected_path):
    assert code in (1, 2), output
    assert "Traceback" not in output
    assert expected_path in output.rpartition("Error: ")[2], output


@parametrize_commands
def test_killed_at_random_file_changes(scenario, name):
    change_numbers = range(1, scenario.change_count + 1)
    for change_number in random.Random(name).sample(change_numbers, min(3, len(change_numbers))):
        scenario.reset_dataset()
        code, _ = faults.run_with_fault(scenario.arguments, faults.kill_at_change, change_number)
        assert code in (-signal.SIGKILL, 0)
        scenario.rerun_and_verify()
    scenario.rerun_and_verify()


@pytest.mark.parametrize("name", ["drop-keyword", "merge-classes"])
def test_killed_while_appending_a_verdict(scenario, name):
    """These rename no file, so a kill can only truncate the log."""
    log = Path("work/d/verdicts.jsonl")
    before = log.stat().st_size
    scenario.rerun_and_verify()
    content = log.read_bytes()
    for length in random.Random(name).sample(range(before, len(content)), 4):
        log.write_bytes(content[:length])
        scenario.rerun_and_verify()


@parametrize_commands
def test_full_disk(scenario, name):
    assert_handled_error(
        *faults.run_with_fault(scenario.arguments, faults.limit_file_size), expected_path="work"
    )
    scenario.rerun_and_verify()


@parametrize_commands
def test_read_only_directory(scenario):
    modes = {path: path.stat().st_mode for path in (Path("work"), *Path("work").rglob("*"))}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    try:
        failure = faults.run_with_fault(scenario.arguments, faults.drop_capabilities)
        assert faults.run_with_fault(["status", "-d", "work/d"], faults.drop_capabilities)[0] == 0
    finally:
        for path, mode in modes.items():
            path.chmod(mode)
    assert_handled_error(*failure, expected_path="work")
    scenario.rerun_and_verify()


@parametrize_commands
def test_second_writer(scenario, name):
    with Dataset("work/d").open_writer():
        result = scenario.cli(*scenario.arguments, expect=1 if name in ROW_WRITING_COMMANDS else 0)
    assert ("Another command is writing" in result.stderr) == (name in ROW_WRITING_COMMANDS)
    scenario.rerun_and_verify()


@pytest.mark.parametrize(
    ("name", "directory"),
    [
        *((name, "parts") for name in COMMANDS),
        *((name, "shards") for name in PIXEL_READING_COMMANDS),
    ],
)
def test_truncated_file(scenario, directory):
    file = min(Path("work/d", directory).iterdir())
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2])
    assert file.name in scenario.cli(*scenario.arguments, expect=1).stderr
    file.write_bytes(content)
    scenario.rerun_and_verify()


@parametrize_commands
def test_deleted_cache_and_moved_dataset(scenario):
    scenario.cli(*scenario.arguments[:-1], shutil.move("work/d", "elsewhere"))
    shutil.rmtree("elsewhere/cache", ignore_errors=True)
    shutil.move("elsewhere", "work/d")
    scenario.rerun_and_verify()
