"""A nest: an iteration space, and typed statements on elements of arrays.

A declared variable is read only as the whole value of a `Let`, so any other expression means the
same wherever it stands. Names are ASCII identifiers, unique within a nest.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from autotune.ir.expressions import Expr, Var
from autotune.ir.statements import Body, Statement
from autotune.ir.symbolic import Range, Sym
from autotune.ir.types import Number, Type


class Location(NamedTuple):
    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f'File "{self.file}", line {self.line}\n    {self.text}'


USE_PURE = "; call the kernel's .pure, which returns the new values"
"""Ends the message about an argument that is read-only."""


@dataclass(frozen=True)
class Array:
    """An argument, a temporary, a variable that names one of those, or a part of any of them."""

    name: str
    type: Type
    ndim: int
    position: int  # among the program's arrays, of which the arguments are the first
    label: str = field(default="", compare=False, repr=False)  # as the user spelt it
    is_argument: bool = field(default=True, compare=False, repr=False)  # for messages


@dataclass(frozen=True)
class Local:
    """A one-dimensional array private to an iteration; `size` is a `Const` or a `Param`."""

    name: str
    type: Type
    size: Expr
    label: str = field(default="", compare=False, repr=False)


@dataclass(frozen=True)
class Table:
    """Captured numbers, in C order, for subscripts that are known only at run time."""

    name: str
    type: Type
    shape: tuple[int, ...]
    values: tuple[Number, ...]
    label: str = field(default="", compare=False, repr=False)


Memory = Array | Local | Table


@dataclass(frozen=True)
class Element:
    """One subscript of type `INT` for each axis. None counts from the end."""

    memory: Memory
    subscripts: tuple[Expr, ...]
    location: Location = field(compare=False, repr=False)
    is_in_bounds: bool = False
    """Whether that is known already, wherever the access is made."""


@dataclass(frozen=True)
class Allocate(Statement):
    """Makes a local array, of zeros."""

    local: Local
    is_undefined: bool = False
    """Whether it may hold anything instead."""

    operands = property(lambda self: (self.local.size,))


@dataclass(frozen=True)
class Load(Statement):
    """`var` has the computed type of the memory."""

    var: Var
    element: Element

    operands = property(lambda self: self.element.subscripts)
    results = property(lambda self: (self.var,))


@dataclass(frozen=True)
class Store(Statement):
    """`value` has the computed type of the memory; or float64, which a half type rounds once."""

    element: Element
    value: Expr

    operands = property(lambda self: (*self.element.subscripts, self.value))


@dataclass(frozen=True)
class Update(Statement):
    """`element = op(element, value)` on an array, safe if iterations share the element.

    `op` is one of `UPDATES`. `value` has the type in which NumPy would compute it, which is the
    element's computed type or a wider one.
    """

    op: str
    element: Element
    value: Expr
    is_inferred: bool = False  # from a load and a store, whose loop may use the element otherwise

    operands = property(lambda self: (*self.element.subscripts, self.value))


@dataclass(frozen=True, kw_only=True)
class FetchUpdate(Update):
    """An update that also gives what the element held. Its `op` may be "exchange", which stores
    `value`: always, or only if the element equals `expected`."""

    var: Var
    expected: Expr | None = None

    results = property(lambda self: (self.var,))
    operands = property(
        lambda self: (*self.element.subscripts, self.value, *filter(None, [self.expected]))
    )


@dataclass(frozen=True)
class Fail(Statement):
    """Reports a failed assertion. An `Exit` of the iteration follows it."""

    message: bytes
    location: Location


@dataclass(frozen=True)
class Print(Statement):
    """Writes the texts, with a value between each two. A format is one of C's, without its `%` and
    its length; that of a bool may be "s"."""

    texts: tuple[bytes, ...]
    values: tuple[Expr, ...]
    formats: tuple[str, ...]

    operands = property(lambda self: self.values)


Unrepeatable = FetchUpdate | Fail | Print
"""What must run once at each point, as it was written. No fusion takes a nest that has one."""

UPDATES = (
    *("add", "subtract", "multiply", "minimum", "maximum", "fmin", "fmax"),
    *("bitwise_and", "bitwise_or", "bitwise_xor"),
)

Access = Load | Store | Update


class Computed(NamedTuple):
    """A number that the host computes for each launch, and that is no symbolic integer."""

    expr: Expr
    hint: Number


HostValue = Number | Sym | Computed


class Nest(NamedTuple):
    """A grid loop or an array statement. With no indices, it runs once."""

    indices: tuple[Var, ...]
    ranges: tuple[Range, ...]
    """One for each index, with the halo taken off."""
    body: Body
    values: Mapping[str, HostValue]
    """Of every `Param` in it. A plain number is the same whenever this plan runs, unless it is
    among `scalars`."""
    scalars: Mapping[str, int]
    """The positions of the `Param`s that are arguments of the kernel."""
    block: tuple[int, ...] | None
    """The loop's own."""
    number: int
    """Among the loops and statements as written; -1 if it is too small to tune or to show."""
    location: Location
    is_simultaneous: bool = False
    """Whether its loads must see memory as it was before any of its stores, as in NumPy. It then
    has one store or update, which comes last."""
    aliases: frozenset[frozenset[int]] = frozenset()
    """The pairs of roots, by position, that may share memory here."""
    parts: tuple[Nest, ...] = ()
    """Those that it is fused from."""

    is_wide: bool = False
    """Whether it loads so much that it had better share no launch."""

    @property
    def is_race_free(self) -> bool:
        """Whether that holds by construction."""
        return self.is_simultaneous or bool(self.parts)

    why_apart: str = ""
    """Why it does not share a launch with the nest before it, in plain words."""
