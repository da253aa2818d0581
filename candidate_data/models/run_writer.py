"""Writes a run directory. `dataset.runs` reads it."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors.torch import save
from torch import nn

from candidate_data.dataset import runs
from candidate_data.dataset.files import lock_or_raise, save_array_batches, write_atomically
from candidate_data.methods.compute.matrices import Matrix, iterate_chunks
from candidate_data.methods.fitting.loop import EpochResult


@dataclass(frozen=True)
class CheckpointFile:
    path: Path

    def load(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        with runs.translate_read_errors(self.path, RuntimeError, UnpicklingError):
            state: dict[str, Any] = torch.load(self.path, map_location="cpu", weights_only=True)
        return state

    def save(self, state: dict[str, Any]) -> None:
        content = io.BytesIO()
        torch.save(state, content)
        _write_bytes(self.path, content.getbuffer())


def _write_bytes(path: Path, content: bytes | memoryview) -> None:
    """From memory, because torch and safetensors would hide a full disk in errors of their own."""
    with write_atomically(path) as temporary:
        temporary.write_bytes(content)


class RunWriter:
    def __init__(self, path: Path) -> None:
        self.path, self.checkpoints = path, CheckpointFile(path / "checkpoint.pt")

    @property
    def is_finished(self) -> bool:
        return all((self.path / name).exists() for name in (runs.RUN_FILE, runs.WEIGHTS_FILE))

    @contextmanager
    def lock_directory(self) -> Iterator[None]:
        """An exclusive lock. If the block raises no error, the checkpoint is deleted."""
        self.path.mkdir(parents=True, exist_ok=True)
        message = f"Another command is training {self.path}. Wait for it, or change a setting."
        with lock_or_raise(self.path / ".lock", message):
            for stale_file in self.path.rglob(".*.tmp"):
                stale_file.unlink()
            yield
            self.checkpoints.path.unlink(missing_ok=True)

    def write_table(self, name: str | Path, table: pd.DataFrame) -> None:
        with write_atomically(self.path / name) as temporary:
            table.to_parquet(temporary, index=False, compression="zstd")

    def write_epoch(self, epoch: EpochResult) -> None:
        parts = [vars(epoch.scores[name]) for name in ("train", "holdout") if name in epoch.scores]
        table = pd.concat(map(pd.DataFrame, parts))
        self.write_table(runs.get_epoch_path(Path(), epoch.number), table)

    def write_probabilities(self, probabilities: Matrix) -> None:
        parts = iterate_chunks(len(probabilities), "Saving predictions")
        batches = (probabilities[rows].astype(np.float16) for rows in parts)
        save_array_batches(self.path / runs.PROBABILITIES_FILE, len(probabilities), batches)

    def write_weights(self, network: nn.Module) -> None:
        # Copies, because safetensors takes neither channels-last nor tied tensors.
        weights = {
            name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
            for name, tensor in network.state_dict().items()
        }
        _write_bytes(self.path / runs.WEIGHTS_FILE, save(weights))

    def write_summary(self, summary: dict[str, Any]) -> None:
        _write_bytes(self.path / runs.RUN_FILE, json.dumps(summary, indent=2, default=str).encode())
