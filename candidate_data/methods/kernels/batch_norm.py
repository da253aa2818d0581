"""Batch normalisation, a residual addition and ReLU as one operation on channels-last tensors.

These layers are bound by memory traffic, and fusing them removes about half of it. A tensor is
read as a matrix with a row for each pixel and a column for each channel. Sizes and flags are
run-time arguments, so the same few compiled kernels serve every layer of every network. Sums are
reduced in a fixed order, without atomics, so results are reproducible.
"""

import math
from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor, nn

_TILE_ELEMENTS = 2048
_PROGRAMS_PER_MULTIPROCESSOR = 4  # In the reduction kernels.
_MAX_PARTIAL_COUNT = 1024
_RUN_TIME_ARGUMENTS = ["row_count", "channel_count", "partial_count", "has_residual", "has_relu"]

_kernel = triton.jit(do_not_specialize=_RUN_TIME_ARGUMENTS)


def apply_batch_norm(
    norm: nn.BatchNorm2d, inputs: Tensor, residual: Tensor | None, has_relu: bool
) -> Tensor:
    """`relu(norm(inputs) + residual)`. In evaluation mode it is not differentiable.

    `norm` must be affine, with running statistics and a momentum. `residual` must have the shape
    and dtype of `inputs`.
    """
    inputs = _as_channels_last(inputs)
    residual = None if residual is None else _as_channels_last(residual)
    if norm.training:
        return _BatchNorm.apply(inputs, norm.weight, norm.bias, residual, norm, has_relu)
    parameters = (norm.running_mean, norm.running_var, norm.weight, norm.bias, norm.eps)
    return _normalise_tensor(inputs, residual, parameters, has_relu)


def _as_channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last)


