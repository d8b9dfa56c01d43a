"""Exact division by an invariant, without the branch that a GPU's division has.

That branch keeps the compiler from overlapping a tile's points. With r = 1 / c rounded, q = a * r
and e = a - q * c fused, q + e * r is the correctly rounded a / c (Brisebarre, Muller and Raina,
2004), unless something underflows or overflows. Where that may be, `DOUBT` is raised, and the
tile is done again with true divisions.
"""

from __future__ import annotations

import math
from typing import Any

from autotune import ir
from autotune.lower.rewrite import Body, all_of, any_of, nodes, with_bodies

DOUBT = ir.Var("doubt", ir.BOOL)

# By size: above this, the error of a product is a normal number.
_SMALLEST_SAFE = {4: 2.0**-100, 8: 2.0**-960}


def with_quick_divisions(body: Body) -> Body | None:
    """For a body with no effect but its assignments. None if it has no such division."""
    rewriter = _Rewriter()
    rewritten = rewriter.body(body)
    return rewritten if rewriter.count else None


class _Rewriter:
    def __init__(self) -> None:
        self.count = 0
        self._invariants: set[ir.Expr] = set()

    def body(self, body: Body) -> Body:
        done: list[Any] = []
        for statement in body:
            if isinstance(statement, ir.Let) and self._is_invariant(statement.value):
                self._invariants.add(statement.var)
            elif isinstance(statement, ir.Let | ir.Assign):
                statement = type(statement)(statement.var, self._expr(statement.value, done))
            done.append(with_bodies(statement, self.body))
        return tuple(done)

    def _is_invariant(self, expr: ir.Expr) -> bool:
        return all(node in self._invariants for node in nodes(expr) if isinstance(node, ir.Var))

    def _expr(self, expr: ir.Expr, before: list[Any]) -> ir.Expr:
        if not isinstance(expr, ir.Op) or self._is_invariant(expr):
            return expr
        args = tuple(self._expr(each, before) for each in expr.args)
        if expr.name == "divide" and expr.type.kind == "f" and self._is_invariant(args[1]):
            by = args[1]
            if not (isinstance(by, ir.Const) and abs(math.frexp(by.value.real)[0]) in (0, 0.5)):
                return self._quotient(args[0], by, before)
        return ir.Op(expr.name, args, expr.type)

    def _quotient(self, dividend: ir.Expr, divisor: ir.Expr, before: list[Any]) -> ir.Var:
        type = ir.Type(dividend.type.name)
        self.count += 1

        def let(name: str, value: ir.Expr) -> ir.Var:
            before.append(ir.Let(var := ir.Var(f"{name}{self.count}", value.type), value))
            return var

        def op(name: str, *args: ir.Expr | float, result: ir.Type = type) -> ir.Op:
            operands = (ir.Const(each, type) if isinstance(each, float) else each for each in args)
            return ir.Op(name, tuple(operands), result)

        def reaches(value: ir.Expr, least: ir.Expr | float) -> ir.Op:
            return op("greater_equal", op("absolute", value), least, result=ir.BOOL)

        a, c, tiny = let("dividend", dividend), let("divisor", divisor), _SMALLEST_SAFE[type.size]
        r = let("inverse", op("divide", 1.0, c))
        guess = let("guess", op("multiply", a, r))
        corrected = op("fma", op("fma", op("negative", guess), c, a), r, guess)
        quotient = let("quotient", op("copysign", corrected, guess))  # a zero loses its sign
        least = op("multiply", tiny, op("fmax", 1.0, op("absolute", r)))
        in_range = any_of([reaches(quotient, least), op("equal", a, 0.0, result=ir.BOOL)])
        is_sure = all_of([reaches(r, tiny), reaches(c, tiny), in_range])
        raised = any_of([let("doubted", DOUBT), op("invert", is_sure, result=ir.BOOL)])
        before.append(ir.Assign(DOUBT, raised))
        return quotient
