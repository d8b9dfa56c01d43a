"""Turns what each point adds to the cotangents of its loads into what each element collects.

nest i in range(1, n - 1)              nest p in range(n)
  share x[i - 1], f(i)                   g := 0
  share x[i + 1], h(i)                   if 1 <= p + 1 < n - 1: g := g + f(p + 1)
                                         if 1 <= p - 1 < n - 1: g := g + h(p - 1)
                                         store x[p], g
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from autotune import ir
from autotune.analysis.regions import Subscripts, line, surely, vanishes
from autotune.ir import symbolic
from autotune.ir.build import all_of, cast, nodes
from autotune.ir.symbolic import Atom, Integer, Stage, Sym, hint
from autotune.transform.adjoint.editing import (
    is_array_write,
    map_operations,
    renamed,
    sliced,
    with_body,
)
from autotune.transform.adjoint.iteration import Share
from autotune.transform.adjoint.workspace import Workspace, Writer
from autotune.transform.fusion.groups import holds
from autotune.transform.fusion.members import cost_of

_GUESSED_PASSES = 16
_MOST_LOADS, _FEW_LOADS = 48, 4  # of a nest, whose threads must hold them in registers


_MANY_TAPS = 12  # then they get a copy with fewer tests

_Maker = tuple[Sequence[Integer], Sequence[Integer], dict[int, ir.Var]]
"""A point, what says whether it exists, and the sum for each of its shares, by its id."""


class _Line(NamedTuple):
    """A subscript that is slope * i + rest; with a period, that modulo the period, plus `base`."""

    axis: int
    slope: int
    rest: Integer
    period: Integer | None = None
    base: Integer = 0


class Reach(NamedTuple):
    """An access whose element tells which point makes it."""

    access: ir.Access
    subscripts: tuple[_Line | Integer, ...]
    ranges: tuple[ir.Range, ...]
    """Of the nest."""

    @property
    def fixed(self) -> tuple[Integer | None, ...]:
        """The slab of the array that it stays in, with None for each axis that it moves along."""
        return tuple(None if isinstance(x, _Line) else x for x in self.subscripts)

    @property
    def lines(self) -> list[_Line]:
        return [each for each in self.subscripts if isinstance(each, _Line)]

    @property
    def shifts(self) -> object:
        """Equal for those that one point makes to the same element of their slabs."""
        return tuple(x if x is None else symbolic.key(x) for each in self.lines for x in each)

    def maker(self, at: Sequence[Integer]) -> tuple[tuple[Integer, ...], list[Integer]]:
        """The point that touches an element of the slab, if none of the second is negative."""
        point, tests = [axis.start for axis in self.ranges], list[Integer]()
        for (axis, slope, rest, period, base), x in zip(self.lines, at, strict=True):
            moved = (x - base - rest) * (1 if slope > 0 else -1)
            if period is not None:
                tests += x - base, base + period - 1 - x
                point[axis] += (moved - point[axis]) % period
            else:
                tests += [] if abs(slope) == 1 else [-(moved % abs(slope))]
                point[axis] = moved if abs(slope) == 1 else moved // abs(slope)
        for x, (start, stop, _) in zip(point, self.ranges, strict=True):
            tests += x - start, stop - 1 - x
        return tuple(point), tests

    def ends(self) -> list[tuple[Integer, Integer]]:
        """The start and stop of its elements, along each of the slab's axes."""
        found = []
        for axis, slope, rest, period, base in self.lines:
            first, last = (
                slope * x + rest for x in self.ranges[axis].hull[:: 1 if slope > 0 else -1]
            )
            found.append((first, last + 1) if period is None else (base, base + period))
        return found


def reach_of(access: ir.Access, subscripts: Subscripts) -> Reach | None:
    def moving(x: Integer) -> _Line | None:
        found = _linear(x)
        if found and found[0] in subscripts.point:
            return _Line(subscripts.point.index(found[0]), *found[1:])
        if not (found and found[0].op == "remainder" and found[1] == 1):
            return None
        inner, period = moving(found[0].args[0]), found[0].args[1]
        if not inner or inner.period is not None or abs(inner.slope) != 1:
            return None
        start, stop, _ = subscripts.ranges[inner.axis]
        is_once = symbolic.stage(period) < Stage.POINT and holds(period - (stop - start))
        return (
            inner._replace(period=period, base=found[2]) if is_once and holds(period - 1) else None
        )

    given = subscripts.region(access.element).subscripts
    found = [moving(x) if symbolic.stage(x) is Stage.POINT else x for x in given]
    used = [each.axis for each in found if isinstance(each, _Line)]
    idle = (r for axis, r in enumerate(subscripts.ranges) if axis not in used)
    if any(each is None for each in found) or len(set(used)) < len(used):
        return None
    if not all(vanishes(axis.stop - axis.start - 1) for axis in idle):
        return None
    return Reach(access, tuple(x for x in found if x is not None), subscripts.ranges)


def _linear(x: Integer) -> tuple[Atom, int, Integer] | None:
    match [atom for atom in symbolic.atoms(x) if atom.stage is Stage.POINT]:
        case [atom] if isinstance(x, Sym) and (slope := x.terms.get((atom,))):
            return atom, slope, x - slope * Sym.of(atom)
    return None


