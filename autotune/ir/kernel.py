"""The last level: what each thread of a launch does.

A flat nest's starts as a `Grid` around an `EachPoint`. The passes replace those, and
`UnrolledTile` after them, until only what a printer knows is left.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeVar

from autotune.ir.expressions import Const, Expr, Param, Var
from autotune.ir.flat import Address, Buffer, FlatNest, Pointer, Space, private_bytes
from autotune.ir.schedule import Schedule
from autotune.ir.statements import Assign, Body, Declare, For, Kinds, Statement, find, rewrite
from autotune.ir.target import Target
from autotune.ir.types import BOOL, NARROW, Type


@dataclass(frozen=True, eq=False)
class Derived(Param):
    """A parameter that the host computes at each launch, from others and from the geometry."""

    value: Expr


@dataclass(frozen=True, eq=False)
class Builtin(Var):
    """A variable that the device defines. The host knows the sizes, and it alone the grid's."""

    kind: Literal["thread", "block", "block_size", "grid_size"]
    axis: int


def builtins(
    kind: Literal["thread", "block", "block_size", "grid_size"], type: Type
) -> tuple[Builtin, ...]:
    """Along x, y and z."""
    return tuple(Builtin(f"{kind}.{'xyz'[axis]}", type, kind, axis) for axis in range(3))


# Every kernel starts by defining these: the thread's number in its block, and their count.
THREAD, BLOCK_THREADS = Var("thread", NARROW), Var("threads", NARROW)

FAULT_WORD = Buffer("fault", Type("uint32"), Space.GLOBAL)
FIRST_FAULT = Param("firstfault", FAULT_WORD.type)


# What the passes remove.


@dataclass(frozen=True)
class Grid(Statement):
    """Runs its body for each of the block's tiles that exists, with `positions` set to its place.

    It sets `starts` to the place of the block's first tile, along x, y and z.
    """

    starts: tuple[Var, ...]
    positions: tuple[Var | None, ...]
    """One for each of the nest's axes. With None for x, the body covers the block's row itself."""
    body: Body
    stand_in: tuple[Expr, ...] = ()
    """The thread of its block that each thread acts as, along x, y and z, if not itself."""
    exists: Var | None = None
    """If given, every thread runs the body, and this says whether its tile exists."""

    BODIES = ("body",)
    operands = property(lambda self: self.stand_in)


@dataclass(frozen=True)
class EachPoint(Statement):
    """Runs the nest's body for each point of a tile that exists."""

    body: Body

    BODIES = ("body",)


@dataclass(frozen=True)
class Point(Statement):
    """One iteration of an unrolled tile."""

    copy: int
    shift: tuple[int, ...]
    """From the tile's corner, along each axis."""
    body: Body = ()

    BODIES = ("body",)


RETRY = Var("retry", BOOL)


@dataclass(frozen=True)
class UnrolledTile(Statement):
    """All the points of a tile at once, if the tests hold; else `fallback`, which loops over them.

    A point may set `RETRY`, which has the fallback run in place of the epilogue.
    """

    tests: tuple[Expr, ...]
    prologue: Body
    points: Body
    epilogue: Body
    fallback: Body
    is_pure: bool = False
    """Whether its points touch only registers, and so may run twice, or on stray values."""
    overruns: tuple[Pointer, ...] = ()
    """Those through which it loads elements that the nest might not."""

    BODIES = ("prologue", "points", "epilogue", "fallback")
    operands = property(lambda self: self.tests)

    def map_points(self, kind: Kinds, change: Callable[[Any, Point], Body | Statement]) -> Self:
        """Replaces the statements of a kind within its points."""

        def within(point: Point) -> Point:
            return point.map_bodies(lambda body: rewrite(body, kind, lambda s: change(s, point)))

        return replace(self, points=rewrite(self.points, Point, within))


# What is printed, beside the common statements and the accesses of a flat nest.


@dataclass(frozen=True)
class Locate(Statement):
    """Sets a pointer from its index."""

    pointer: Pointer

    operands = property(lambda self: (self.pointer.index,))
    results = property(lambda self: (self.pointer.var,))


@dataclass(frozen=True)
class Loop(Statement):
    """`for (var = start; test; var = next)`."""

    var: Var
    start: Expr
    test: Expr
    next: Expr
    body: Body
    hint: Literal["", "rolled", "unrolled", "scalar", "vector"] = ""
    """Rolled: not worth unrolling. Scalar: not to be vectorised. Vector: its passes are
    independent, but for its sums."""

    BODIES = ("body",)
    operands = property(lambda self: (self.start, self.test, self.next))

    @property
    def carried(self) -> list[Var]:
        """The variables from outside that it assigns."""
        own = {each.var for each in find(self.body, Declare)}
        return list({each.var: 0 for each in find(self.body, Assign) if each.var not in own})


