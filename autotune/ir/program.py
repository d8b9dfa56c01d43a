"""The first level: what a call does, as a tree of nests under the host's control flow.

The host's own values are the common statements' variables, the scalar arguments, and the arguments'
extents and strides. `Repeat` repeats nests, and `Forever` is a `while` loop.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple, TypeAlias

from autotune.ir.chain import Chain
from autotune.ir.expressions import Const, Expr, Op, Param, Var
from autotune.ir.nest import Access, Array, HostValue, Location, Nest
from autotune.ir.statements import Body, For, Kinds, Let, Statement, walk
from autotune.ir.symbolic import Assumptions, HostLoop, Integer
from autotune.ir.types import INT


class Layout(NamedTuple):
    """Where an array's elements lie."""

    shape: tuple[Integer, ...]
    strides: tuple[Integer, ...]
    """In elements."""
    itemsize: int
    root: int
    """The position of the argument, temporary or variable that it is a part of; often its own."""
    offset: Integer = 0
    """Of its element (0, ..., 0) from the root's, in bytes."""
    phase: int | None = 0
    """The address of the root's modulo a sector, or None if it varies. Only its remainder by a
    pack is sure: nothing but speed may depend on the rest."""
    readonly: bool = False
    address: tuple[object, int] | None = None
    """Of a root that is an argument: its memory, and where in that its element (0, ..., 0) is."""
    loop: HostLoop | None = None
    """Of a root that is a variable: the loop whose passes rebind it."""


@dataclass(frozen=True, eq=False)
class Run(Statement):
    nest: Nest


@dataclass(frozen=True, eq=False)
class Fused(Statement):
    """Two ways to the same results: the tuner keeps one."""

    body: Body
    alone: Body

    BODIES = ("body", "alone")


@dataclass(frozen=True)
class Repeat(For):
    """A `range` loop around nests."""

    passes: Integer = field(compare=False, repr=False)


class Chained(NamedTuple):
    """A chain, and all that the sizes add to it."""

    chain: Chain
    values: Mapping[str, HostValue]
    """Of its parameters, but for those that each launch gives."""
    scalars: Mapping[str, int]
    """As in a nest."""
    arrays: tuple[Array, ...]
    extents: tuple[Integer, ...]
    """Of its lattice."""
    order: tuple[int, ...]
    """The axes of its first nest, fastest first."""
    parts: tuple[Nest, ...]
    """The nests that it stands for, but for array statements whose results last for one pass."""


@dataclass(frozen=True, eq=False)
class March(Statement):
    """One launch, which makes several passes of a loop."""

    chained: Chained
    steps: Var
    """The most that it can make. The `Let` of this is given its value once that is chosen."""
    passes: Integer
    """Of the whole loop."""
    multiple: int
    """Of which the count of the loop's launches is one."""


@dataclass(frozen=True)
class Create(Statement):
    """A temporary gets memory that no array in use has. Its contents are undefined."""

    array: Array


@dataclass(frozen=True)
class Rebind(Statement):
    """All at once, each array variable comes to name the memory of its source.

    A variable is a root of its own, with the shape and strides of all its sources.
    """

    variables: tuple[Array, ...]
    sources: tuple[Array, ...]


@dataclass(frozen=True)
class Fetch(Statement):
    """Waits for the device, and reads a temporary that has no axes. Its type is the host's."""

    var: Var
    array: Array

    results = property(lambda self: (self.var,))


@dataclass(frozen=True)
class Raise(Statement):
    kind: type[BaseException]
    parts: tuple[str | tuple[Expr, str], ...]
    """Of the message: text, and values with their format specifications."""
    location: Location = field(compare=False)
    is_early: bool = False
    """Whether to raise it before any array changes, if no `Fetch` comes before it."""

    operands = property(lambda self: tuple(p[0] for p in self.parts if isinstance(p, tuple)))


class Returned(NamedTuple):
    """A temporary that the caller gets. It is dense, and no variable ever names it."""

    array: Array
    order: tuple[int, ...]
    """Its axes, slowest first."""
    is_number: bool = False
    """Then NumPy's callers get a scalar, in place of an array with no axes."""


Result: TypeAlias = "Returned | Expr | tuple[Result, ...] | None"
"""An `Expr` is the host's, and becomes a Python number if it is weak, and else NumPy's."""


class Program(NamedTuple):
    arguments: tuple[Array | Param, ...]
    layouts: dict[int, Layout]
    """Of every array, by position. Those that are no arguments follow the arguments."""
    body: Body
    result: Result
    assumptions: Assumptions

    @property
    def nests(self) -> list[Nest]:
        return [each.nest for each in walk(self.body) if isinstance(each, Run)]


def prologue(program: Program) -> Body:
    """The values that it starts by naming. Guards may mention them."""
    return tuple(takewhile(lambda each: isinstance(each, Let), program.body))


def launched(body: Body) -> list[Nest | March]:
    """What each of its launches runs."""
    found = (each for each in walk(body) if isinstance(each, Run | March))
    return [each.nest if isinstance(each, Run) else each for each in found]


class Placement(NamedTuple):
    """Where temporaries lie. A call's memory is its arguments, its results, and one arena."""

    results: tuple[Returned, ...]
    arena_bytes: Integer
    offsets: dict[int, tuple[Integer, ...]]
    """In the arena, by position, each a multiple of 256 bytes. `Create` takes the first that none
    of the temporary's `holders` names."""
    holders: dict[int, tuple[Array, ...]]
    """The variables that may still name an earlier instance of a temporary."""


def returned(result: Result) -> Iterator[Returned]:
    if isinstance(result, tuple) and not isinstance(result, Returned):
        for each in result:
            yield from returned(each)
    elif isinstance(result, Returned):
        yield result


def arrays_in(statement: Statement, kinds: Kinds = Access) -> list[Array]:
    """Those that it uses itself. Of a nest's accesses, only these kinds count."""
    match statement:
        case Run(nest):
            accesses = (each for each in walk(nest.body) if isinstance(each, Access))
            memories = (each.element.memory for each in accesses if isinstance(each, kinds))
            return [each for each in memories if isinstance(each, Array)]
        case March(chained):
            return list(chained.arrays)
        case Rebind(variables, sources):
            return [*variables, *sources]
        case Fetch(array=array):
            return [array]
    return []


def extent(array: Array, axis: int) -> Param:
    """The host has it for an argument; a nest's `values` may give it for any array."""
    return Param(f"{array.name}_shape_{axis}", INT)


def stride(array: Array, axis: int) -> Param:
    return Param(f"{array.name}_stride_{axis}", INT)


# What the host can compute, on bools, float32, float64 and all integers but uint64.
HOST_OPERATIONS = {
    name: kinds
    for kinds, names in {
        "biuf": "add multiply absolute minimum maximum select cast "
        "equal not_equal less less_equal greater greater_equal",
        "iuf": "subtract negative",
        "biu": "bitwise_and bitwise_or bitwise_xor invert",
        "iu": "floor_divide remainder left_shift right_shift power",
        "f": "divide sqrt floor ceil trunc rint",
        "i": "reciprocal reciprocal_shift",  # as in `symbolic`
    }.items()
    for name in names.split()
}


def is_host_operation(x: Expr) -> bool:
    """Whether the host can hold this value, and compute it from its operands."""
    if x.type.kind == "c" or x.type.name == "uint64":
        return False
    if isinstance(x, Const | Var | Param):
        return True
    assert isinstance(x, Op)
    return x.args[-1].type.kind in HOST_OPERATIONS.get(x.name, "")