@dataclass
class Slab:
    """Part of a shadow, and what it collects."""

    shadow: ir.Array
    fixed: tuple[Integer | None, ...]
    extents: tuple[Integer, ...]
    shares: list[Reach] = field(default_factory=list)
    is_new: bool = False
    """Then all of it is stored. Else the shares are added to what it holds."""
    old: ir.Array | None = None
    """What a new one starts from, if not from zero."""
    kills: list[Reach] = field(default_factory=list)
    """Where it does not."""

    def is_mostly_reached(self, ranges: Sequence[ir.Range]) -> bool:
        return 2 * points_of(ranges) >= math.prod(map(hint, self.extents))

    def ranges(self) -> tuple[ir.Range, ...]:
        if self.is_new or self.is_mostly_reached(self.shares[0].ranges):
            return tuple(ir.Range(0, extent) for extent in self.extents)
        axes = zip(self.extents, *(each.ends() for each in self.shares), strict=True)
        return tuple(
            ir.Range(
                _extreme("maximum", 0, _extreme("minimum", *(start for start, _ in ends))),
                _extreme("minimum", extent, _extreme("maximum", *(stop for _, stop in ends))),
            )
            for extent, *ends in axes
        )


def points_of(ranges: Sequence[ir.Range]) -> int:
    return math.prod(len(axis.hint) for axis in ranges)


def _extreme(op: str, first: Integer, *others: Integer) -> Integer:
    """With no guard on a scalar."""
    sign = 1 if op == "minimum" else -1
    for other in others:
        if not surely(sign * (other - first)):
            first = other if surely(sign * (first - other)) else symbolic.computed(op, first, other)
    return first


def cost(body: ir.Body) -> int:
    """In additions."""
    total = 0
    for statement in body:
        operands = statement.operands
        if isinstance(statement, ir.Access):
            operands, total = operands[len(statement.element.subscripts) :], total + 1
        total += sum(cost_of(x) for each in operands for x in nodes(each) if isinstance(x, ir.Op))
        passes = _GUESSED_PASSES if isinstance(statement, ir.For | ir.Forever) else 1
        total += passes * sum(map(cost, statement.bodies))
    return total


def gathers(nest: ir.Nest, slabs: Sequence[Slab], workspace: Workspace) -> list[ir.Run]:
    """The nest has the shares, and nothing but them may write an array. Slabs that have the same
    ranges share a nest, unless they might overlap or are wide stencils."""
    groups: list[list[Slab]] = []

    def fits(slab: Slab, group: list[Slab]) -> bool:
        if not _are_same(group[0].ranges(), slab.ranges()):
            return False
        if any(_may_race(slab, each, workspace) for each in group):
            return False
        counts = [_loads(nest, each) for each in (group, [slab], [*group, slab])]
        return counts[2] <= max(_MOST_LOADS, max(counts[:2]) + _FEW_LOADS)

    # The light ones go with the widest, whose arithmetic then hides their traffic.
    for slab in sorted(slabs, key=lambda each: -_loads(nest, [each])):
        if group := next((each for each in groups if fits(slab, each)), None):
            group.append(slab)
        else:
            groups.append([slab])
    is_crowded = _loads(nest, slabs) > _MOST_LOADS
    return [
        ir.Run(
            _Gather(nest, group, workspace)
            .nest()
            ._replace(is_wide=is_crowded and 2 * _loads(nest, group) > _MOST_LOADS)
        )
        for group in groups
    ]


def _are_same(a: Sequence[ir.Range], b: Sequence[ir.Range]) -> bool:
    return len(a) == len(b) and all(
        vanishes(x.start - y.start) and vanishes(x.stop - y.stop) for x, y in zip(a, b, strict=True)
    )


def _may_race(a: Slab, b: Slab, workspace: Workspace) -> bool:
    is_alike = a.shadow == b.shadow and [x is None for x in a.fixed] == [x is None for x in b.fixed]
    return workspace.root(a.shadow) == workspace.root(b.shadow) and not is_alike


def instances(nest: ir.Nest, shares: Iterable[Reach]) -> list[ir.Body]:
    """What a gather computes: the part of the body for each set of shares that one point makes."""
    alike: dict[object, set[int]] = {}
    for share in shares:
        alike.setdefault(share.shifts, set()).add(id(share.access))
    return [sliced(nest.body, lambda x: id(x) in own) for own in alike.values()]  # noqa: B023


def _loads(nest: ir.Nest, slabs: Sequence[Slab]) -> int:
    bodies = instances(nest, (share for slab in slabs for share in slab.shares))
    return sum(len(ir.find(body, ir.Load)) for body in bodies)