def count(
    var: Var, stop: Expr | int, body: Body, hint: Literal["", "rolled", "unrolled"] = ""
) -> Loop:
    """A loop from zero."""
    return Loop(var, Const(0, var.type), var < stop, var + 1, body, hint)


@dataclass(frozen=True)
class Copy(Statement):
    """Moves elements as they are: one, an aligned pack, or on a CPU any number."""

    to: Address
    source: Address
    count: Expr
    is_streaming: bool = False
    """Whether a CPU stores them past its caches."""
    is_async: bool = False
    """Whether it may land in its shared buffer as late as the next barrier that `awaits_copies`."""

    operands = property(lambda self: (*self.to.operands, *self.source.operands, self.count))


@dataclass(frozen=True)
class Prefetch(Statement):
    """Asks for the sector of an element. On a GPU that must exist, since some prefetches fault."""

    address: Address
    is_line: bool = False
    """Whether to ask for its whole line."""

    operands = property(lambda self: self.address.operands)


@dataclass(frozen=True)
class Shuffle(Statement):
    """Gives each thread the values of another lane of its warp; any, if that lane does not exist.

    Every thread of the block must reach it.
    """

    vars: tuple[Var, ...]
    values: tuple[Expr, ...]
    lane: Expr
    width: Expr
    """The lanes that this warp has."""

    operands = property(lambda self: (*self.values, self.lane, self.width))
    results = property(lambda self: self.vars)


@dataclass(frozen=True)
class Barrier(Statement):
    """Waits for every thread of the block, and for their stores to shared buffers."""

    is_for_warp: bool = False
    """Whether to wait for the warp alone. That takes a target with shuffles."""
    orders_arguments: bool = False
    """Whether threads also pass values to each other through the launch's arrays."""
    awaits_copies: bool = False


@dataclass(frozen=True)
class Fence(Statement):
    """Keeps the compiler from moving accesses across it, or else the processor too."""

    orders_memory: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class DeviceKernel:
    target: Target
    body: Body
    index_type: Type
    bounds: tuple[int, int]
    """As in a `Schedule`."""
    buffers: tuple[Buffer, ...] = ()
    scalars: tuple[Param, ...] = ()
    """Both are listed by the last pass. It takes the global buffers, the scalars, and then any
    shared buffer whose size the launch gives."""

    @property
    def pointers(self) -> tuple[Pointer, ...]:
        return ()

    @cached_property
    def private_bytes(self) -> int:
        return private_bytes(self.body)

    @property
    def launch_sized(self) -> Buffer | None:
        """The shared buffer whose size the launch gives."""
        return next((b for b in self.buffers if b.size and not isinstance(b.size, Const)), None)

    def with_body(self, *body: Statement) -> Self:
        return replace(self, body=body)

    def rewrite(self, kind: Kinds, change: Callable[[Any], Body | Statement]) -> Self:
        return self.with_body(*rewrite(self.body, kind, change))


@dataclass(frozen=True, eq=False, kw_only=True)
class TiledKernel(DeviceKernel):
    """That of a flat nest."""

    schedule: Schedule

    @property
    def nest(self) -> FlatNest:
        return self.schedule.nest

    @property
    def pointers(self) -> tuple[Pointer, ...]:
        return self.nest.pointers

    @property
    def private_bytes(self) -> int:
        return self.nest.private_bytes

    @property
    def collective_loops(self) -> list[For]:
        return [each for each in find(self.body, For) if each.var in self.schedule.collective]

    def rewrite_collective(self, change: Callable[[For], Body | Statement]) -> Self:
        """Replaces each serial loop that a warp runs together."""
        if not (chosen := self.schedule.collective):
            return self
        return self.rewrite(For, lambda loop: change(loop) if loop.var in chosen else loop)

    def around(self, before: Body, after: Body) -> Self:
        """With more for every thread to do. `THREAD` and `BLOCK_THREADS` stay first."""
        return self.with_body(*self.body[:2], *before, *self.body[2:], *after)


AnyKernel = TypeVar("AnyKernel", bound=DeviceKernel)


def addresses(statement: Statement) -> list[Address]:
    return [each for each in vars(statement).values() if isinstance(each, Address)]
