"""Run a command in a process of its own, with an injected fault."""

import ctypes
import multiprocessing
import os
import resource
import signal
import sys
from pathlib import Path

# Each process is forked from one that has already imported the slow modules.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["candidate_data.commands.train.command", "torch._dynamo", "numba"]
)


def run_with_fault(arguments, fault, *fault_arguments):
    """The exit code and what was printed."""
    read_end, write_end = PROCESSES.Pipe(duplex=False)
    state = Path.cwd(), os.environ.copy(), write_end
    process = PROCESSES.Process(target=_run_child, args=(*state, arguments, fault, fault_arguments))
    process.start()
    write_end.close()
    with open(read_end.fileno(), closefd=False) as pipe:
        output = pipe.read()
    process.join()
    return process.exitcode, output


def _run_child(directory, environment, output, arguments, fault, fault_arguments):
    from candidate_data.cli.app import app

    os.chdir(directory)
    os.environ.update(environment)
    sys.stdout = sys.stderr = open(output.fileno(), "w", buffering=1, closefd=False)  # noqa: SIM115
    fault(*fault_arguments)
    app(arguments)


def kill_at_change(change_number):
    """SIGKILL just before this many files have been renamed or deleted. Prints each change."""
    changes = []

    def on_audit_event(event, arguments):
        if event in ("os.rename", "os.remove") and "work/" in str(arguments[0]).removeprefix(
            str(Path.cwd())
        ):
            changes.append(event)
            if len(changes) == change_number:
                os.kill(os.getpid(), signal.SIGKILL)
            print("<change>")

    sys.addaudithook(on_audit_event)


def limit_file_size():
    """Writes fail part of the way through, as they do on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))


def drop_capabilities():
    """Root ignores file modes until it drops its capabilities."""
    if os.geteuid() == 0:
        header, no_capabilities = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()
        assert ctypes.CDLL(None).capset(header, no_capabilities) == 0
