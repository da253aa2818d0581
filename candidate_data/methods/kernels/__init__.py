"""Triton kernels. Triton is optional: import a kernel only after `devices.is_triton_usable`."""