class _Tiling:
    """The launch configuration for one tensor. `arguments` are the last of each tiled kernel."""

    def __init__(self, tensor: Tensor) -> None:
        self.channel_count = tensor.shape[1]
        self.row_count = tensor.numel() // self.channel_count
        tile_channels = 32 if self.channel_count <= 32 else 64
        tile_rows = _TILE_ELEMENTS // tile_channels
        column_tiles = -(-self.channel_count // tile_channels)
        row_tiles = -(-self.row_count // tile_rows)
        multiprocessor_count = _count_multiprocessors(tensor.device)
        programs_per_column = _PROGRAMS_PER_MULTIPROCESSOR * multiprocessor_count // column_tiles
        self.partial_count = max(min(programs_per_column, row_tiles, _MAX_PARTIAL_COUNT), 1)
        self.elementwise_grid = (row_tiles * column_tiles,)
        self.reduction_grid = (self.partial_count * column_tiles,)
        alignment = math.gcd(self.channel_count, 8)
        self.arguments = (self.row_count, self.channel_count, alignment, tile_rows, tile_channels)


@cache
def _count_multiprocessors(device: torch.device) -> int:
    is_gpu = device.type == "cuda"  # Triton's interpreter runs on CPU tensors.
    return torch.cuda.get_device_properties(device).multi_processor_count if is_gpu else 1


def _normalise_tensor(
    inputs: Tensor, residual: Tensor | None, parameters: tuple[Any, ...], has_relu: bool
) -> Tensor:
    tiling, outputs = _Tiling(inputs), torch.empty_like(inputs)
    _normalise_tile[tiling.elementwise_grid](
        inputs, inputs if residual is None else residual, outputs, *parameters,
        int(residual is not None), int(has_relu), *tiling.arguments,
    )  # fmt: skip
    return outputs


class _BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        weight: Tensor,
        bias: Tensor,
        residual: Tensor | None,
        norm: nn.BatchNorm2d,
        has_relu: bool,
    ) -> Tensor:
        tiling = _Tiling(inputs)
        partials = weight.new_empty(2, tiling.channel_count, tiling.partial_count)
        mean, variance = torch.empty_like(weight), torch.empty_like(weight)
        _sum_moments[tiling.reduction_grid](
            inputs, partials, tiling.partial_count, *tiling.arguments
        )
        _finish_statistics[(tiling.channel_count,)](
            inputs, partials, mean, variance,
            norm.running_mean, norm.running_var, norm.num_batches_tracked, norm.momentum,
            tiling.partial_count, tiling.row_count, tiling.channel_count, _MAX_PARTIAL_COUNT,
        )  # fmt: skip
        parameters = (mean, variance, weight, bias, norm.eps)
        outputs = _normalise_tensor(inputs, residual, parameters, has_relu)
        ctx.eps, ctx.has_relu, ctx.has_residual = norm.eps, has_relu, residual is not None
        # Without a residual, the ReLU's mask is recomputed from the inputs.
        saved_outputs = outputs if has_relu and ctx.has_residual else None
        ctx.save_for_backward(inputs, saved_outputs, mean, variance, weight, bias)
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        inputs, outputs, *parameters = ctx.saved_tensors
        tiling, gradient = _Tiling(inputs), _as_channels_last(gradient)
        has_outputs = outputs is not None
        masked_gradient = torch.empty_like(inputs) if has_outputs else gradient
        partials = parameters[0].new_empty(2, tiling.channel_count, tiling.partial_count)
        _sum_gradients[tiling.reduction_grid](
            gradient, inputs, outputs if has_outputs else inputs, masked_gradient, partials,
            *parameters, ctx.eps,
            int(has_outputs), int(ctx.has_relu), tiling.partial_count, *tiling.arguments,
        )  # fmt: skip
        sums, input_gradient = partials.sum(2), torch.empty_like(inputs)
        _compute_input_gradient[tiling.elementwise_grid](
            masked_gradient, inputs, sums, input_gradient, *parameters, ctx.eps,
            int(ctx.has_relu and not has_outputs), *tiling.arguments,
        )  # fmt: skip
        residual_gradient = masked_gradient if ctx.has_residual else None
        return input_gradient, sums[1], sums[0], residual_gradient, None, None


@triton.jit
def _locate_program(channel_count, ALIGNMENT: tl.constexpr, TILE_CHANNELS: tl.constexpr):
    """This program's index along the rows, its channels, and `channel_count` again.

    The count's value is unchanged, but the compiler learns that it can vectorise the accesses.
    """
    column_tiles = tl.cdiv(channel_count, TILE_CHANNELS)
    channels = tl.program_id(0) % column_tiles * TILE_CHANNELS + tl.arange(0, TILE_CHANNELS)
    return tl.program_id(0) // column_tiles, channels, channel_count // ALIGNMENT * ALIGNMENT


@triton.jit
def _locate_tile(row_tile, channels, row_count, channel_count, TILE_ROWS: tl.constexpr):
    """Element offsets and their mask."""
    rows = row_tile * TILE_ROWS + tl.arange(0, TILE_ROWS)
    offsets = rows[:, None].to(tl.int64) * channel_count + channels[None, :]
    return offsets, (rows[:, None] < row_count) & (channels[None, :] < channel_count)


@triton.jit
def _load_tile(tensor, offsets, mask):
    return tl.load(tensor + offsets, mask, 0.0).to(tl.float32)


@triton.jit
def _load_channels(vector, channels, channel_count):
    return _load_tile(vector, channels[None, :], channels[None, :] < channel_count)


@triton.jit
def _load_parameters(mean, variance, weight, bias, eps, channels, channel_count):
    """Each channel's mean, inverse standard deviation, scale and bias."""
    inverse_std = tl.rsqrt(_load_channels(variance, channels, channel_count) + eps)
    return (
        _load_channels(mean, channels, channel_count),
        inverse_std,
        inverse_std * _load_channels(weight, channels, channel_count),
        _load_channels(bias, channels, channel_count),
    )


@triton.jit
def _store_partials(partials, first, second, index, channels, partial_count, channel_count):
    destination, mask = partials + channels * partial_count + index, channels < channel_count
    tl.store(destination, tl.sum(first, 0), mask)
    tl.store(destination + channel_count * partial_count, tl.sum(second, 0), mask)


@_kernel
def _sum_moments(
    inputs, partials, partial_count, row_count, channel_count,
    ALIGNMENT: tl.constexpr, TILE_ROWS: tl.constexpr, TILE_CHANNELS: tl.constexpr,
):  # fmt: skip
    """Sums relative to the first row, so that a large mean does not cancel the variance."""
    index, channels, channel_count = _locate_program(channel_count, ALIGNMENT, TILE_CHANNELS)
    origin = _load_channels(inputs, channels, channel_count)
    total = tl.zeros((TILE_ROWS, TILE_CHANNELS), tl.float32)
    total_squares = tl.zeros((TILE_ROWS, TILE_CHANNELS), tl.float32)
    row_tiles = tl.cdiv(row_count, TILE_ROWS)
    for step in range(index, row_tiles, partial_count):
        # Last rows first: the previous kernel left them in the L2 cache.
        offsets, mask = _locate_tile(
            row_tiles - 1 - step, channels, row_count, channel_count, TILE_ROWS
        )
        deviations = tl.where(mask, _load_tile(inputs, offsets, mask) - origin, 0.0)
        total += deviations
        total_squares += deviations * deviations
    _store_partials(partials, total, total_squares, index, channels, partial_count, channel_count)


@_kernel
def _finish_statistics(
    inputs, partials, mean, variance, running_mean, running_variance, batch_count, momentum,
    partial_count, row_count, channel_count, MAX_PARTIAL_COUNT: tl.constexpr,
):  # fmt: skip
    channel, indices = tl.program_id(0), tl.arange(0, MAX_PARTIAL_COUNT)
    offsets, mask = channel * partial_count + indices, indices < partial_count
    shift = tl.sum(_load_tile(partials, offsets, mask)) / row_count
    squares = tl.sum(_load_tile(partials + channel_count * partial_count, offsets, mask))
    batch_mean = tl.load(inputs + channel).to(tl.float32) + shift
    batch_variance = tl.maximum(squares / row_count - shift * shift, 0.0)
    tl.store(mean + channel, batch_mean)
    tl.store(variance + channel, batch_variance)
    unbiased_variance = batch_variance * row_count / tl.maximum(row_count - 1, 1)
    old_mean, old_variance = tl.load(running_mean + channel), tl.load(running_variance + channel)
    old_batch_count = tl.load(batch_count)
    tl.debug_barrier()  # Every warp reads the old values before one overwrites them.
    tl.store(running_mean + channel, old_mean + momentum * (batch_mean - old_mean))
    new_variance = old_variance + momentum * (unbiased_variance - old_variance)
    tl.store(running_variance + channel, new_variance)
    tl.store(batch_count, old_batch_count + 1, channel == 0)


@_kernel
def _normalise_tile(
    inputs, residual, outputs, mean, variance, weight, bias, eps,
    has_residual, has_relu, row_count, channel_count,
    ALIGNMENT: tl.constexpr, TILE_ROWS: tl.constexpr, TILE_CHANNELS: tl.constexpr,
):  # fmt: skip
    index, channels, channel_count = _locate_program(channel_count, ALIGNMENT, TILE_CHANNELS)
    offsets, mask = _locate_tile(index, channels, row_count, channel_count, TILE_ROWS)
    centre, _, scale, shift = _load_parameters(
        mean, variance, weight, bias, eps, channels, channel_count
    )
    values = (_load_tile(inputs, offsets, mask) - centre) * scale + shift
    values += _load_tile(residual, offsets, mask & (has_residual != 0))
    tl.store(outputs + offsets, tl.where((has_relu != 0) & (values < 0), 0.0, values), mask)


@_kernel
def _sum_gradients(
    gradient, inputs, outputs, masked_gradient, partials, mean, variance, weight, bias, eps,
    has_residual, has_relu, partial_count, row_count, channel_count,
    ALIGNMENT: tl.constexpr, TILE_ROWS: tl.constexpr, TILE_CHANNELS: tl.constexpr,
):  # fmt: skip
    """Partial gradients of the bias and the weight; with a residual, also `masked_gradient`."""
    index, channels, channel_count = _locate_program(channel_count, ALIGNMENT, TILE_CHANNELS)
    centre, inverse_std, scale, shift = _load_parameters(
        mean, variance, weight, bias, eps, channels, channel_count
    )
    bias_total = tl.zeros((TILE_ROWS, TILE_CHANNELS), tl.float32)
    weight_total = tl.zeros((TILE_ROWS, TILE_CHANNELS), tl.float32)
    row_tiles = tl.cdiv(row_count, TILE_ROWS)
    for step in range(index, row_tiles, partial_count):
        offsets, mask = _locate_tile(
            row_tiles - 1 - step, channels, row_count, channel_count, TILE_ROWS
        )
        residual_mask = mask & (has_residual != 0)
        centred = _load_tile(inputs, offsets, mask) - centre
        values = _load_tile(gradient, offsets, mask)
        saved = _load_tile(outputs, offsets, residual_mask)
        activations = tl.where(has_residual != 0, saved, centred * scale + shift)
        values = tl.where((has_relu != 0) & (activations <= 0), 0.0, values)
        tl.store(masked_gradient + offsets, values, residual_mask)
        bias_total += values
        weight_total += values * centred
    weight_total *= inverse_std
    _store_partials(
        partials, bias_total, weight_total, index, channels, partial_count, channel_count
    )


@_kernel
def _compute_input_gradient(
    gradient, inputs, sums, input_gradient, mean, variance, weight, bias, eps,
    has_relu, row_count, channel_count,
    ALIGNMENT: tl.constexpr, TILE_ROWS: tl.constexpr, TILE_CHANNELS: tl.constexpr,
):  # fmt: skip
    index, channels, channel_count = _locate_program(channel_count, ALIGNMENT, TILE_CHANNELS)
    offsets, mask = _locate_tile(index, channels, row_count, channel_count, TILE_ROWS)
    centre, inverse_std, scale, shift = _load_parameters(
        mean, variance, weight, bias, eps, channels, channel_count
    )
    mean_gradient = _load_channels(sums, channels, channel_count) / row_count
    slope = _load_channels(sums + channel_count, channels, channel_count) * inverse_std / row_count
    centred = _load_tile(inputs, offsets, mask) - centre
    values = _load_tile(gradient, offsets, mask)
    values = tl.where((has_relu != 0) & (centred * scale + shift <= 0), 0.0, values)
    tl.store(input_gradient + offsets, scale * (values - mean_gradient - centred * slope), mask)
