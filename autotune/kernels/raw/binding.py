"""Holds the values of a Launch against the compiled kernel's parameters, and makes slots."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from autotune.kernels.raw.launch import Array, Launch, Pointer, Scalar
from autotune.kernels.raw.signature import Compound, Parameter, is_buffer, itemsize
from autotune.runtime.records import fields_of
from autotune.runtime.steps import Slot
from autotune.tuning.problem import UnfitError

_PAIRS = {"float32": "complex64", "float64": "complex128"}
_BYTES = ("bool", "int8", "uint8")  # a char pointer takes any of them
_HALVES = ("float16", "bfloat16")


class Binding:
    """The slots of one launch."""

    def __init__(self, kernel: str, launch: Launch, parameters: list[Parameter]) -> None:
        self.slots: list[Slot] = []
        self.offsets: list[Slot] = []
        """For each OpenCL buffer."""
        self.writes = 0
        self.compiled_in: set[int] = set()
        """The scalars that the function passed on, but that the core cannot convert."""
        self.shared = launch.shared
        taken = [each for each in parameters if each.space != "local"]
        if len(taken) != len(launch.args):
            listed = ", ".join(f"{each.spelling} {each.name}".strip() for each in taken)
            raise TypeError(
                f"Launch args: expected {len(taken)} for {kernel}({listed}), got {len(launch.args)}"
            )
        if locals_count := len(parameters) - len(taken):
            if not launch.shared:
                raise ValueError(f"Launch shared: expected the size of {kernel}'s __local pointer")
            self.shared *= locals_count
        values = enumerate(launch.args)
        for parameter in parameters:
            if parameter.space == "local":
                self.slots.append(Slot.local(launch.shared))
                continue
            number, value = next(values)
            label = _label(kernel, number, value, parameter)
            bind = self._pointer if parameter.is_pointer else self._value
            self.slots.append(bind(value, parameter, label))

    def _pointer(self, value: Any, parameter: Parameter, label: str) -> Slot:
        array = array_in(value)
        if is_buffer(parameter):
            self.offsets.append(
                Slot.constant(bytes(8)) if array is None else Slot.offset(array.position)
            )
        if value is None:
            return Slot.constant(bytes(8))
        if array is None:
            raise TypeError(f"{label}: expected one of the call's arrays, got {_describe(value)}")
        view = array.view
        if value is array and view.kind != "C":
            raise ValueError(
                f"{label}: expected a C-contiguous array, got shape {array.shape} with strides "
                f"{array.strides}; if the kernel is handed the strides, pass {array.name}.ptr"
            )
        _check_array(array, parameter, label)
        if (compound := parameter.compound) and value is array and view.dtype not in _BYTES:
            _check_count(array.nbytes, compound, label)
        # Staging keeps an address modulo 16, and no device needs more.
        if parameter.size and view.size and view.offset % (alignment := min(parameter.size, 16)):
            raise UnfitError(
                f"{label}: expected an address aligned to {alignment} bytes, got one that is "
                f"{view.offset % alignment} past that"
            )
        if not parameter.is_const:
            if view.readonly:
                raise ValueError(
                    f"{label}: expected a writable array, got a read-only one; if the kernel only "
                    "reads it, declare the pointer const, and else call the kernel's .pure"
                )
            self.writes |= 1 << array.position
        return Slot.pointer(array.position)

    def _value(self, value: Any, parameter: Parameter, label: str) -> Slot:
        number = value.value if isinstance(value, Scalar) else value
        dtype = parameter.dtype or _number_type(number, parameter.compound)
        if dtype and parameter.lanes == 2 and isinstance(number, complex | np.complexfloating):
            dtype = _PAIRS.get(dtype)
        elif dtype and parameter.lanes > 1:
            if not (isinstance(number, tuple) and len(number) == parameter.lanes):
                raise TypeError(
                    f"{label}: expected a tuple of {parameter.lanes}, got {_describe(number)}"
                )
            lanes = b"".join(_convert(each, dtype, label) for each in number)
            return Slot.constant(lanes.ljust(parameter.size, b"\0"))
        data = _convert(number, dtype, label) if dtype else _raw_bytes(number, parameter, label)
        if isinstance(value, Scalar):
            dtype = dtype or number.dtype.name
            if dtype not in _HALVES:
                return Slot.scalar(value.position, dtype, len(data), label)
            self.compiled_in.add(value.position)
        return Slot.constant(data)


def known_bytes(slot: Slot, arguments: Sequence[Any]) -> bytes:
    """What a parameter gets in this call; nothing for an address."""
    return _convert(arguments[slot.position], slot.dtype, "") if slot.dtype else slot.data


def constant_slot(name: str, value: Any, symbol: Parameter) -> Slot:
    """What fills a `__constant__`: an array of the call, or values known now."""
    label = f"constant '{name}' ({symbol.spelling})"
    if (array := array_in(value)) is not None:
        label = f"argument '{array.name}', for {label}"
        if array.view.kind != "C":
            raise ValueError(f"{label}: expected a C-contiguous array, got strides {array.strides}")
        _check_array(array, symbol, label)
        slot = Slot.pointer(array.position, array.nbytes)
    elif symbol.dtype:
        numbers = np.ravel(value)
        if numbers.dtype.kind == "c" and symbol.lanes == 2:
            numbers = numbers.view(numbers.real.dtype)
        slot = Slot.constant(b"".join(_convert(x, symbol.dtype, label) for x in numbers.tolist()))
    elif isinstance(value, np.ndarray | np.generic):
        if value.dtype.type is np.void:
            _check_fields(value.dtype, symbol.compound, label)
        else:
            _check_elements(value.dtype.name, symbol, label)
        slot = Slot.constant(value.tobytes())
    else:
        raise TypeError(f"{label}: expected an array or a NumPy scalar, got {_describe(value)}")
    if slot.size > symbol.size:
        raise ValueError(f"{label}: expected at most {symbol.size} bytes, got {slot.size}")
    return slot


def array_in(value: object) -> Array | None:
    array = value.array if isinstance(value, Pointer) else value
    return array if isinstance(array, Array) else None


def _label(kernel: str, number: int, value: Any, parameter: Parameter) -> str:
    declared = f"{parameter.spelling} {parameter.name}".strip()
    place = f"args[{number}] of {kernel} ({declared})"
    named = value if isinstance(value, Scalar) else array_in(value)
    return place if named is None else f"argument '{named.name}', which is {place}"


def _describe(value: Any) -> str:
    value = value.value if isinstance(value, Scalar) else value
    if array_in(value) is not None:
        return "an array"
    return repr(value) if np.isscalar(value) or value is None else type(value).__name__


def _check_array(array: Array, parameter: Parameter, label: str) -> None:
    if not array.view.record:
        _check_elements(array.view.dtype, parameter, label)
    elif parameter.dtype is None:
        _check_fields(array.dtype, parameter.compound, label)
    elif parameter.lanes > 1:  # as PyOpenCL and PyCUDA spell vectors; OpenCL's three take four
        lanes = parameter.lanes + (parameter.lanes == 3 and bool(parameter.space))
        vector = Compound(lanes * itemsize(parameter.dtype), _lanes_of(parameter.dtype) * lanes)
        _check_fields(array.dtype, vector, label)
    elif parameter.dtype not in _BYTES[1:]:
        raise TypeError(f"{label}: expected an array of {parameter.dtype}, got records")


def _check_elements(dtype: str, parameter: Parameter, label: str) -> None:
    expected, compound = parameter.dtype, parameter.compound
    if compound and dtype not in _BYTES:  # bytes may hold anything
        lane = _lanes_of(dtype)[0]
        if lane not in compound.members if compound.members else itemsize(lane) > compound.size:
            raise TypeError(f"{label}: expected an array that holds {compound}, got one of {dtype}")
    if expected in (None, dtype) or (expected in _BYTES[1:] and dtype == "bool"):
        return
    if parameter.spelling.rstrip("*").removeprefix("const ") == "char" and dtype in _BYTES:
        return
    if not (parameter.lanes % 2 == 0 and _PAIRS.get(str(expected)) == dtype):
        raise TypeError(f"{label}: expected an array of {expected}, got one of {dtype}")


def _check_count(size: int, compound: Compound, label: str) -> None:
    if size % compound.size:
        raise UnfitError(
            f"{label}: expected whole elements of {compound.size} bytes, padding included, got "
            f"{size} bytes"
        )


def _check_fields(dtype: np.dtype[Any], compound: Compound | None, label: str) -> None:
    """Either side may spell out its padding as members, so one must only contain the other."""
    if compound is None:
        return
    if dtype.itemsize != compound.size:
        hint = "; a struct is padded as by np.dtype(..., align=True)" * bool(dtype.names)
        raise TypeError(
            f"{label}: expected {compound.size} bytes, got {dtype.itemsize} ({dtype}){hint}"
        )
    fields = list(_numbers_in(dtype))
    fewer, more = sorted((fields, compound.members), key=len)
    remaining = iter(more)
    if not (dtype.isnative and all(each in remaining for each in fewer)):
        raise TypeError(f"{label}: expected the fields {compound}, got {dtype}")
    is_padded = 0 < sum(map(itemsize, compound.members)) < compound.size
    if is_padded and any(each.offset % each.dtype.alignment for each in fields_of(dtype)):
        raise TypeError(
            f"{label}: expected the padding of {compound}, as np.dtype(..., align=True) has it, "
            f"got {dtype}"
        )


def _numbers_in(dtype: np.dtype[Any]) -> Iterator[str]:
    """In the order of memory. Fields of mere bytes have none."""
    for each in fields_of(dtype):
        yield from _lanes_of(each.dtype.name) * each.length * each.is_number


def _lanes_of(dtype: str) -> tuple[str, ...]:
    """As the members of a Compound are named."""
    pair = next(((lane, lane) for lane, each in _PAIRS.items() if each == dtype), None)
    return pair or ("int8" if dtype == "bool" else dtype.removeprefix("u"),)


def _number_type(number: Any, compound: Compound | None) -> str | None:
    """What to convert to, for an enum or a complex number."""
    if compound is None or sum(map(itemsize, compound.members)) != compound.size:
        return None
    if isinstance(number, np.generic) and (
        number.dtype.kind == "V" or _lanes_of(number.dtype.name) == compound.members
    ):
        return None  # its bytes are right, or are checked as fields
    dtypes = (*compound.members, *_PAIRS.values())
    return next((each for each in dtypes if _lanes_of(each) == compound.members), None)


def _raw_bytes(number: Any, parameter: Parameter, label: str) -> bytes:
    if not isinstance(number, np.generic):
        raise TypeError(
            f"{label}: expected a NumPy scalar, structured for a struct, got {_describe(number)}"
        )
    _check_fields(number.dtype, parameter.compound, label)
    return number.tobytes()


def _convert(number: Any, dtype: str, label: str) -> bytes:
    """As the core converts a scalar of the call."""
    number = number.item() if isinstance(number, np.number | np.bool_) else number
    kind = "f" if dtype == "bfloat16" else np.dtype(dtype).kind
    wanted, accepted = {
        "f": ("a real number", (int, float)),
        "c": ("a number", (int, float, complex)),
    }.get(kind, ("an int", (int,)))
    if not isinstance(number, accepted):
        raise TypeError(f"{label}: expected {wanted}, got {_describe(number)}")
    overflow = OverflowError(f"{label}: {number} does not fit in {dtype}")
    try:
        with np.errstate(over="ignore"):
            converted = np.array(number, "float32" if dtype == "bfloat16" else dtype)
    except OverflowError:
        raise overflow from None
    if (math.isfinite(abs(number)) and not np.isfinite(converted)) or (
        kind == "b" and number not in (0, 1)
    ):
        raise overflow
    if dtype == "bfloat16":  # to nearest, ties to even
        bits = int(converted.view(np.uint32))
        return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).to_bytes(2, "little")
    return converted.tobytes()
