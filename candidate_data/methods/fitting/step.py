"""One training step, executed in the fastest way that the network and the device allow."""

import logging
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from candidate_data.errors import CandidateDataError
from candidate_data.methods.compute import device_memory, devices
from candidate_data.methods.fitting.config import TrainingConfig
from candidate_data.methods.fitting.cuda_graphs import CapturedFunction, is_capturable
from candidate_data.methods.fitting.distributed import get_world_size
from candidate_data.methods.fitting.fusion import fuse_batch_norms
from candidate_data.methods.fitting.optimizers import Optimizer
from candidate_data.methods.fitting.transforms import BatchTransform

log = logging.getLogger(__name__)

CompileMode = bool | Literal["auto"]
"""`auto` compiles if it can, and otherwise warns and continues uncompiled."""
LossFunction = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""From logits and row indices to two sums: the loss to minimise, and the loss to report."""

MIN_MICRO_BATCH_SIZE = 4  # Even parts then have 2 rows or more, as batch normalisation needs.
# Evaluation cannot use a graph's memory, so this fraction is kept out of it.
RESERVED_MEMORY_FRACTION = 0.1


class Batch(NamedTuple):
    """This rank's part of a batch that has `total_row_count` rows over all ranks."""

    rows: Tensor
    inputs: Tensor
    total_row_count: int


@dataclass(frozen=True)
class ExecutionInfo:
    """How the steps ran. `micro_batch_size` is None if no batch was split."""

    precision: str
    compiled: bool
    cuda_graph: bool
    fused_batch_norm: bool
    micro_batch_size: int | None


