"""Copies no more of an argument than the next nest to use the copy leaves as it is.

create t                               create t
nest i in range(n): t[i] = u[i]        nest: t[0] = u[0]
nest i in range(1, n): t[i] = ...      nest i in range(1, n): t[i] = ...
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from autotune import ir
from autotune.analysis.regions import Subscripts, line, surely, vanishes
from autotune.analysis.writes import overwritten
from autotune.ir.symbolic import hint
from autotune.transform.temporaries import roots_in

_LEAST_BYTES = 1 << 25  # with fewer, the launches for the edges take longer than a whole copy


def whole_copy(nest: ir.Nest, program: ir.Program) -> tuple[ir.Array, ir.Array] | None:
    """The source and the root, if all that it does is to copy the one to the other."""
    match nest.body:
        case ir.Load(var, ir.Element(ir.Array() as source) as here), ir.Store(there, value):
            target, layouts = there.memory, program.layouts
            is_alike = value == var and here.subscripts == there.subscripts
            if is_alike and isinstance(target, ir.Array) and source.type == target.type:
                shapes = zip(*(layouts[x.position].shape for x in (source, target)), strict=True)
                if all(vanishes(m - n) for m, n in shapes) and overwritten(nest, program):
                    return source, target
    return None


def without_needless_copies(program: ir.Program) -> ir.Program:
    body: list[ir.Statement] = []
    for place, statement in enumerate(program.body):
        copy = isinstance(statement, ir.Run) and whole_copy(statement.nest, program)
        if copy and copy[0].is_argument and isinstance(statement, ir.Run):
            body += _needed(statement.nest, copy[1], program.body[place + 1 :], program)
        else:
            body.append(statement)
    return program._replace(body=tuple(body))


def _needed(copy: ir.Nest, target: ir.Array, later: ir.Body, program: ir.Program) -> ir.Body:
    for statement in later:
        inner = ir.walk((statement,))
        if ir.escapes((statement,)):
            break
        if any(target.position in roots_in(program, each) for each in inner):
            is_read = target.position in roots_in(program, statement, ir.Load | ir.Update)
            if not isinstance(statement, ir.Run) or is_read:
                break
            if target.position in overwritten(statement.nest, program):
                return ()
            if box := _box(statement.nest, target, copy, program):
                edges = _edges(copy.ranges, box)
                return tuple(ir.Run(copy._replace(ranges=each)) for each in edges)
            break
    return (ir.Run(copy),)


def _box(nest: ir.Nest, target: ir.Array, copy: ir.Nest, program: ir.Program) -> list[ir.Range]:
    """What the nest is sure to store, if that is most of a large array."""
    shape = program.layouts[target.position].shape
    size = math.prod(map(hint, shape))
    stores = (x for x in nest.body if isinstance(x, ir.Store) and x.element.memory == target)
    store = next(stores, None)
    if not store or ir.escapes(nest.body) or size * target.type.size < _LEAST_BYTES:
        return []
    subscripts = Subscripts(nest, program.assumptions)
    axes, box = dict(zip(subscripts.point, subscripts.ranges, strict=True)), []
    for x, extent in zip(subscripts.region(store.element).subscripts, shape, strict=True):
        atom, slope, rest = line(x) or (None, 0, 0)
        if atom not in axes or slope != 1:
            return []
        start, stop = (end + rest for end in axes.pop(atom)[:2])
        if not all(map(surely, (start, stop - start, extent - stop))):
            return []
        box.append(ir.Range(start, stop))
    is_most = math.prod(len(axis.hint) for axis in box) >= 0.9 * size
    return box if is_most and not axes and len(box) == len(copy.ranges) else []


def _edges(whole: Sequence[ir.Range], box: Sequence[ir.Range]) -> Iterator[tuple[ir.Range, ...]]:
    for axis, (outer, inner) in enumerate(zip(whole, box, strict=True)):
        for start, stop in ((outer.start, inner.start), (inner.stop, outer.stop)):
            if not vanishes(stop - start):
                yield *box[:axis], ir.Range(start, stop), *whole[axis + 1 :]
