"""Finds a long branch that all the points of a row take alike, so that a tile may take it once.

    if y > 3: a(x0) else: b(x0)             if y > 3: a(x0); a(x1)
    if y > 3: a(x1) else: b(x1)             else:     b(x0); b(x1)

A compiler overlaps no instructions across a branch, so each point would wait for its own sums.
"""

from __future__ import annotations

from typing import NamedTuple

from autotune import ir
from autotune.ir.build import TRUE

_FEWEST_STATEMENTS = 32  # a shorter branch becomes predicates


class RowBranch(NamedTuple):
    lets: ir.Body
    """What its test follows from, given y and z."""
    test: ir.Expr
    sides: tuple[ir.Body, ir.Body]
    """The whole body where the test holds, and where it does not."""


def row_branch(body: ir.Body, index: ir.Type) -> RowBranch | None:
    """Of a sweep's body. The branch is most of that, since the rest is written twice."""
    steady, lets = {ir.coordinate(axis, index).name for axis in (1, 2)}, list[ir.Statement]()
    fewest = max(_FEWEST_STATEMENTS, len(ir.walk(body)) // 2)

    def is_steady(x: ir.Expr) -> bool:
        return all(isinstance(leaf, ir.Param) or leaf.name in steady for leaf in x.leaves)

    for place, statement in enumerate(body):
        match statement:
            case ir.Let(var, value) if is_steady(value):
                steady.add(var.name)
                lets.append(statement)
            case ir.If(test) if is_steady(test) and len(ir.walk((statement,))) > fewest:
                then, orelse = (
                    (*body[:place], ir.If(TRUE, side), *body[place + 1 :])
                    for side in statement.bodies
                )
                return RowBranch(tuple(lets), test, (then, orelse))
    return None
