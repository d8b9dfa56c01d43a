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
    """Like `constant`, but the graph serves only those very objects as positional arguments.

    It is `untraced` for an object that the traced code makes, and for a keyword that is no literal.
    """

    @functools.wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        is_folded = is_tracing() and _is_literal(kwargs)
        name = _call_with(function, tuple(map(id, args)), kwargs) if is_folded else ""
        result: Result = (
            getattr(kept, name) if name else _core.call_untraced(function, args, kwargs)
        )
        return result

    return call


def _is_literal(value: object) -> bool:
    if isinstance(value, tuple | list | dict):
        return all(map(_is_literal, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, str | int | float)


def traced_graph() -> Any:
    """For a constant function: Dynamo's record of the graph so far, and of the side effects."""
    return sys.modules["torch._dynamo.symbolic_convert"].InstructionTranslator.current_tx().output


def object_at(address: int) -> Any:
    """Dynamo hands a constant function no objects, but it knows their ids and keeps them alive."""
    import ctypes

    return ctypes.cast(address, ctypes.py_object).value


@constant
def _call_with(function: Callable[..., Any], ids: tuple[int, ...], keywords: dict[str, Any]) -> str:
    objects, effects = [*map(object_at, ids)], traced_graph().side_effects
    base = sys.modules["torch._dynamo.variables.base"]

    def is_stand_in(x: object) -> bool:
        """For what the traced code has made. By release, that is a blank or Dynamo's own record."""
        is_blank = x in effects and isinstance(effects[x].mutation_type, base.AttributeMutationNew)
        return is_blank or isinstance(x, base.VariableTracker)

    return "" if any(map(is_stand_in, objects)) else keep(function(*objects, **keywords))
