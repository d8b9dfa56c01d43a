"""Both generations of pystencils' fields in one form, and what each asks of its array."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import pystencils as ps
import sympy as sp
from pystencils.grids.protocols import ViewNdArray
from pystencils.types import PsStructType

from autotune import ir
from autotune.frontend import structures
from autotune.frontend.forms import Kind, Structure
from autotune.frontend.pystencils.names import Names, untranslatable
from autotune.frontend.values import Object, Refusal, Tensor, Value, describe
from autotune.ir.symbolic import Integer


class Role(enum.Enum):
    """What a field's first subscripts count from."""

    DOMAIN = enum.auto()  # the current point, and it spans the domain
    CUSTOM = enum.auto()  # the current point, and it has any extents
    INDEXED = enum.auto()  # the current entry of the index field
    BUFFER = enum.auto()  # the number of points before the current one


class Access(NamedTuple):
    field: Any
    offsets: tuple[Any, ...]
    indices: tuple[Any, ...]
    member: str | None = None
    is_absolute: bool = False

    @classmethod
    def of(cls, x: Any) -> Access | None:
        """None if the expression is something else."""
        if isinstance(x, ps.Field.Access):
            index = (x.index,) if isinstance(x.index, str) else x.index
            member = index[0] if index and isinstance(index[0], str) else None
            index = () if member else tuple(map(sp.sympify, index))
            offsets = tuple(map(sp.sympify, x.offsets))
            return cls(x.field, offsets, index, member, x.is_absolute_access)
        if not hasattr(x, "get_buffer_indices"):
            return None
        subscripts, rank = x.get_buffer_indices(), rank_of(x.field)
        counted = zip(subscripts[:rank], ps.DEFAULTS.spatial_counters, strict=False)
        offsets = tuple(subscript - counter for subscript, counter in counted)
        return cls(x.field, offsets, tuple(map(sp.sympify, subscripts[rank:])))


def accesses_in(expressions: Iterable[Any]) -> Iterator[Access]:
    """Those in the subscripts of others too."""
    pending, seen = list(expressions), set()
    while pending:
        if (x := pending.pop()) not in seen:
            seen.add(x)
            if access := Access.of(x):
                yield access
            pending += (*access.offsets, *access.indices) if access else x.args


