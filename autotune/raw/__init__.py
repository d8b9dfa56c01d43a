"""Kernels that are written in CUDA C++ or OpenCL C."""

from autotune.raw.kernel import cuda, opencl
from autotune.raw.launch import Launch

__all__ = ["Launch", "cuda", "opencl"]
