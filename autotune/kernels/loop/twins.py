"""Lets the copies of one kernel share their plans.

Dask and joblib unpickle a script's kernel anew for each task, and planning it takes far longer than
a launch. So a copy hands its first calls to a *twin*: a copy that this process keeps, under the
pickle of the kernel with all that it captures. Nothing else can reach the twin's captured values,
and a copy is pickled again at each such call, so a task that changes its own gets another twin.
"""

from __future__ import annotations

import functools
import io
import pickle
from typing import Any

import numpy as np

from autotune.kernels.base import Kernel
from autotune.kernels.loop.kernel import LoopKernel
from autotune.runtime.arrays import is_array
from autotune.runtime.dynamo import is_tracing, untraced
from autotune.runtime.options import portable

_CALLS = 32  # by then, pickling has cost about as much as planning would
_MOST_BYTES = 1 << 20
_MOST_TWINS = 64
# A pickle holds all the state of their objects. Of a user's class, that is not known.
_TRANSPARENT = ("builtins", "types", "functools", "numpy", "autotune")


class ReceivedKernel(LoopKernel):
    """It turns into a plain one, whose calls stay in C, once it has no use for a twin."""

    _calls = 0

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if is_tracing():
            return Kernel.__call__(self, *args, **kwargs)
        return self._call_twin(args, kwargs)

    @untraced
    def _call_twin(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._calls += 1
        is_portable = portable(self._settings) == self._settings
        may_share = self._calls <= _CALLS and is_portable and _is_data((args, kwargs))
        if not (may_share and (pickled := _whole_pickle(self))):
            self.__class__ = LoopKernel  # type: ignore[assignment]
            return LoopKernel.__call__(self, *args, **kwargs)
        twin = _twin(pickled)
        result = twin(*args, **kwargs)
        self._family.reports.update(twin._family.reports)
        return result


def blank(kind: type[Kernel]) -> Kernel:
    """For unpickling. Other kinds run the user's Python at a call, so they cannot have twins."""
    if kind not in (LoopKernel, ReceivedKernel):
        return kind.__new__(kind)
    kernel = LoopKernel.__new__(LoopKernel)  # which readies that class for calls in C
    kernel.__class__ = ReceivedKernel
    return kernel


def _is_data(value: object, levels: int = 4) -> bool:
    """A kernel may ask whether a function that it is given `is` one that it has captured."""
    if type(value) is tuple or type(value) is dict:
        members = value.values() if isinstance(value, dict) else value
        return levels > 0 and all(_is_data(each, levels - 1) for each in members)
    return value is None or np.isscalar(value) or is_array(value)


@functools.lru_cache(maxsize=_MOST_TWINS)
def _twin(pickled: bytes) -> LoopKernel:
    twin: LoopKernel = pickle.loads(pickled)
    twin.__class__ = LoopKernel
    return twin


def _whole_pickle(kernel: Kernel) -> bytes | None:
    """None if it might leave out something that the kernel reads, or is large."""
    file = io.BytesIO()
    try:
        _pickler()(file).dump(kernel)
    except Exception:  # whatever the cause, the kernel can plan by itself
        return None
    return file.getvalue() if file.tell() <= _MOST_BYTES else None


@functools.cache
def _pickler() -> Any:
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, thing: object) -> Any:
            kind = thing if isinstance(thing, type) else type(thing)
            if kind.__module__.partition(".")[0] not in _TRANSPARENT:
                raise pickle.PicklingError(kind)
            return super().reducer_override(thing)

    return Pickler
