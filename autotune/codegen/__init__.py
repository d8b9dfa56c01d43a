"""From a thread's code to source text: one printer, with a dialect for each platform."""

from autotune.codegen.gpu import CudaPrinter, OpenCLPrinter
from autotune.codegen.host import HostPrinter
from autotune.codegen.kernel import ENTRY, Generated
from autotune.lower.thread import Thread

__all__ = ["ENTRY", "VERSION", "Generated", "generate"]

# Part of every winner's key. Raise it when the same configuration comes to mean other code.
VERSION = 1

_PRINTERS = {"cuda": CudaPrinter, "opencl": OpenCLPrinter, "cpu": HostPrinter}


def generate(thread: Thread, platform: str, bounds: tuple[int, int]) -> Generated:
    """`bounds` are CUDA's launch bounds."""
    return _PRINTERS[platform](thread, platform, bounds).generate()
