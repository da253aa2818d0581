"""NumPy, or torch on CUDA, behind one interface, for methods whose time goes to matrix products."""

from typing import Any

import numpy as np

from candidate_data.execution import has_nvidia_driver

DeviceArray = Any  # A NumPy array or a torch tensor.

# With `auto`, fewer rows take less time on the CPU than importing torch and starting CUDA.
MIN_AUTO_GPU_ROWS = 100_000


def sum_by_label(matrix: np.ndarray, labels: np.ndarray, class_count: int) -> np.ndarray:
    """(C, D): the sum of each class's rows of an (N, D) matrix."""
    from scipy import sparse

    cells = np.ones(len(labels), matrix.dtype), (labels, np.arange(len(labels)))
    return sparse.csr_array(cells, shape=(class_count, len(labels))) @ matrix


class Backend:
    """NumPy. `xp` is the array namespace; use only what NumPy and torch have in common."""

    xp: Any = np
    chunk_rows = 2048

    def upload(self, values: np.ndarray) -> DeviceArray:
        return values

    def download(self, values: DeviceArray) -> np.ndarray:
        return np.asarray(values)

    def sum_by_label(self, matrix: DeviceArray, labels: np.ndarray, class_count: int) -> np.ndarray:
        return sum_by_label(matrix, labels, class_count)

    def find_kth_largest(self, matrix: DeviceArray, k: int) -> np.ndarray:
        """Of each row. `matrix` may be reordered."""
        matrix.partition(-k, axis=1)
        return np.array(matrix[:, -k])


class TorchBackend(Backend):
    chunk_rows = 16_384

    def __init__(self, device: str) -> None:
        import torch

        self.xp, self._device = torch, device

    def upload(self, values: np.ndarray) -> DeviceArray:
        return self.xp.tensor(values, device=self._device)

    def download(self, values: DeviceArray) -> np.ndarray:
        return np.asarray(values.cpu())

    def sum_by_label(self, matrix: DeviceArray, labels: np.ndarray, class_count: int) -> np.ndarray:
        # A matrix product is deterministic, and index_add is not.
        one_hot = self.upload(np.arange(class_count)[:, None]) == self.upload(labels)
        return self.download(one_hot.to(matrix.dtype) @ matrix)

    def find_kth_largest(self, matrix: DeviceArray, k: int) -> np.ndarray:
        return self.download(matrix.topk(k).values[:, -1])


def select_backend(device: str, row_count: int) -> Backend:
    """torch is imported only if `device` may resolve to a GPU that is worth using."""
    is_gpu_useful = row_count >= MIN_AUTO_GPU_ROWS and has_nvidia_driver()
    if device == "cpu" or (device == "auto" and not is_gpu_useful):
        return Backend()
    from candidate_data.methods.compute.devices import select_device

    resolved = select_device(device)
    return TorchBackend(str(resolved)) if resolved.type == "cuda" else Backend()
