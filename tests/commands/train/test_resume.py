import contextlib
import itertools
import os
import shutil
from pathlib import Path

import pytest
import torch

import candidate_data as api
from candidate_data.dataset.files import write_atomically
from candidate_data.errors import CandidateDataError
from tests.commands.train.test_train import (
    FAST_OPTIONS,
    SMALL_MODEL_ADDRESS,
    kill_after_checkpoint,
    read_weights,
    write_images,
)
from tests.methods.fitting.test_loop import build_small_network


def test_a_killed_run_finishes_with_the_same_weights(dataset, spawn, cli, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]), prepend=os.pathsep)
    monkeypatch.setenv("OMP_NUM_THREADS", str(torch.get_num_threads()))
    shutil.copytree("data", "copy")
    flags = ["--model", SMALL_MODEL_ADDRESS, "--embed", "none", "--epochs", 40]
    flags += ["--stop", "none", "--json"]
    kill_after_checkpoint(spawn("train", "-d", "data", *flags), dataset)
    assert not dataset.snapshot().runs()
    resumed, uninterrupted = (cli("train", "-d", name, *flags) for name in ("data", "copy"))
    assert "Epoch 0:" in uninterrupted.stderr
    assert "Epoch 0:" not in resumed.stderr
    assert read_weights(resumed.json["run_dir"]) == read_weights(uninterrupted.json["run_dir"])
    assert dataset.snapshot().runs()[0].by_epoch("margin").shape == (40, 120)


def test_a_run_interrupted_at_any_write_gives_the_same_files(dataset, monkeypatch):
    options = FAST_OPTIONS | {"epochs": 2, "recipe": "robust", "embed": "none", "test": "test"}
    write_images("test", range(1000, 1006))
    dataset.save_settings("dedup", {"embed": "none"})

    def read_contents(run_dir):
        volatile_names = ("run.json", "curves.parquet", ".lock")
        files = [file for file in run_dir.rglob("*.*") if file.name not in volatile_names]
        return {file.name: file.read_bytes() for file in files}

    expected = read_contents(api.train(dataset, **options).run_dir)
    for failing_write in itertools.count():
        shutil.rmtree(dataset.runs_dir)
        writes = itertools.count()

        def write_or_interrupt(target, failing_write=failing_write, writes=writes):
            if next(writes) == failing_write:
                raise KeyboardInterrupt
            return write_atomically(target)

        with monkeypatch.context() as patch, contextlib.suppress(KeyboardInterrupt):
            patch.setattr("candidate_data.models.run_writer.write_atomically", write_or_interrupt)
            api.train(dataset, **options)
            break
        assert not dataset.snapshot().runs()
        assert read_contents(api.train(dataset, **options).run_dir) == expected
    assert failing_write >= len(expected)


def test_corrupt_run_files_are_named(dataset):
    run_dir = api.train(dataset, **FAST_OPTIONS).run_dir
    (run_dir / "weights.safetensors").write_bytes(read_weights(run_dir)[:100])
    with pytest.raises(CandidateDataError, match="safetensors is missing or damaged"):
        api.predict(dataset, "train", model=build_small_network)
    (run_dir / "run.json").write_text("{")
    with pytest.raises(CandidateDataError, match="json is missing or damaged"):
        api.status(dataset)
    (run_dir / "run.json").unlink()
    (run_dir / "checkpoint.pt").write_bytes(b"PK")
    with pytest.raises(CandidateDataError, match="pt is missing or damaged"):
        api.train(dataset, **FAST_OPTIONS)
