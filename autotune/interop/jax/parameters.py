"""How each leaf of a call gets through XLA to the kernel."""

from __future__ import annotations

import enum
import functools
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from autotune import _core
from autotune.runtime.arrays import DTYPES, describe

_PYTHON_TYPES: dict[str, Any] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
_PYTHON_DTYPES = {bool: "bool", int: "int64", float: "float64", complex: "complex128"}


class Source(enum.IntEnum):
    """The same as in csrc/python/site.h."""

    READ_BUFFER = 0
    WRITTEN_BUFFER = 1
    UNREAD_ARRAY = 2  # only its shape counts, so one element stands for all
    TRACED_NUMBER = 3
    GIVEN_NUMBER = 4
    CONSTANT = 5  # whatever else a raw kernel takes


class Parameter(NamedTuple):
    source: Source
    dtype: str = ""
    shape: tuple[int, ...] = ()
    is_weak: bool = False
    """Whether it is a Python number, or what JAX has made of one."""
    spelling: object = None
    """Of a constant."""

    @property
    def is_operand(self) -> bool:
        return self.source < Source.GIVEN_NUMBER

    @property
    def is_number(self) -> bool:
        return self.source in (Source.TRACED_NUMBER, Source.GIVEN_NUMBER)

    def number(self, value: Any) -> Any:
        """The value as a number of its type."""
        dtype = np.dtype(self.dtype)
        return (_PYTHON_TYPES[dtype.kind] if self.is_weak else dtype.type)(value)

    @property
    def for_core(self) -> tuple[int, str, tuple[int, ...], bool]:
        is_widened = self.is_weak and self.source is Source.TRACED_NUMBER
        dtype = _PYTHON_DTYPES[type(self.number(0))] if is_widened else self.dtype
        return self.source, dtype, self.shape, self.is_weak


def parameter_of(leaf: Any, path: str) -> Parameter:
    if isinstance(leaf, jax.Array):
        return _of_array(jax.typeof(leaf), path)
    if isinstance(leaf, np.number | np.bool_) and leaf.dtype.name in DTYPES:
        return Parameter(Source.GIVEN_NUMBER, leaf.dtype.name)
    value = (
        leaf
        if type(leaf) in (bool, float) or (type(leaf) is int and abs(leaf) < 2**63)
        else describe(leaf, path)
    )
    if isinstance(value, bytes):
        return Parameter(Source.CONSTANT, spelling=value)
    dtype = "uint64" if isinstance(value, int) and value >= 2**63 else _PYTHON_DTYPES[type(value)]
    return Parameter(Source.GIVEN_NUMBER, dtype, is_weak=True)


def _of_array(type: Any, path: str) -> Parameter:
    shape, dtype = type.shape, _name_of(type.dtype)
    if dtype not in DTYPES:
        raise TypeError(
            f"argument '{path}': expected one of the dtypes {', '.join(DTYPES)}, got {dtype}"
        )
    if len(shape) > _core.MAX_AXES or not all(isinstance(each, int) for each in shape):
        raise ValueError(
            f"argument '{path}': expected at most {_core.MAX_AXES} axes of known extents, "
            f"got the shape {shape}"
        )
    if type.weak_type and not shape:
        return Parameter(Source.TRACED_NUMBER, dtype, is_weak=True)
    return Parameter(Source.READ_BUFFER, dtype, shape)


_name_of = functools.cache(str)  # NumPy takes microseconds to name a dtype


def readings(parameters: Sequence[Parameter]) -> Iterator[tuple[Parameter, ...]]:
    """JAX has no numbers, only arrays with no axes. First these are what they were before JAX
    saw them; but a kernel may need them all to be numbers, or arrays."""
    yield tuple(parameters)
    for source in (Source.TRACED_NUMBER, Source.READ_BUFFER):
        yield tuple(
            Parameter(source, each.dtype, is_weak=each.is_weak and source is Source.TRACED_NUMBER)
            if each.is_operand and not each.shape and "float16" not in each.dtype
            else each
            for each in parameters
        )


def packed(parameters: Sequence[Parameter], leaves: Sequence[Any]) -> bytes:
    """The given numbers, each as the value of an `at_scalar`."""
    return b"".join(
        bytes_of(leaf)
        for parameter, leaf in zip(parameters, leaves, strict=True)
        if parameter.source is Source.GIVEN_NUMBER
    )


def bytes_of(number: Any) -> bytes:
    if isinstance(number, int | np.integer | np.bool_):
        return struct.pack("Q8x", int(number) % 2**64)
    return struct.pack("dd", number.real, number.imag)
