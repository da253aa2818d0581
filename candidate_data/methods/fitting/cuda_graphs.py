"""CUDA graphs: one call launches all kernels, whose launch time bounds a small network's step."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from candidate_data.methods.compute.devices import are_fast_paths_enabled
from candidate_data.methods.fitting import transforms
from candidate_data.methods.fitting.transforms import BatchTransform

_STATIC_MODULES = (
    "candidate_data.methods.networks",
    "candidate_data.methods.linear_head",
    "timm.layers",
    "timm.models.resnet",
    "timm.models.vision_transformer",
    "torch.nn.modules",
    "torchvision.models.resnet",
)


def is_capturable(network: nn.Module, transform: BatchTransform, device: torch.device) -> bool:
    """Whether a training step may use fused kernels and a CUDA graph."""
    return are_fast_paths_enabled(device) and is_static(network, transform)


def is_static(network: nn.Module, transform: BatchTransform) -> bool:
    """Whether every step is known to launch the same kernels.

    Tracing or capturing other code could silently freeze its Python state or random numbers.
    """

    def is_known(module: nn.Module) -> bool:
        package = f"{type(module).__module__}."
        has_hooks = any(hooks for name, hooks in vars(module).items() if name.endswith("_hooks"))
        is_patched = has_hooks or "forward" in vars(module)
        # Without a momentum, batch normalisation reads its step count on the host.
        reads_device = getattr(module, "momentum", 0) is None
        is_listed = any(package.startswith(f"{name}.") for name in _STATIC_MODULES)
        return is_listed and not is_patched and not reads_device

    static_types = transforms.ImageTransform, transforms.IdentityTransform
    return type(transform) in static_types and all(map(is_known, network.modules()))


class CapturedFunction:
    """A function of tensors, replayed for arguments of the shapes that it was captured with.

    Capturing executes nothing. Functions that share a `pool` overwrite each other's results.
    """

    def __init__(
        self,
        function: Callable[..., tuple[Tensor, Tensor]],
        examples: Sequence[Tensor],
        stream: torch.cuda.Stream,
        pool: tuple[int, int],
    ) -> None:
        self._arguments = [example.clone() for example in examples]
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, pool, stream, capture_error_mode="thread_local"):  # type: ignore[arg-type]
            self._results = function(*self._arguments)

    def __call__(self, *arguments: Tensor) -> tuple[Tensor, Tensor]:
        for destination, argument in zip(self._arguments, arguments, strict=True):
            destination.copy_(argument)
        self._graph.replay()
        return self._results
