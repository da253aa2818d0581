"""A minimal kernel that tests whether Triton can compile and launch one."""

import torch
import triton
import triton.language as tl


@triton.jit
def _store_one(output):
    tl.store(output, 1.0)


def run_self_test(device: torch.device) -> None:
    output = torch.zeros(1, device=device)
    _store_one[(1,)](output)
    if output.item() != 1:
        raise RuntimeError(f"A test kernel stored {output.item()} instead of 1.")