class TrainingStep:
    """Augmentation, forward pass, backward pass and weight update. Call `prepare` first."""

    def __init__(
        self,
        network: nn.Module,
        compute_loss: LossFunction,
        config: TrainingConfig,
        transform: BatchTransform,
        device: torch.device,
        compiled: CompileMode = False,
    ) -> None:
        self._network, self._compute_loss, self._transform = network, compute_loss, transform
        self._batch_size, self._device, self._compiled = config.batch_size, device, compiled
        self._dtype, self._world_size = devices.select_compute_dtype(device), get_world_size()
        self._optimizer = Optimizer(network, config, device, self._dtype)
        self._batcher = device_memory.MicroBatcher(MIN_MICRO_BATCH_SIZE)
        self._graphs: dict[int, CapturedFunction] = {}
        static = is_capturable(network, transform, device)
        # A CUDA graph cannot hold DDP's overlapped communication.
        self._use_graphs = static and self._world_size == 1
        has_norms = any(type(module) is nn.BatchNorm2d for module in network.modules())
        self.is_fused = static and has_norms and not compiled and devices.is_triton_usable(device)
        self._module = fuse_batch_norms(network, training=True) if self.is_fused else network
        if self._world_size > 1:
            self._module = DistributedDataParallel(self._module)
            # The caller synchronises them once an epoch, so a warm-up needs no other rank.
            self._module.broadcast_buffers = False
        self._compiled_module = torch.compile(self._module, dynamic=False) if compiled else None

    def describe_execution(self) -> ExecutionInfo:
        return ExecutionInfo(
            precision=str(self._dtype).removeprefix("torch."),
            compiled=self._compiled_module is not None,
            cuda_graph=bool(self._graphs),
            fused_batch_norm=self.is_fused,
            micro_batch_size=self._batcher.size if self._batcher.size < self._batch_size else None,
        )

    def prepare(self, examples: Sequence[Batch]) -> None:
        """Compile, choose the micro-batch size and capture, given a batch of each size."""
        self._module.train()
        if self._device.type != "cuda" and not self._compiled:
            return
        buffers = [(buffer, buffer.clone()) for buffer in self._network.buffers()]
        examples = sorted(examples, key=lambda batch: -len(batch.rows))
        row_count = len(examples[0].rows)
        self._batcher.retry_until_fit(partial(self._warm_up_and_capture, examples), row_count)
        for buffer, saved in buffers:
            buffer.copy_(saved)
        if micro_batch_size := self.describe_execution().micro_batch_size:
            log.warning(
                "A batch of %d rows exceeds the GPU's memory, so gradients are accumulated over "
                "micro-batches of %d. Batch normalisation uses the statistics of each micro-batch.",
                row_count,
                micro_batch_size,
            )

    def _warm_up_and_capture(self, examples: Sequence[Batch]) -> None:
        self._optimizer.clear_gradients()
        if not self._use_graphs:
            self._warm_up(examples[0])
            return
        available_bytes = device_memory.get_available_bytes(self._device)
        reserved_bytes = int(RESERVED_MEMORY_FRACTION * available_bytes)
        reserve = torch.empty(reserved_bytes, dtype=torch.uint8, device=self._device)
        stream, pool = torch.cuda.Stream(self._device), torch.cuda.graph_pool_handle()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for example in examples:
                self._warm_up(example)
        torch.cuda.synchronize()
        self._graphs = {
            len(rows): CapturedFunction(
                partial(self._execute, total_row_count=total), (rows, inputs), stream, pool
            )
            for rows, inputs, total in examples
        }
        del reserve
        torch.cuda.empty_cache()

    def _warm_up(self, example: Batch) -> None:
        try:
            self._compute_gradients(example, synchronise=False)
        except Exception as error:  # The compiler's layers share no public base class.
            if self._compiled_module is None or device_memory.is_out_of_memory(error):
                raise
            cause, self._compiled_module = devices.summarise_error(error), None
            self._warm_up(example)  # An error of the network itself is raised here.
            if self._compiled != "auto":
                raise CandidateDataError(
                    f"--compile failed: {cause} It needs a C compiler, and Triton on a GPU. "
                    "Use --no-compile."
                ) from error
            log.warning("torch.compile failed, so the network runs uncompiled: %s", cause)
        self._optimizer.clear_gradients()

    def start_epoch(self) -> None:
        self._network.train()
        self._module.train()

    def __call__(self, batch: Batch, learning_rate: float) -> tuple[Tensor, Tensor]:
        """The summed loss and the logits, which the next call may overwrite."""
        self._optimizer.set_learning_rate(learning_rate)
        if self._graphs:
            return self._graphs[len(batch.rows)](batch.rows, batch.inputs)
        if self._world_size > 1:  # A rank cannot retry a step that the other ranks have joined.
            return self._execute(*batch)
        # A text batch can be longer, and need more memory, than those before it.
        return self._batcher.retry_until_fit(partial(self._execute, *batch), len(batch.rows))

    def _execute(self, rows: Tensor, inputs: Tensor, total_row_count: int) -> tuple[Tensor, Tensor]:
        results = self._compute_gradients(Batch(rows, inputs, total_row_count), synchronise=True)
        self._optimizer.update_weights()
        return results

    def _compute_gradients(self, batch: Batch, synchronise: bool) -> tuple[Tensor, Tensor]:
        self._optimizer.clear_gradients()
        # An odd-sized last batch is not worth a compilation of its own.
        compiled = self._compiled_module if batch.total_row_count == self._batch_size else None
        forward = self._module if compiled is None else compiled
        part_count = self._batcher.count_parts(len(batch.rows))
        parts = zip(*(part.tensor_split(part_count) for part in batch[:2]), strict=True)
        losses, logits = [], []
        for number, (rows, inputs) in enumerate(parts, start=1):
            is_local = self._world_size > 1 and not (synchronise and number == part_count)
            with self._module.no_sync() if is_local else nullcontext():  # type: ignore[operator]
                augmented = self._transform(inputs, training=True)
                with devices.autocast(self._device, self._dtype):
                    outputs = forward(augmented).float()
                objective, loss = self._compute_loss(outputs, rows)
                # DDP averages over ranks, whose parts of a batch may differ by a row.
                scale = self._world_size / batch.total_row_count
                self._optimizer.accumulate_gradients(objective * scale)
            losses.append(loss.detach())
            logits.append(outputs.detach())
        return sum(losses[1:], losses[0]), torch.cat(logits)

    def get_state(self) -> dict[str, Any]:
        return self._optimizer.get_state() | {"micro_batch_size": self._batcher.size}

    def load_state(self, state: dict[str, Any]) -> None:
        """Call before `prepare`, because it replaces tensors that a graph would refer to."""
        self._optimizer.load_state(state)
        self._batcher.size = state["micro_batch_size"]
