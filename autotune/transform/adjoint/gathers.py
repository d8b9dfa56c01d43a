"""Turns what each point adds to the cotangents of its loads into what each element collects.

nest i in range(1, n - 1)              nest p in range(n)
  share x[i - 1], f(i)                   g := 0
  share x[i + 1], h(i)                   if 1 <= p + 1 < n - 1: g := g + f(p + 1)
                                         if 1 <= p - 1 < n - 1: g := g + h(p - 1)
                                         store x[p], g
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from autotune import ir
from autotune.analysis.regions import Subscripts, surely, vanishes
from autotune.ir import symbolic
from autotune.ir.build import all_of, cast, nodes
from autotune.ir.symbolic import Atom, Integer, Stage, Sym, hint
from autotune.transform.adjoint.editing import is_array_write, renamed, sliced, with_body
from autotune.transform.adjoint.iteration import Share
from autotune.transform.adjoint.workspace import Workspace, Writer
from autotune.transform.fusion.groups import holds
from autotune.transform.fusion.members import cost_of

_GUESSED_PASSES = 16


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
    def line(x: Integer) -> _Line | None:
        found = _linear(x)
        if found and found[0] in subscripts.point:
            return _Line(subscripts.point.index(found[0]), *found[1:])
        if not (found and found[0].op == "remainder" and found[1] == 1):
            return None
        inner, period = line(found[0].args[0]), found[0].args[1]
        if not inner or inner.period is not None or abs(inner.slope) != 1:
            return None
        start, stop, _ = subscripts.ranges[inner.axis]
        is_once = symbolic.stage(period) < Stage.POINT and holds(period - (stop - start))
        return (
            inner._replace(period=period, base=found[2]) if is_once and holds(period - 1) else None
        )

    given = subscripts.region(access.element).subscripts
    found = [line(x) if symbolic.stage(x) is Stage.POINT else x for x in given]
    moving = [each.axis for each in found if isinstance(each, _Line)]
    idle = (r for axis, r in enumerate(subscripts.ranges) if axis not in moving)
    if any(each is None for each in found) or len(set(moving)) < len(moving):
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
    ranges share a launch, unless they might overlap."""
    groups: list[tuple[tuple[ir.Range, ...], list[Slab]]] = []
    for slab in slabs:
        ranges = slab.ranges()
        for known, group in groups:
            if _are_same(known, ranges) and not any(_may_race(slab, x, workspace) for x in group):
                group.append(slab)
                break
        else:
            groups.append((ranges, [slab]))
    return [_gather(nest, *group, workspace) for group in groups]


def _are_same(a: Sequence[ir.Range], b: Sequence[ir.Range]) -> bool:
    return len(a) == len(b) and all(
        vanishes(x.start - y.start) and vanishes(x.stop - y.stop) for x, y in zip(a, b, strict=True)
    )


def _may_race(a: Slab, b: Slab, workspace: Workspace) -> bool:
    is_alike = a.shadow == b.shadow and [x is None for x in a.fixed] == [x is None for x in b.fixed]
    return workspace.root(a.shadow) == workspace.root(b.shadow) and not is_alike


def _gather(
    nest: ir.Nest, ranges: Sequence[ir.Range], slabs: Sequence[Slab], workspace: Workspace
) -> ir.Run:
    writer = Writer(workspace, ranges)
    writer.take_parameters(nest)

    def element(array: ir.Array, slab: Slab) -> ir.Element:
        moving = iter(writer.point)
        at = [next(moving) if x is None else x for x in slab.fixed]
        return writer.element(array, at, nest.location, is_in_bounds=True)

    def tests(values: Sequence[Integer]) -> list[ir.Expr]:
        return [writer.integer(x) >= 0 for x in values if not holds(x)]

    instances: dict[object, tuple[Sequence[Integer], list[Integer], dict[int, ir.Var]]] = {}
    sums = [workspace.var("sum", slab.shadow.type) for slab in slabs]
    for slab, total in zip(slabs, sums, strict=True):
        writer.body.append(ir.Declare(total))
        killing = [tests(each.maker(writer.point)[1]) for each in slab.kills]
        if slab.old and all(killing):
            old = workspace.var("old", slab.old.type.computed)
            kept = ir.Load(old, element(slab.old, slab)), ir.Assign(total, cast(old, total.type))
            writer.body += [ir.If(all_of(~all_of(x) for x in killing), kept)] if killing else kept
        for share in slab.shares:
            point, margins = share.maker(writer.point)
            key = tuple(map(symbolic.key, (*point, *margins)))
            instances.setdefault(key, (point, margins, {}))[2][id(share.access)] = total

    for point, margins, totals in instances.values():

        def added(share: Share, totals: dict[int, ir.Var] = totals) -> ir.Body:
            total = totals[id(share)]
            so_far = workspace.var("sum", total.type)
            return ir.Let(so_far, total), ir.Assign(total, so_far + cast(share.value, total.type))

        body = ir.rewrite(sliced(nest.body, lambda x: id(x) in totals), Share, added)  # noqa: B023
        indices = map(ir.Let, nest.indices, map(writer.integer, point))
        body = renamed((*indices, *body), workspace.name)
        writer.body += [ir.If(all_of(found), body)] if (found := tests(margins)) else body

    for slab, total in zip(slabs, sums, strict=True):
        value, target = writer.bind(total), element(slab.shadow, slab)
        writer.body.append(
            ir.Store(target, value) if slab.is_new else ir.Update("add", target, value)
        )
    made = writer.run().nest
    return ir.Run(with_body(made, sliced(made.body, is_array_write)))
