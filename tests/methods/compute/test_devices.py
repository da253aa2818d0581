import sys

import pytest
import torch

from candidate_data.errors import InputError
from candidate_data.methods.compute import devices
from candidate_data.methods.fitting.transforms import ImageTransform

CUDA = torch.device("cuda", 0)


@pytest.fixture(autouse=True)
def clear_caches(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    functions = (devices.diagnose_cuda, devices._test_triton, devices._warn_once)
    for function in functions:
        function.cache_clear()
    yield
    for function in functions:
        function.cache_clear()


def simulate_gpu(monkeypatch, capability):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: "Old Card")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)


def test_a_cpu_only_build_is_named_as_the_cause(monkeypatch, caplog):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match=r"CPU-only build\. Install"):
        devices.select_device("cuda")
    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: False)
    assert devices.select_device().type == "cpu"
    assert not caplog.records
    monkeypatch.setattr(devices, "has_nvidia_driver", lambda: True)
    assert devices.select_device().type == devices.select_device().type == "cpu"
    assert caplog.text.count("CPU-only build") == 1


def test_a_gpu_that_the_build_has_no_kernels_for_is_not_used(monkeypatch, caplog):
    def fail_to_launch(*arguments, **options):
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")

    simulate_gpu(monkeypatch, (6, 1))
    monkeypatch.setattr(torch, "ones", fail_to_launch)
    assert devices.select_device().type == "cpu"
    assert "no kernels for Old Card (compute capability 6.1)" in caplog.text
    with pytest.raises(InputError, match="no kernels for Old Card"):
        devices.select_device("cuda")


def test_a_rank_without_a_gpu_does_not_fall_back_to_the_cpu(monkeypatch):
    simulate_gpu(monkeypatch, (8, 0))
    monkeypatch.setenv("LOCAL_RANK", "1")
    with pytest.raises(InputError, match="no device cuda:1"):
        devices.select_device()


@pytest.mark.parametrize(
    ("capability", "expected"),
    [((6, 1), torch.float32), ((7, 5), torch.float16), ((8, 0), torch.bfloat16)],
)
def test_precision_depends_on_the_compute_capability(monkeypatch, capability, expected):
    simulate_gpu(monkeypatch, capability)
    assert devices.select_compute_dtype(CUDA) == expected


def test_a_missing_triton_gives_a_warning(monkeypatch, caplog):
    simulate_gpu(monkeypatch, (8, 0))
    monkeypatch.delitem(sys.modules, "candidate_data.methods.kernels.self_test", raising=False)
    monkeypatch.setitem(sys.modules, "triton", None)
    assert not devices.is_triton_usable(CUDA)
    assert not caplog.records  # Without the opt-in, Triton is not tried.
    monkeypatch.setenv(devices.FAST_PATHS_VARIABLE, "1")
    assert not devices.is_triton_usable(CUDA)
    assert "slower torch kernels" in caplog.text


def test_cpu_capabilities_need_no_private_function(monkeypatch):
    monkeypatch.delattr(torch.cpu, "get_capabilities", raising=False)
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: True, raising=False)
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported", raising=False)
    assert devices.has_cpu_capability("avx512_vnni")
    assert not devices.has_cpu_capability("avx512_bf16")


def test_networks_and_inputs_are_contiguous_on_mps(monkeypatch):
    mps_format = devices.select_memory_format(torch.device("mps"))
    for module in (devices, sys.modules[ImageTransform.__module__]):
        monkeypatch.setattr(module, "select_memory_format", lambda device: mps_format)
    network = devices.move_to_device(torch.nn.Conv2d(3, 8, 3), torch.device("cpu"))
    images = ImageTransform()(torch.zeros(2, 32, 32, 3, dtype=torch.uint8), training=True)
    assert network.weight.is_contiguous()
    assert images.is_contiguous()
