"""A two-node Ray cluster gives the local result. It runs in a loopback-only network namespace."""

import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

LOOPBACK_ONLY_PREFIX = [
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    'ip link set lo up && "$@"',
    "-",
]


def test_cluster_gives_the_local_result_also_when_workers_are_killed(pretrained):
    pytest.importorskip("ray")
    if not shutil.which("unshare") or subprocess.run([*LOOPBACK_ONLY_PREFIX, "true"]).returncode:
        pytest.skip("needs `unshare` and `ip`, to make a network namespace")
    environment = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_TOKEN": secrets.token_hex(),  # Or Ray saves one in the user's home.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Or Ray looks for a route to find its address.
    }
    process = subprocess.run(
        [*LOOPBACK_ONLY_PREFIX, sys.executable, "-m", "tests.two_nodes"],
        env=environment,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert process.returncode == 0, process.stdout + process.stderr[-4000:]
