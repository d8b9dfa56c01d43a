"""Reads the names that a kernel takes from outside, and remembers them to notice a change."""

from __future__ import annotations

from types import CellType, MethodType, ModuleType
from typing import Any

import numpy as np

from autotune import ir
from autotune.frontend import limits
from autotune.frontend.values import (
    DType,
    Object,
    Refusal,
    Rows,
    Value,
    constant,
    element_type,
)
from autotune.functions import MISSING, Guard

_FIXED_MODULES = ("math", "cmath", "numpy", "autotune")


class Captures:
    """The guards of one definition: what its translations assume about the world."""

    def __init__(self) -> None:
        self._guards: dict[tuple[int, str | None], tuple[Guard, object]] = {}
        self._tuples: dict[int, tuple[object, Value]] = {}
        self._inner_tables: dict[int, dict[str, object]] = {}

    @property
    def guards(self) -> tuple[Guard, ...]:
        return tuple(guard for guard, _ in self._guards.values())

    def hold(self) -> bool:
        """Whether every captured name still means what it did."""
        for key, ((holder, name, _), meaning) in self._guards.items():
            value = _read(holder, name)
            if _meaning(value) != meaning:
                return False
            self._guards[key] = (holder, name, value), meaning
        return True

    def name(self, function: Any, name: str) -> Value:
        """A free name of a function: from its closure, its module or the builtins."""
        if name in function.__code__.co_freevars:
            value = self.watch(function.__closure__[function.__code__.co_freevars.index(name)])
        elif (value := self.watch(function.__globals__, name)) is MISSING:
            value = function.__builtins__.get(name, MISSING)
        if value is MISSING:
            raise Refusal(f"the name '{name}' is not defined")
        return self.value(value, name)

    def attribute(self, holder: object, name: str) -> Value:
        if isinstance(holder, dict | list | set):
            raise Refusal(f"a kernel cannot use a {type(holder).__name__}; capture a tuple instead")
        value = getattr(holder, name, MISSING)
        if value is MISSING:
            owner = getattr(holder, "__name__", type(holder).__name__)
            raise Refusal(f"'{owner}' has no attribute '{name}'")
        if isinstance(value, MethodType) and value.__self__ is holder:
            # Each look-up makes a new method object, so watch the places it could come from.
            self.watch(holder if isinstance(holder, type) else type(holder), name)
            if isinstance(attributes := getattr(holder, "__dict__", None), dict):
                self.watch(attributes, name)
        elif not _is_fixed(holder):
            value = self.watch(holder, name)
        return self.value(value, name)

    def watch(self, holder: object, name: str | None = None) -> Any:
        value = _read(holder, name)
        self._guards[id(holder), name] = (holder, name, value), _meaning(value)
        return value

    def value(self, value: Any, label: str) -> Value:
        """What a Python object is to a kernel."""
        if isinstance(value, int | float | complex | np.number | np.bool_):
            return constant(value)
        if isinstance(value, np.ndarray):
            return self._table(value, label)
        if isinstance(value, tuple) and not hasattr(value, "_fields"):
            if id(value) not in self._tuples:
                _check_size(_count(value), label)
                self._tuples[id(value)] = value, tuple(self.value(item, label) for item in value)
            return self._tuples[id(value)][1]
        if isinstance(value, np.dtype) or (
            isinstance(value, type) and issubclass(value, np.generic)
        ):
            return DType(element_type(np.dtype(value)).name)
        return Object(value)

    def _table(self, array: Any, label: str) -> Value:
        _check_size(array.size, label)
        if isinstance(array, np.ma.MaskedArray):
            raise Refusal(f"'{label}' is a masked array; capture its .filled() instead")
        if not any(guard[2] is array for guard in self.guards):
            # No name holds this table, which is inside a tuple, yet its content may change.
            self.watch(self._inner_tables.setdefault(id(array), {"table": array}), "table")
        if array.ndim == 0:
            return constant(array[()])
        values = tuple(np.asarray(array).ravel().tolist())
        return Rows(ir.Table("", element_type(array.dtype).computed, array.shape, values, label))


def _is_fixed(holder: object) -> bool:
    if isinstance(holder, ModuleType):
        return holder.__name__.partition(".")[0] in _FIXED_MODULES
    return isinstance(holder, np.finfo | np.iinfo)


def _read(holder: object, name: str | None) -> Any:
    if isinstance(holder, CellType):
        try:
            return holder.cell_contents
        except ValueError:
            return MISSING
    if isinstance(holder, dict):
        return holder.get(name, MISSING)
    return getattr(holder, str(name), MISSING)


def _meaning(value: Any) -> object:
    """Equal for two objects if a translation made with one is right for the other."""
    if isinstance(value, np.ndarray) and value.size <= limits.TABLE_SIZE:
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, float | complex | np.generic):
        return type(value), np.asarray(value).tobytes()
    return (type(value), value) if isinstance(value, int | MethodType) else Object(value)


def _count(value: object) -> int:
    if not isinstance(value, tuple):
        return 1
    return len(value) if len(value) > limits.TABLE_SIZE else sum(map(_count, value))


def _check_size(size: int, label: str) -> None:
    if size > limits.TABLE_SIZE:
        raise Refusal(
            f"'{label}' has {size} elements, and a captured table may have {limits.TABLE_SIZE}; "
            "pass it as an array argument"
        )
