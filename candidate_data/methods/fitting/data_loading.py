"""Batches of rows on the device: resident there if they fit, else prefetched by threads."""

import os
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from candidate_data.methods.compute.device_memory import get_available_bytes
from candidate_data.methods.compute.devices import are_fast_paths_enabled
from candidate_data.methods.compute.matrices import Matrix

HOST_RESIDENT_BYTES = 512 * 2**20
GPU_RESIDENT_FRACTION = 0.4
MAX_READER_THREADS = 16
MAX_QUEUED_BATCHES = 2
MAX_COPY_ROWS = 4096


@dataclass(frozen=True)
class Examples:
    """`labels` are (N,) class indices. `targets`, if given, are (N, C) and replace them in the
    loss, where each row is weighted by the sum of its target."""

    inputs: Matrix
    labels: np.ndarray
    targets: Matrix | None = None

    def __len__(self) -> int:
        return len(self.labels)


class BatchLoader:
    def __init__(self, inputs: Matrix, device: torch.device, *, is_reused: bool = True) -> None:
        self._inputs, self.device = inputs, device
        fits = is_reused and len(inputs) * inputs[np.arange(1)].nbytes <= _get_byte_limit(device)
        self.resident_inputs = self._load_all_rows() if fits else None

    def iterate_batches(self, batches: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each batch of row indices with its inputs, both on the device."""
        on_device = torch.cat(list(batches)).to(self.device).split([len(b) for b in batches])
        if (resident := self.resident_inputs) is None:
            return zip(on_device, self._stream_batches(batches), strict=True)
        return ((rows, resident.index_select(0, rows)) for rows in on_device)

    def _load_all_rows(self) -> Tensor:
        first, row_count = self._read_batch(torch.arange(1)), len(self._inputs)
        resident = first.new_empty(row_count, *first.shape[1:], device=self.device)
        chunks = torch.arange(row_count).split(min(MAX_COPY_ROWS, 2**24 // first.nbytes + 1))
        for rows, chunk in zip(chunks, self._stream_batches(chunks), strict=True):
            resident[int(rows[0]) : int(rows[-1]) + 1] = chunk
        return resident

    def _read_batch(self, rows: Tensor) -> Tensor:
        batch = torch.from_numpy(np.ascontiguousarray(self._inputs[rows.numpy()]))
        return batch.pin_memory() if self.device.type == "cuda" else batch

    def _stream_batches(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        loaded = self._prefetch_batches(batches)
        if are_fast_paths_enabled(self.device):
            return _upload_asynchronously(loaded, self.device)
        return (batch.to(self.device) for batch in loaded)

    def _prefetch_batches(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        # Threads, not processes: decoders release the GIL, and callers need no __main__ guard.
        thread_count = min(MAX_READER_THREADS, os.cpu_count() or 1)
        pending = deque[Future[Tensor]]()
        with ThreadPoolExecutor(thread_count) as pool:
            for rows in batches:
                pending.append(pool.submit(self._read_batch, rows))
                if len(pending) > thread_count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()


def _upload_asynchronously(batches: Iterator[Tensor], device: torch.device) -> Iterator[Tensor]:
    """Copies each batch while the GPU works on the previous one."""
    copy_stream, compute_stream = torch.cuda.Stream(device), torch.cuda.current_stream(device)
    events = deque[torch.Event]()
    for batch in batches:
        with torch.cuda.stream(copy_stream):
            uploaded = batch.to(device)
        uploaded.record_stream(compute_stream)
        # Without this bound, the host would fill the GPU's memory with queued batches.
        events.append(compute_stream.record_event())
        if len(events) > MAX_QUEUED_BATCHES:
            events.popleft().synchronize()
        yield uploaded


def _get_byte_limit(device: torch.device) -> float:
    if device.type == "cuda":
        return GPU_RESIDENT_FRACTION * get_available_bytes(device)
    return HOST_RESIDENT_BYTES


def draw_epoch_batches(
    row_count: int, batch_size: int, seed: Sequence[int], rank_count: int
) -> list[Tensor]:
    """A permutation of the row indices, in batches that give each rank at least two rows."""
    order = torch.from_numpy(np.random.default_rng(seed).permutation(row_count))
    batches = list(order.split(max(batch_size, 2 * rank_count)))
    if len(batches) > 1 and len(batches[-1]) < 2 * rank_count:
        batches[-2:] = [torch.cat(batches[-2:])]
    return batches
