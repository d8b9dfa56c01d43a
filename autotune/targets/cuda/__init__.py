"""NVIDIA's GPUs."""

from autotune.targets.backend import Backend
from autotune.targets.cuda.compiler import Nvrtc
from autotune.targets.cuda.printer import CudaPrinter

_CAPABILITIES = {
    "bins_bytes": 32 << 10,
    "private_bytes": 512 << 10,
    "has_shuffles": True,
    "has_prefetch": True,
    "has_carveout": True,
}
BACKEND = Backend(_CAPABILITIES, CudaPrinter, Nvrtc)
