"""Describes structured arguments as a `Form`, and words what is wrong with them. The core then
recognises that form by itself."""

from __future__ import annotations

import dataclasses
import enum
import inspect
import math
from collections.abc import Iterable, Sequence
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np

from autotune import _core
from autotune._core import View
from autotune.frontend.forms import Form, Kind, Part
from autotune.runtime import arrays
from autotune.runtime.views import record_of

MOST_LEVELS = 16
MOST_PARTS = 4096  # also those with no leaves, of which shared tuples can make any number
_SEQUENCE_METHODS = ("__getitem__", "__iter__", "__len__", "__contains__", "__getattribute__")
_ADVICE: dict[type, str] = {
    list: "pass a tuple or an array",
    str: "pass an enum member, or capture the string",
}


def take_apart(names: Iterable[str], values: Sequence[Any]) -> tuple[Form | None, tuple[Any, ...]]:
    """The form and the leaves. There is no form if the arguments are their own leaves."""
    walk = _Walk()
    parts = tuple(walk.part(value, name, name) for name, value in zip(names, values, strict=True))
    if all(part.kind is Kind.LEAF for part in parts):
        return None, tuple(values)
    return Form(parts, tuple(walk.paths), tuple(walk.fields)), tuple(walk.leaves)


class _Walk:
    def __init__(self) -> None:
        self.leaves: list[Any] = []
        self.paths: list[str] = []
        self.fields: list[View | None] = []
        self._around: dict[int, str] = {}  # the path of each structure that is open, by its id
        self._count = 0

    def part(self, value: Any, key: str, path: str) -> Part:
        self._count_part(path)
        is_numpys = isinstance(value, np.number | np.bool_) and value.dtype.name in arrays.DTYPES
        if is_numpys or isinstance(value, int | float | complex) or arrays.framework_of(value):
            return self._leaf(value, key, path)
        if isinstance(value, View) or arrays.is_array(value):
            return self._array(value, key, path)
        if value is None or isinstance(value, enum.Enum) or _is_function(value):
            return Part(Kind.CONSTANT, value, key, path)
        if id(value) in self._around:
            raise ValueError(
                f"argument '{path}': it is '{self._around[id(value)]}', which holds it"
            )
        if len(self._around) == MOST_LEVELS:
            raise ValueError(f"argument '{path}': expected at most {MOST_LEVELS} levels of members")
        self._around[id(value)] = path
        part = self._structure(value, key, path)
        del self._around[id(value)]
        return part

    def _count_part(self, path: str) -> None:
        self._count += 1
        if self._count > MOST_PARTS:
            raise ValueError(f"argument '{path}': a call may have {MOST_PARTS} members in all")

    def _leaf(self, value: Any, key: str, path: str, field: View | None = None) -> Part:
        if len(self.leaves) == _core.MAX_ARGUMENTS:
            raise ValueError(
                f"argument '{path}': a kernel takes at most {_core.MAX_ARGUMENTS} arrays and "
                "numbers, and this is one more; pass many numbers as an array"
            )
        self.leaves.append(value)
        self.paths.append(path)
        self.fields.append(field)
        return Part(Kind.LEAF, type(value), key, path)

    def _structure(self, value: Any, key: str, path: str) -> Part:
        of = type(value)
        members: Iterable[tuple[Any, str, str]]
        if of is tuple:
            kind, members = Kind.TUPLE, ((x, "", f"{path}[{n}]") for n, x in enumerate(value))
        elif _is_named_tuple(of):
            named = zip(value, of._fields, strict=True)
            kind, members = Kind.TUPLE, ((x, name, f"{path}.{name}") for x, name in named)
        elif of is dict:
            entries = list(value.copy().items()) if len(value) <= MOST_PARTS else value.items()
            kind, members = Kind.DICT, ((x, _key(k, path), f"{path}[{k!r}]") for k, x in entries)
        elif dataclasses.is_dataclass(of):
            names = (field.name for field in dataclasses.fields(of))
            kind = Kind.DATACLASS
            members = ((_field(value, name, path), name, f"{path}.{name}") for name in names)
        else:
            advice = _ADVICE.get(of, "for several, pass a tuple, a dict or a dataclass")
            if hasattr(of, "__dask_graph__"):  # xarray's types have it too
                advice = "pass the kernel to dask.array.map_blocks or xarray.apply_ufunc"
            raise TypeError(
                f"argument '{path}': expected an array or a number, got {of.__name__}; {advice}"
            )
        parts = tuple(self.part(*member) for member in members)
        return Part(kind, of, key, path, parts, _absent(value, parts))

    # Records.

    def _array(self, value: Any, key: str, path: str) -> Part:
        view = _core.read(value, path)
        if not (isinstance(view, View) and (dtype := record_of(view))):
            return self._leaf(value, key, path)
        whole = View(0, (), (), "uint8", view.place, handle=view.record)
        part = self._records(value, dtype, dtype.itemsize, whole, key, path)
        if part.kind is Kind.UNREADABLE:
            raise type(part.of)(f"argument '{path}': {part.of}")
        return part

    def _records(
        self, value: Any, dtype: np.dtype[Any], size: int, at: View, key: str, path: str
    ) -> Part:
        """`at` has the bytes at which this dtype starts, in one outermost record of that size."""
        self._count_part(path)
        base, axes = dtype.base, len(dtype.shape)
        if len(at.shape) + axes > _core.MAX_AXES:
            raise ValueError(f"argument '{path}': expected at most {_core.MAX_AXES} axes")
        own = (base.itemsize * math.prod(dtype.shape[axis + 1 :]) for axis in range(axes))
        shape, strides = (*at.shape, *dtype.shape), (*at.strides, *own)

        def view(offset: int, name: str) -> View:
            return View(at.offset + offset, shape, strides, name, at.place, handle=at.handle)

        if fields := base.fields:
            members = tuple(
                self._records(
                    value, base[x], size, view(fields[x][1], "uint8"), x, f"{path}[{x!r}]"
                )
                for x in base.names or ()
            )
            if any(member.kind is not Kind.UNREADABLE for member in members):
                return Part(Kind.RECORDS, type(value), key, path, members, axes=axes)
            error = type(members[0].of)(
                f"no field can be read; {members[0].key!r}: {members[0].of}"
            )
        elif not (error := _why_unreadable(base, at.offset, (size, *strides))):
            return self._leaf(value, key, path, view(0, base.name))._replace(axes=axes)
        return Part(Kind.UNREADABLE, error, key, path)


