"""Selection of the device and the precision. Importing this module imports torch."""

import logging
import os
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import torch

from candidate_data.errors import InputError
from candidate_data.execution import has_nvidia_driver

log = logging.getLogger(__name__)

# CUDA compute capabilities. Below 7.0 there are no tensor cores, and float16 is no faster.
FLOAT16_CAPABILITY, BFLOAT16_CAPABILITY, TRITON_CAPABILITY = (7, 0), (8, 0), (8, 0)
FAST_PATHS_VARIABLE = "CANDIDATE_DATA_FAST_CUDA"
_INSTALL_ADVICE = "Install a torch build for this GPU: see pytorch.org/get-started."


def select_device(name: str = "auto") -> torch.device:
    """`auto` is CUDA, else MPS, else the CPU. Under torchrun, each rank gets its own GPU."""
    device_type, _, number = name.strip().lower().partition(":")
    if device_type == "auto":
        return _select_default_device()
    if device_type == "cuda" and (number.isdecimal() or not number):
        index = int(number or _get_local_rank())
        if problem := diagnose_cuda(index):
            raise InputError(f"Cannot use --device {name}: {problem}")
        torch.cuda.set_device(index)
        return torch.device(device_type, index)
    backends = {"cuda": torch.cuda, "mps": torch.backends.mps, "cpu": torch.cpu}
    available = [key for key, backend in backends.items() if backend.is_available()]
    if device_type not in available or number not in ("", "0"):
        raise InputError(f"There is no device {name!r}. Set --device to {' or '.join(available)}.")
    return torch.device(device_type)


def _get_local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", "0"))


def _select_default_device() -> torch.device:
    # A rank without a GPU of its own is an error, because all ranks must use one device type.
    if torch.cuda.is_available() and (_get_local_rank() or not diagnose_cuda(0)):
        return select_device("cuda")
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not is_hidden and (torch.cuda.is_available() or has_nvidia_driver()):
        _warn_once(f"Using the CPU, not the GPU: {diagnose_cuda(0)}")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


@cache
def diagnose_cuda(index: int) -> str | None:
    """Why GPU `index` cannot run a kernel, with the remedy; None if it can."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} is a CPU-only build. {_INSTALL_ADVICE}"
    if not torch.cuda.is_available():
        return (
            f"torch {torch.__version__} finds no GPU. Check CUDA_VISIBLE_DEVICES, and that "
            f"`nvidia-smi` shows a driver for CUDA {torch.version.cuda}."
        )
    if index >= (count := torch.cuda.device_count()):
        return f"there is no device cuda:{index}; the GPUs are cuda:0 to cuda:{count - 1}."
    try:
        torch.ones(1, device=f"cuda:{index}").item()
    except RuntimeError as error:
        cause = summarise_error(error)
        if "no kernel image" not in cause:
            return f"cuda:{index} failed a test kernel ({cause}). Check it with `nvidia-smi`."
        major, minor = torch.cuda.get_device_capability(index)
        return (
            f"torch {torch.__version__} has no kernels for {torch.cuda.get_device_name(index)} "
            f"(compute capability {major}.{minor}). {_INSTALL_ADVICE}"
        )
    return None


def summarise_error(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


def are_fast_paths_enabled(device: torch.device) -> bool:
    """CUDA graphs, Triton kernels and overlapped copies are opt-in until a GPU has tested them."""
    return device.type == "cuda" and os.environ.get(FAST_PATHS_VARIABLE) == "1"


def is_triton_usable(device: torch.device) -> bool:
    return are_fast_paths_enabled(device) and _test_triton(device)


@cache
def _test_triton(device: torch.device) -> bool:
    """Triton is absent outside Linux, and needs a C compiler to launch a kernel."""
    if torch.cuda.get_device_capability(device) < TRITON_CAPABILITY:
        return False
    try:
        from candidate_data.methods.kernels.self_test import run_self_test

        run_self_test(device)
    except Exception as error:  # Triton's compiler, driver and launcher share no base class.
        log.warning(
            "Triton cannot run (%s), so slower torch kernels are used. "
            "It needs the triton package, a C compiler and Python's headers.",
            summarise_error(error),
        )
        return False
    return True


def has_cpu_capability(name: str) -> bool:
    """`name` is `avx512_bf16` or `avx512_vnni`."""
    if hasattr(torch.cpu, "get_capabilities"):
        return bool(torch.cpu.get_capabilities().get(name))
    private_name = {"avx512_bf16": "_is_avx512_bf16_supported", "avx512_vnni": "_is_vnni_supported"}
    return bool(getattr(torch.cpu, private_name[name], bool)())


def select_compute_dtype(device: torch.device) -> torch.dtype:
    """The fastest floating-point type that `device` has hardware for."""
    if device.type == "cuda":
        capability = torch.cuda.get_device_capability(device)
        if capability >= BFLOAT16_CAPABILITY:
            return torch.bfloat16
        return torch.float16 if capability >= FLOAT16_CAPABILITY else torch.float32
    is_fast = device.type == "cpu" and has_cpu_capability("avx512_bf16")
    return torch.bfloat16 if is_fast else torch.float32


def split_inference_dtype(dtype: torch.dtype) -> tuple[torch.dtype, torch.dtype]:
    """The dtypes of a frozen network's weights and of `autocast`, to compute in `dtype`.

    float16 can overflow in a normalisation, which autocast keeps in float32.
    """
    return (torch.float32, dtype) if dtype == torch.float16 else (dtype, torch.float32)


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    if dtype == torch.float32:
        return nullcontext()
    # Cached casts of the weights would be missing from a CUDA graph.
    return torch.autocast(device.type, dtype, cache_enabled=False)


def select_memory_format(device: torch.device) -> torch.memory_format:
    """On MPS, channels-last batch normalisation has crashed and has given wrong gradients."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def move_to_device(network: torch.nn.Module, device: torch.device) -> torch.nn.Module:
    return network.to(device, memory_format=select_memory_format(device))  # type: ignore[call-overload]
