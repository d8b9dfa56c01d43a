"""How each array library makes a call's results and its arena. csrc/python/memory.c calls them."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autotune.runtime.arrays import DTYPES, is_instance


class Library(NamedTuple):
    """Where it can, it holds the library's own functions, so that a call runs no Python of ours."""

    empty: Callable[..., Any]
    """Takes a shape and the keyword `dtype`, and gives an array in C order."""
    takes_model: bool
    """Whether the call's first array comes before those."""
    dtypes: tuple[Any, ...]
    transpose: Callable[[Any, tuple[int, ...]], Any]
    finish: Callable[[Any, Any], Any] | None = None
    """Of the first array and a result, once it is filled."""
    has_scalars: bool = False


# NumPy knows bfloat16 by name once ml_dtypes is loaded.
_DTYPES = tuple(name if name == "bfloat16" else np.dtype(name) for name in DTYPES)


def library_of(model: Any) -> Library | None:
    """For every array of this type; None if we cannot make any."""
    if model is None or type(model) is np.ndarray:
        return Library(np.empty, False, _DTYPES, np.ndarray.transpose, has_scalars=True)
    if is_instance(model, "cupy", "ndarray"):
        ndarray = sys.modules["cupy"].ndarray
        return Library(ndarray, False, _DTYPES, ndarray.transpose)
    if is_instance(model, "torch", "Tensor"):
        torch = sys.modules["torch"]
        dtypes = tuple(getattr(torch, name) for name in DTYPES)
        return Library(torch.Tensor.new_empty, True, dtypes, torch.Tensor.permute)
    if is_instance(model, "pyopencl.array", "Array"):
        return Library(_opencl_empty, True, _DTYPES, _transposed)
    if is_instance(model, "jax", "Array"):
        return Library(_jax_empty, True, _DTYPES, _transposed, _to_jax)
    return None


def reworded(error: BaseException, shape: tuple[int, ...], dtype: str) -> BaseException:
    """What an allocator raised, as a MemoryError that its library's users can still catch."""
    if isinstance(error, MemoryError | TypeError) or not isinstance(error, Exception):
        return error
    own: type = type(error)
    kind = _also_memory_error(own) if isinstance(error, RuntimeError) else MemoryError
    exception = kind(f"cannot allocate {dtype}{list(shape)} for the kernel: {error}")
    exception.__cause__ = error
    return exception


@functools.cache
def _also_memory_error(kind: type) -> type[MemoryError]:
    return type(kind.__name__, (MemoryError, kind), {})


def _transposed(array: Any, axes: tuple[int, ...]) -> Any:
    return array.transpose(axes)


def _opencl_empty(model: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """NVIDIA's driver grants any size, and fails only when the buffer is used."""
    size, most = math.prod(shape) * np.dtype(dtype).itemsize, model.queue.device.global_mem_size
    if size > most:
        raise MemoryError(f"cannot allocate {size} bytes for the kernel: the device has {most}")
    return sys.modules["pyopencl.array"].Array(model.queue, shape, dtype, allocator=model.allocator)


def _jax_empty(model: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    """On the host, JAX does not promise to show an array's own memory."""
    (device,) = model.devices()
    if device.platform == "cpu":
        return np.empty(shape, dtype)
    return sys.modules["jax.numpy"].empty(shape, dtype, device=device)


def _to_jax(model: Any, array: Any) -> Any:
    return sys.modules["jax"].device_put(array, *model.devices())
