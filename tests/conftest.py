import gc
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from candidate_data.execution import has_nvidia_driver


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """No test sees the checkout's settings file, or the user's datasets, cache or key."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CANDIDATE_DATA_CACHE", str(tmp_path / "download-cache"))
    monkeypatch.delenv("FLICKR_API_KEY", raising=False)


@pytest.fixture(autouse=True)
def enable_fast_paths_in_gpu_tests(request, monkeypatch):
    is_gpu_test = request.node.get_closest_marker("gpu") is not None
    monkeypatch.setenv("CANDIDATE_DATA_FAST_CUDA", str(int(is_gpu_test)))


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("CANDIDATE_DATA_REAL_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set CANDIDATE_DATA_REAL_DATA to the folder of real data")
    return Path(folder)


@pytest.fixture(scope="session")
def pretrained():
    """For tests that load a model. `make models` downloads them; tests only read that cache."""
    from tests.pretrained_models import MODELS, is_cached

    if missing := [name for name in MODELS if not is_cached(name)]:
        pytest.skip(f"run `make models` to download {missing[0]}")


@pytest.fixture(scope="module")  # Playwright holds the event loop while it is open.
def browser():
    """A Playwright browser that talks to nothing but the pages that it is given."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable:
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    flags = (
        "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync"
    )
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=flags.split())


@pytest.fixture
def cli():
    """Run a command in this process. The result has exit_code, stdout, stderr and json."""
    from typer.testing import CliRunner

    from candidate_data.cli.app import create_app

    def invoke(*arguments, expect=0):
        arguments = list(map(str, arguments))
        result = CliRunner().invoke(create_app(arguments), arguments, catch_exceptions=False)
        assert result.exit_code == expect, result.output
        result.json = json.loads(result.stdout) if "--json" in arguments else None
        return result

    return invoke


@pytest.fixture
def short_backoffs(monkeypatch):
    monkeypatch.setattr("candidate_data.ingest.download.INITIAL_BACKOFF_S", 0.002)
    monkeypatch.setattr("candidate_data.services.api_client.MIN_BACKOFF_S", 0.001)
    monkeypatch.setattr("candidate_data.net.hosts.INITIAL_BACKOFF_S", 0.01)


@pytest.fixture
def spawn():
    """Start a command as a real process, to be killed or waited for."""
    processes = []

    def start(*arguments, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        command = [sys.executable, "-m", "candidate_data", *map(str, arguments)]
        processes.append(subprocess.Popen(command, **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def limit_gpu_memory():
    """Call it with the bytes that this process may allocate beyond what it holds."""
    import torch

    def set_limit(extra_bytes):
        gc.collect()
        torch.cuda.empty_cache()
        limit_bytes = torch.cuda.memory_reserved() + extra_bytes
        torch.cuda.set_per_process_memory_fraction(limit_bytes / torch.cuda.mem_get_info()[1])

    yield set_limit
    torch.cuda.set_per_process_memory_fraction(1.0)


@pytest.fixture(scope="session")
def kernel_device():
    """Where Triton kernels run: on the GPU, or else on the CPU in Triton's interpreter."""
    import torch

    pytest.importorskip("triton")
    if os.environ.get("TRITON_INTERPRET") == "1":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device, or TRITON_INTERPRET=1")
    return torch.device("cuda", 0)


def pytest_collection_modifyitems(items):
    """The longest files start first, so that no worker is left running one alone at the end."""
    long_files = ("test_faults", "test_main_job", "test_tutorials", "test_ray_cluster")
    items.sort(key=lambda item: item.path.stem not in long_files)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


def pytest_configure():
    if not has_nvidia_driver():
        os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it when it is first imported.
    os.environ["HF_HUB_OFFLINE"] = "1"
    # pytest-socket guards this process only.
    paths = [str(Path(__file__).parent / "offline"), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    # A background job ignores Ctrl-C, and the commands that tests interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
