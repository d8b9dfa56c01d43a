"""Write a loop once, pass arrays of any layout, and get the memory bandwidth of the device."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

try:
    _import_module("autotune._core")
except ModuleNotFoundError as _error:
    if _error.name != "autotune._core":
        raise
    raise ImportError(
        f"autotune was imported from the folder {__path__[0]}, whose C core is not built for this "
        "Python. If that checkout hides an installed autotune, run from another directory, or with "
        "python -P. To build it in place, run pip install -e . in the checkout",
        name="autotune",  # so that python -m prints no traceback
    ) from None

from autotune.errors import CompileError, DeviceError, Error, KernelError, TuningError
from autotune.kernels.base import Kernel
from autotune.kernels.raw import Launch, cuda, opencl
from autotune.language import (
    atomic_add,
    atomic_cas,
    atomic_exchange,
    atomic_max,
    atomic_min,
    func,
    grid,
    local,
)
from autotune.runtime.counters import stats
from autotune.runtime.layouts import layout, permute_block
from autotune.runtime.options import configure

if _TYPE_CHECKING:
    from autotune.inspection.history import reports
    from autotune.inspection.measure import Benchmark, benchmark
    from autotune.inspection.orders import compare_layouts
    from autotune.interop.vjp import vjp
    from autotune.kernels.loop.kernel import from_pystencils, kernel, stencil
    from autotune.philox import rng
    from autotune.report import Report, Trial
    from autotune.report.plan import Plan
    from autotune.runtime.faults import synchronize
    from autotune.tuning.search.search import search

# Each of these is imported on first use, so that `import autotune` stays cheap.
_HOMES = {
    "Benchmark": "inspection.measure",
    "Plan": "report.plan",
    "Report": "report",
    "Trial": "report",
    "benchmark": "inspection.measure",
    "compare_layouts": "inspection.orders",
    "from_pystencils": "kernels.loop.kernel",
    "kernel": "kernels.loop.kernel",
    "reports": "inspection.history",
    "rng": "philox",
    "search": "tuning.search.search",
    "stencil": "kernels.loop.kernel",
    "synchronize": "runtime.faults",
    "vjp": "interop.vjp",
}

__all__ = [
    "Benchmark",
    "CompileError",
    "DeviceError",
    "Error",
    "Kernel",
    "KernelError",
    "Launch",
    "Plan",
    "Report",
    "Trial",
    "TuningError",
    "atomic_add",
    "atomic_cas",
    "atomic_exchange",
    "atomic_max",
    "atomic_min",
    "benchmark",
    "compare_layouts",
    "configure",
    "cuda",
    "from_pystencils",
    "func",
    "grid",
    "kernel",
    "layout",
    "local",
    "opencl",
    "permute_block",
    "reports",
    "rng",
    "search",
    "stats",
    "stencil",
    "synchronize",
    "vjp",
]

if not _TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'autotune' has no attribute {name!r}")
        value = globals()[name] = getattr(_import_module(f"autotune.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return __all__
