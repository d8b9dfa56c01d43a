"""Gives the inside of a gather a nest of its own, with no tests, since a CPU's compiler does not
vectorise a loop that has many. Threads share their loads in spite of them, so a GPU needs none.

nest i in range(n)                     nest i in range(1, n): y[i] = x[i - 1]
  s := 0                               nest i in range(0, 1): as before
  if i >= 1: s := x[i - 1]
  y[i] = s
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from autotune import ir
from autotune.analysis.regions import Subscripts, vanishes
from autotune.ir import symbolic
from autotune.ir.build import TRUE, nodes
from autotune.ir.symbolic import Stage, hint, proves

_FEWEST_POINTS = 1 << 15  # with fewer, compiling a second kernel is not worth it
_WIDEST_EDGE = 16
_FALSE = ir.Const(False, ir.BOOL)


def edges(whole: Sequence[ir.Range], box: Sequence[ir.Range]) -> Iterator[tuple[ir.Range, ...]]:
    """The slabs that a box leaves of a larger one."""
    for axis, (outer, inner) in enumerate(zip(whole, box, strict=True)):
        for start, stop in ((outer.start, inner.start), (inner.stop, outer.stop)):
            if not vanishes(stop - start):
                yield *box[:axis], ir.Range(start, stop), *whole[axis + 1 :]


def with_edges_apart(program: ir.Program) -> ir.Program:
    def split(run: ir.Run) -> ir.Body | ir.Statement:
        nest = run.nest
        if not nest.has_edges or _points(nest.ranges) < _FEWEST_POINTS:
            return run
        box, sure = _inside(nest, program)
        if 2 * _points(box) < _points(nest.ranges) or not all(proves(b - a) for a, b, _ in box):
            return run
        inner = nest._replace(ranges=tuple(box), body=_assuming(nest.body, sure))
        outer = (nest._replace(ranges=each, number=-1) for each in edges(nest.ranges, box))
        return tuple(map(ir.Run, (inner, *outer)))

    return program._replace(body=ir.rewrite(program.body, ir.Run, split))


def _points(ranges: Sequence[ir.Range]) -> int:
    return math.prod(len(axis.hint) for axis in ranges)


def _inside(nest: ir.Nest, program: ir.Program) -> tuple[list[ir.Range], dict[ir.Expr, ir.Expr]]:
    """A box, and the tests that hold in it."""
    subscripts, box = Subscripts(nest, program.assumptions), [*nest.ranges]
    sure: dict[ir.Expr, ir.Expr] = {}
    for test in (x for each in ir.walk(nest.body) for y in each.operands for x in nodes(y)):
        match test:
            case ir.Op("greater_equal" | "less_equal", (ir.Var() as index, bound)):
                if index not in nest.indices or bound.type != ir.INT:
                    continue
                axis, end = nest.indices.index(index), subscripts.integer(bound)
                (start, stop, _), whole = box[axis], nest.ranges[axis]
                is_lower = test.name == "greater_equal"
                width = end - whole.start if is_lower else whole.stop - end
                if symbolic.stage(width) is Stage.SHAPE and hint(width) <= _WIDEST_EDGE:
                    start = symbolic.maximum(start, end) if is_lower else start
                    stop = stop if is_lower else symbolic.minimum(stop, end + 1)
                    box[axis], sure[test] = ir.Range(start, stop), TRUE
    return box, sure


def _assuming(body: ir.Body, known: dict[ir.Expr, ir.Expr]) -> ir.Body:
    def folded(x: ir.Expr) -> ir.Expr:
        match known.get(x, x):
            case ir.Op("invert", (a,), type) if type.kind == "b":
                return _FALSE if (a := folded(a)) == TRUE else ~a
            case ir.Op("bitwise_and", args, type) if type.kind == "b":
                a, b = map(folded, args)
                return b if a == TRUE or b == _FALSE else a if b == TRUE or a == _FALSE else a & b
        return known.get(x, x)

    done: list[ir.Statement] = []
    for statement in body:
        if isinstance(statement, ir.Let) and statement.var.type == ir.BOOL:
            statement = ir.Let(statement.var, folded(statement.value))
            known.update({statement.var: TRUE} if statement.value == TRUE else {})
        elif isinstance(statement, ir.If):
            if (test := folded(statement.test)) in (TRUE, _FALSE):
                done += _assuming(statement.bodies[test != TRUE], known)
                continue
            statement = ir.If(test, *statement.bodies)
        done.append(statement.map_bodies(lambda inner: _assuming(inner, known)))
    return tuple(done)
