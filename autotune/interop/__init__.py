"""Kernels inside PyTorch and JAX. Neither is imported until its arrays come."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from autotune.interop.invocation import Invocation
from autotune.runtime.arrays import framework_of

if TYPE_CHECKING:
    from autotune.frontend.forms import Form
    from autotune.kernels.base import Kernel

_PACKAGES = {
    "jax": "autotune.interop.jax",
    "numpy": "autotune.interop.misaligned",
    "torch": "autotune.interop.pytorch",
}


def hand_over(kernel: Kernel, form: Form | None, leaves: tuple[Any, ...]) -> Any:
    """The core calls this when it cannot read a framework's value by itself, and when PyTorch
    observes its operators. It gives the call's result, or NotImplemented for a plain launch."""
    for framework in dict.fromkeys(map(framework_of, leaves)):
        if framework in _PACKAGES:
            result = _taker(framework)(Invocation(kernel, form, leaves))
            if result is not NotImplemented:
                return result
    return NotImplemented


@functools.cache
def _taker(framework: str) -> Callable[[Invocation], Any]:
    return importlib.import_module(_PACKAGES[framework]).take  # type: ignore[no-any-return]