@dataclass(frozen=True)
class Array:
    """An array of the written kernel: a field, or one member of a field of records."""

    name: str
    parameter: str
    """The field's."""
    field: Any
    member: str | None
    role: Role
    dtype: str | None
    """None leaves it open."""
    extents: tuple[Any, ...]
    """Of the spatial axes, without the padding. These and the next are numbers or symbols."""
    index_shape: tuple[Any, ...]
    """Empty if the field has one value for each point."""
    padding: tuple[tuple[int, int], ...]
    """The ghost layers that a field hides before its point 0 and after its last, on each axis."""

    @classmethod
    def of(cls, field: Any, member: str | None, names: Names, default: str | None) -> Array:
        shape = field.shape if isinstance(field, ps.Field) else field.get_buffer_spec().shape
        role, rank, padding = role_of(field), rank_of(field), _padding(field)
        if role in (Role.INDEXED, Role.BUFFER) and rank != 1:
            raise untranslatable(field, f"a field of type {role.name} has one spatial axis")
        declared = field.dtype
        name = parameter = names.of(field, field.name)
        if isinstance(declared, PsStructType):
            if not (found := declared.find_member(member)):
                raise untranslatable(field, f"its records have no member {member!r}")
            declared, name = found.dtype, names.of((field, member), f"{field.name}_{member}")
        elif member:
            raise untranslatable(field, f"it holds no records, and so has no member {member!r}")
        dtype = dtype_name(declared, field)
        dtype = default if declared == ps.DynamicType.NUMERIC_TYPE else dtype
        index_shape = () if tuple(shape[rank:]) == (1,) else tuple(shape[rank:])
        extents = tuple(shape[:rank])
        return cls(name, parameter, field, member, role, dtype, extents, index_shape, padding)

    def extent(self, axis: int) -> str:
        whole = f"{self.name}.shape[{axis}]"
        return f"({whole} - {hidden})" if (hidden := sum(self.padding[axis])) else whole

    def sizes(self) -> dict[str, str]:
        """What the symbols in its shape stand for."""
        rank, shape = len(self.extents), (*self.extents, *self.index_shape)
        return {
            size.name: self.extent(axis) if axis < rank else f"{self.name}.shape[{axis}]"
            for axis, size in enumerate(shape)
            if isinstance(size, sp.Symbol)
        }

    def prologue(self) -> list[str]:
        """A field of one value may come with an index axis of length 1, or without."""
        taken = [f"{self.name} = {self.parameter}[{self.member!r}]"] if self.member else []
        test = f"if {self.name}.ndim > {len(self.extents)}:"
        squeezed = [] if self.index_shape else [test, f"    {self.name} = {self.name}[..., 0]"]
        return taken + squeezed

    def within(self, argument: Value) -> Value:
        """The field's argument itself, or its member."""
        if not self.member:
            return argument
        if not (isinstance(argument, Structure) and argument.part.kind is Kind.RECORDS):
            what = f"argument '{self.parameter}': expected records with a member {self.member!r}"
            raise Refusal(f"{what}, got {describe(argument)}", TypeError)
        return structures._field(argument, Object(self.member))[1]

    def check(self, argument: Value) -> tuple[Integer, ...]:
        """The spatial extents of an array, which must suit the field."""
        path = f"{self.parameter}[{self.member!r}]" if self.member else self.name
        what = f"argument '{path}' is a"
        if not isinstance(argument, Tensor):
            raise Refusal(f"{what} field: expected an array, got {describe(argument)}", TypeError)
        if self.dtype not in (None, argument.type.name):
            raise Refusal(f"{what} {self.dtype} field, got {argument.type.name}", TypeError)
        shape = [_fixed(n, sum(ends)) for n, ends in zip(self.extents, self.padding, strict=True)]
        shape += [_fixed(n) for n in self.index_shape]
        possible = [shape] if self.index_shape else [shape, [*shape, 1]]
        if not any(_suits(argument.shape, each) for each in possible):
            wanted = ", ".join("any" if n is None else str(n) for n in shape)
            raise Refusal(f"{what} field of shape ({wanted}), got {argument.shape}", ValueError)
        return tuple(n - sum(ends) for n, ends in zip(argument.shape, self.padding, strict=False))


def role_of(field: Any) -> Role:
    kind = field.field_type.name if isinstance(field, ps.Field) else ""
    return Role.__members__.get(kind, Role.DOMAIN)


def rank_of(field: Any) -> int:
    is_old = isinstance(field, ps.Field)
    return int(field.spatial_dimensions if is_old else field.get_iteration_limits().rank)


def dtype_name(declared: Any, whose: Any) -> str | None:
    """None if pystencils leaves the type open."""
    if declared is None or isinstance(declared, ps.DynamicType):
        return None
    dtype = declared.numpy_dtype
    if dtype is None or dtype.name not in ir.ITEM_SIZES:
        raise untranslatable(whose, f"its type, {declared}, is not a number's")
    return str(dtype.name)


def _padding(field: Any) -> tuple[tuple[int, int], ...]:
    if isinstance(field, ps.grids.TensorField):
        return ((int(field.ghost_layers),) * 2,) * rank_of(field)
    if isinstance(field, ViewNdArray):
        if isinstance(field, ps.StaggeredField):  # it is such a field from pystencils 2.1 on
            return tuple((int(low), int(high)) for low, high in field.ghost_layers)
        raise untranslatable(field, "it takes a view of its array, in a way that is not known")
    return ((0, 0),) * rank_of(field)


def _fixed(size: Any, more: int = 0) -> int | None:
    return int(size) + more if sp.sympify(size).is_Integer else None


def _suits(shape: tuple[Integer, ...], wanted: list[Any]) -> bool:
    pairs = zip(shape, wanted, strict=True)
    return len(shape) == len(wanted) and all(n is None or n == got for got, n in pairs)
