"""What the passes that reduce across a warp share."""

from __future__ import annotations

from collections.abc import Mapping

from autotune import ir
from autotune.ir.build import apply, identity, is_not_identity
from autotune.passes.multiply_add import fused

LANE, WARP_LANES = ir.Var("lane", ir.NARROW), ir.Var("lanes", ir.NARROW)
DISTANCE = ir.Var("distance", ir.NARROW)


def place_in_warp(target: ir.Target) -> ir.Body:
    """Defines `LANE`, and `WARP_LANES`, which is short in a block's last warp."""
    left = ir.BLOCK_THREADS - (ir.THREAD - LANE)
    lanes = apply("minimum", ir.Const(target.lanes, ir.NARROW), left)
    return ir.Let(LANE, ir.THREAD % target.lanes), ir.Let(WARP_LANES, lanes)


def start(op: str, partial: ir.Var) -> ir.Body:
    return ir.Declare(partial), ir.Assign(partial, identity(op, partial.type))


def accumulate(op: str, partial: ir.Var, value: ir.Expr) -> ir.Assign:
    return ir.Assign(partial, fused(ir.Op(op, (partial, value), partial.type)))


def unless_empty(atomic: ir.Atomic) -> ir.If:
    """A partial result with nothing in it leaves its element alone."""
    return ir.If(is_not_identity(atomic.op, atomic.value), (atomic,))


def barrier(
    target: ir.Target, *, orders_arguments: bool = False, awaits_copies: bool = False
) -> ir.Barrier:
    """For a whole warp. Without shuffles, that must be all of its block."""
    return ir.Barrier(target.has_shuffles, orders_arguments, awaits_copies)


def shuffled(pairs: Mapping[ir.Var, ir.Expr], lane: ir.Expr, target: ir.Target) -> ir.Body:
    """Defines each variable as another lane's value, in a whole warp."""
    parts: dict[ir.Var, ir.Expr] = {}
    joins = []
    for var, value in pairs.items():
        if var.type.kind == "c":
            names = {ir.Var(name + var.name, var.type.part): name for name in ("real", "imag")}
            parts |= {part: ir.Op(name, (value,), part.type) for part, name in names.items()}
            joins.append(ir.Let(var, ir.Op("complex", tuple(names), var.type)))
        else:
            parts[var] = value
    width = ir.Const(target.lanes, ir.NARROW)
    return ir.Shuffle(tuple(parts), tuple(parts.values()), lane, width), *joins


def all_reduce(ops: Mapping[ir.Var, str], target: ir.Target, lanes: int = 0) -> ir.Body:
    """Combines declared variables among groups of so many lanes, or in the whole warp."""
    exchange = shuffled({other(var): var for var in ops}, LANE ^ DISTANCE, target)
    body = (*exchange, *(ir.Assign(x, apply(op, x, other(x))) for x, op in ops.items()))
    return (doubling(lanes or target.lanes, body),) * bool(ops)


def doubling(lanes: int, body: ir.Body) -> ir.Loop:
    """A loop over each `DISTANCE` that is a power of two below `lanes`."""
    return ir.Loop(DISTANCE, ir.Const(1, ir.NARROW), lanes > DISTANCE, DISTANCE * 2, body)


def other(var: ir.Var) -> ir.Var:
    """Names another thread's value of a variable."""
    return ir.Var(f"other{var.name}", var.type)
