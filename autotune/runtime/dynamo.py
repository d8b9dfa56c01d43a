"""What Dynamo, the tracer of `torch.compile`, may do with this package's functions.

None of this imports PyTorch. See csrc/python/dynamo.h, and `interop.pytorch.dynamo`.
"""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from autotune import _core

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_PROCESS = os.urandom(8).hex()  # an id means nothing to another, and so to a cache on disk


class _Kept:
    """By attribute, which Dynamo reads when it gets there. A dict it would read just once."""


kept = _Kept()
"""The objects that graphs refer to."""


def keep(value: object) -> str:
    """Its name in `kept`. From there Dynamo can guard it, unlike a constant function's result."""
    setattr(kept, name := f"object_{_PROCESS}_{id(value)}", value)
    return name


def is_tracing() -> bool:
    """Whether Dynamo is reading the caller's code, in place of running it."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def untraced(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Like `torch.compiler.disable`: the graph ends before a call."""

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        result: Result = _core.call_untraced(function, args, kwargs)
        return result

    return call


def constant(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Like `torch.compiler.assume_constant_result`: Dynamo runs it, once, as it traces."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def folded(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Like `constant`, but the graph serves only those very objects as positional arguments."""

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        if is_tracing():
            result: Result = getattr(kept, _call_with(function, tuple(map(id, args)), kwargs))
        else:
            result = _core.call_untraced(function, args, kwargs)
        return result

    return call


def object_at(address: int) -> Any:
    """Dynamo hands a constant function no objects, but it knows their ids and keeps them alive."""
    import ctypes

    return ctypes.cast(address, ctypes.py_object).value


@constant
def _call_with(function: Callable[..., Any], ids: tuple[int, ...], keywords: dict[str, Any]) -> str:
    return keep(function(*map(object_at, ids), **keywords))