class _Gather:
    def __init__(self, nest: ir.Nest, slabs: Sequence[Slab], workspace: Workspace) -> None:
        self._nest, self._slabs, self._workspace = nest, slabs, workspace
        self._writer = Writer(workspace, slabs[0].ranges())
        self._writer.take_parameters(nest)

    def nest(self) -> ir.Nest:
        writer, slabs = self._writer, self._slabs
        sums = [self._start(slab) for slab in slabs]
        makers: dict[object, tuple[Reach, dict[int, ir.Var]]] = {}
        for slab, total in zip(slabs, sums, strict=True):
            for share in slab.shares:
                makers.setdefault(share.shifts, (share, {}))[1][id(share.access)] = total
        self._collect([(*x.maker(writer.point), totals) for x, totals in makers.values()])
        for slab, total in zip(slabs, sums, strict=True):
            value, target = writer.bind(total), self._element(slab.shadow, slab)
            writer.body.append(
                ir.Store(target, value) if slab.is_new else ir.Update("add", target, value)
            )
        made = writer.run().nest
        return with_body(made, sliced(made.body, is_array_write))

    def _element(self, array: ir.Array, slab: Slab) -> ir.Element:
        moving = iter(self._writer.point)
        at = [next(moving) if x is None else x for x in slab.fixed]
        return self._writer.element(array, at, self._nest.location, is_in_bounds=True)

    def _start(self, slab: Slab) -> ir.Var:
        writer, total = self._writer, self._workspace.var("sum", slab.shadow.type)
        writer.body.append(ir.Declare(total))
        killing = [self._tests(each.maker(writer.point)[1]) for each in slab.kills]
        if slab.old and all(killing):
            old = self._workspace.var("old", slab.old.type.computed)
            kept = (
                ir.Load(old, self._element(slab.old, slab)),
                ir.Assign(total, cast(old, total.type)),
            )
            writer.body += [ir.If(all_of(~all_of(x) for x in killing), kept)] if killing else kept
        return total

    def _collect(self, makers: Sequence[_Maker]) -> None:
        """Rows that lie far from the edges need only the tests along themselves. A warp takes one
        row, so it does not diverge."""
        writer, slab = self._writer, self._slabs[0]
        strides = zip(self._workspace.layout(slab.shadow).strides, slab.fixed, strict=True)
        steps = [abs(hint(stride)) for stride, x in strides if x is None]
        slow = [x for x, step in zip(writer.point, steps, strict=True) if step > min(steps)]
        tightest: dict[object, Integer] = {}

        def is_across_rows(margin: Integer) -> bool:
            atom, slope, _ = line(margin) or (None, 0, 0)
            return abs(slope) == 1 and atom in map(symbolic.sole_atom, slow)

        for margin in (x for _, margins, _ in makers for x in margins if is_across_rows(x)):
            side = (line(margin) or ())[:2]
            tightest[side] = _extreme("minimum", tightest.get(side, margin), margin)
        tests = self._tests([*tightest.values()]) if len(makers) >= _MANY_TAPS else []
        if not tests:
            for maker in makers:
                self._instance(*maker)
            return
        sides = []
        for is_inside in (True, False):
            outer, writer.body, writer.known = (writer.body, writer.known), [], dict(writer.known)
            for point, margins, totals in makers:
                self._instance(
                    point, [x for x in margins if not (is_inside and is_across_rows(x))], totals
                )
            sides.append(tuple(writer.body))
            writer.body, writer.known = outer
        writer.body.append(ir.If(all_of(tests), *sides))

    def _instance(
        self, point: Sequence[Integer], margins: Sequence[Integer], totals: dict[int, ir.Var]
    ) -> None:
        """Adds the shares that one point makes to their sums."""
        writer, nest = self._writer, self._nest

        def added(share: Share) -> ir.Body:
            total = totals[id(share)]
            so_far = self._workspace.var("sum", total.type)
            return ir.Let(so_far, total), ir.Assign(total, so_far + cast(share.value, total.type))

        body = ir.rewrite(sliced(nest.body, lambda x: id(x) in totals), Share, added)
        indices = {
            x: writer.let(writer.integer(at)) for x, at in zip(nest.indices, point, strict=True)
        }
        body = map_operations(renamed(body, self._workspace.name, indices), self._hoisted)
        tests = self._tests(margins)
        writer.body += [ir.If(all_of(tests), body)] if tests else body

    def _hoisted(self, op: ir.Op) -> ir.Expr:
        """Compilers do not share a division among branches."""
        known = self._writer.known.values()
        is_costly = op.type.kind == "f" and cost_of(op) > 2
        is_steady = is_costly and all(isinstance(x, ir.Param) or x in known for x in op.leaves)
        return self._writer.let(op) if is_steady else op

    def _tests(self, margins: Sequence[Integer]) -> list[ir.Expr]:
        """That none is negative. Each axis has a variable, which the stencil's other arms share."""
        writer, axes = self._writer, dict[object, list[ir.Expr]]()
        for margin in (x for x in margins if not holds(x)):
            atom, slope, rest = line(margin) or (None, 0, 0)
            if atom and abs(slope) == 1:
                index, bound = (writer.integer(x) for x in (Sym.of(atom), -slope * rest))
                axes.setdefault(atom, []).append(index >= bound if slope > 0 else index <= bound)
            else:
                axes.setdefault(None, []).append(writer.integer(margin) >= 0)
        return [writer.let(all_of(each), "inside") for each in axes.values()]
