"""Writes a cotangent that is used once where it is used, so that multiply-adds can form.

g1 = g * c                             sum := sum + (g * c) * w
g2 = g1 * w
sum := sum + g2
"""

from __future__ import annotations

from collections import Counter

from autotune import ir
from autotune.ir.build import nodes
from autotune.transform.adjoint.editing import substituted
from autotune.transform.adjoint.iteration import Partial

_MOST_NODES = 32


def tidied(body: ir.Body) -> ir.Body:
    """It also drops the variables that are only other names."""
    statements = ir.walk(body)
    declared = {each.var for each in statements if isinstance(each, ir.Declare)}
    names: dict[ir.Expr, ir.Expr] = {}
    for let in (each for each in statements if isinstance(each, ir.Let)):
        if (
            isinstance(let.value, ir.Var)
            and let.value not in declared
            and let.value.type == let.var.type
        ):
            names[let.var] = names.get(let.value, let.value)
    body = substituted(ir.rewrite(body, ir.Let, lambda x: () if x.var in names else x), names)
    return _inlined(body, _uses(ir.walk(body)))


def _uses(statements: ir.Body | list[ir.Statement]) -> Counter[ir.Expr]:
    operands = (x for each in statements for x in each.operands)
    return Counter(x for each in operands for x in nodes(each) if isinstance(x, ir.Var))


def _inlined(body: ir.Body, uses: Counter[ir.Expr]) -> ir.Body:
    here, values, done = _uses(body), dict[ir.Expr, ir.Expr](), list[ir.Statement]()
    for statement in body:
        if any(leaf in values for x in statement.operands for leaf in x.leaves):
            (statement,) = substituted((statement,), values)
        if not isinstance(statement, Partial):
            done.append(statement.map_bodies(lambda inner: _inlined(inner, uses)))
        elif uses[statement.var] == here[statement.var] == 1 and _is_short(statement.value):
            values[statement.var] = statement.value
        else:
            done.append(ir.Let(statement.var, statement.value))
    return tuple(done)


def _is_short(x: ir.Expr) -> bool:
    return sum(1 for _ in nodes(x)) <= _MOST_NODES
