"""Sends a kernel wherever a function goes.

`pickle` sends a function by name. cloudpickle does so only where the receiver can import it, and
else sends its code. An object is not told which of them is at work, so a kernel that has a name
hands the pickler plain functions, named as its attributes, and shares their fate.
"""

from __future__ import annotations

import functools
import gc
import sys
from collections.abc import Callable, Iterator
from types import FrameType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

from autotune import _core
from autotune.functions import nested_codes, receive_sources, source_lines

if TYPE_CHECKING:
    from autotune.kernels.base import Kernel

_DOTTED_NAMES = 4  # an older protocol pickles the owner of an attribute along with it


class Courier:
    """A kernel's two functions. Sent by name, they give the receiver's kernel and no state. Sent
    by value, they give no kernel, and the state of a new one.

    They are two so that the new kernel exists before its state, which may lead back to it.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = _carrier(kernel, "kernel", _Parcel(kernel, lambda: None))
        self.state = _carrier(kernel, "state", _Parcel(None, lambda: _state_of(kernel)))


class _Parcel:
    """Holds one thing here, and another once it has been pickled."""

    def __init__(self, content: object, pack: Callable[[], object] | None = None) -> None:
        self.content, self._pack = content, pack

    def __reduce__(self) -> tuple[Any, ...]:
        return _Parcel, (self._pack and self._pack(),)


def _carrier(kernel: Kernel, name: str, parcel: _Parcel) -> Callable[[], Any]:
    def carrier() -> Any:
        return parcel.content

    carrier.__module__ = kernel.__module__
    carrier.__qualname__ = f"{kernel.__qualname__}._courier.{name}"
    return carrier


def reduced(kernel: Kernel, protocol: int) -> str | tuple[Any, ...]:
    """The answer to `__reduce_ex__`."""
    if not _is_found_by_name(kernel):
        return _blank, (type(kernel),), _state_of(kernel)
    if protocol < _DOTTED_NAMES:
        return kernel.__qualname__
    courier = kernel._courier
    return _found_or_blank, (type(kernel), courier.kernel), courier.state, None, None, _fill


def _is_found_by_name(thing: object) -> bool:
    path = getattr(thing, "__qualname__", "<no name>").split(".")
    module: object = sys.modules.get(thing.__module__)
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path, module) is thing


def _blank(kind: type[Kernel]) -> Kernel:
    from autotune.kernels.loop.twins import blank

    return blank(kind)


def _found_or_blank(kind: type[Kernel], carrier: Callable[[], Kernel | None]) -> Kernel:
    return carrier() or _blank(kind)


def _fill(kernel: Kernel, carrier: Callable[[], Any]) -> None:
    if (state := carrier()) is not None:
        kernel.__setstate__(state)


# The source of helpers. A function that is sent by value arrives as bytecode alone.


class _Sources:
    """Hands its texts to the process that unpickles it."""

    def __init__(self, texts: list[str]) -> None:
        self._texts = texts

    def __reduce__(self) -> tuple[Any, ...]:
        return receive_sources, (self._texts,)


def _state_of(kernel: Kernel) -> dict[str, Any]:
    functions = _sent_by_value(getattr(kernel, "__wrapped__", None))
    texts = {"".join(source_lines(function)) for function in functions}
    return kernel.__getstate__() | {"sources": _Sources(sorted(texts))}


def _sent_by_value(root: object) -> Iterator[FunctionType]:
    """The functions that this one leads to and no other process could import, and itself if it is
    such a one. Other kernels look after their own."""
    pending, seen = [root], set()
    for each in pending:
        if id(each) in seen or isinstance(each, _core.Launcher | ModuleType | FrameType):
            continue
        seen.add(id(each))
        if isinstance(each, FunctionType | type) and _is_importable(each):
            continue
        if isinstance(each, FunctionType):
            yield each
            names = (name for code in nested_codes(each.__code__) for name in code.co_names)
            pending += map(each.__globals__.get, names)
            pending += each.__closure__, each.__defaults__, each.__kwdefaults__, vars(each)
        else:
            pending += gc.get_referents(each)


def _is_importable(thing: FunctionType | type) -> bool:
    return thing.__module__ != "__main__" and _is_found_by_name(thing)