def _why_unreadable(dtype: np.dtype[Any], offset: int, strides: Sequence[int]) -> Exception | None:
    if dtype.name not in arrays.DTYPES:
        return TypeError(f"expected one of the dtypes {', '.join(arrays.DTYPES)}, got {dtype}")
    if not dtype.isnative:
        return ValueError(f"expected native byte order, got the byte-swapped {dtype.str}")
    size = dtype.itemsize
    if offset % (size // 2 if dtype.kind == "c" else size) or any(n % size for n in strides):
        return ValueError(
            f"its {dtype} elements are misaligned, at byte {offset} of records of {strides[0]}; "
            f"make the dtype with align=True, and its itemsize a multiple of {size}"
        )
    return None


def _is_function(value: object) -> bool:
    """A bound method is a new object each time, so no later call would have the same form."""
    is_wrapper = callable(value) and hasattr(value, "__wrapped__")
    is_function = isinstance(value, FunctionType | BuiltinFunctionType | np.ufunc)
    return (is_function or is_wrapper) and not isinstance(value, MethodType)


def _is_named_tuple(of: Any) -> bool:
    """One whose items and fields are what they seem."""
    if not (issubclass(of, tuple) and hasattr(of, "_fields")):
        return False
    maker = next(each for each in of.__mro__ if "_fields" in vars(each))
    return all(getattr(of, name) is getattr(tuple, name) for name in _SEQUENCE_METHODS) and all(
        getattr(of, name, None) is vars(maker).get(name, ()) for name in of._fields
    )


def _key(key: object, path: str) -> str:
    if type(key) is not str:
        raise TypeError(f"argument '{path}': expected strings as keys, got {key!r}")
    return key


def _field(instance: object, name: str, path: str) -> Any:
    try:
        return getattr(instance, name)
    except AttributeError:
        raise TypeError(f"argument '{path}.{name}': the field has no value") from None


def _absent(instance: object, fields: Sequence[Part]) -> tuple[str, ...] | None:
    """A kernel takes methods and constants from the class, which an instance could hide."""
    if not hasattr(instance, "__dict__"):
        return None
    own = {*vars(instance), *(field.key for field in fields)}
    return tuple(
        name
        for name in dir(type(instance))
        if not (name.startswith("__") or name in own)
        and not inspect.isdatadescriptor(inspect.getattr_static(type(instance), name))
    )
