"""Updates of shared elements that wait in registers, so that few of them need an atomic.

A thread holds one element for each update, and folds values into it until the update names another.
So a sum along an axis takes an atomic for each thread, however many tiles the thread walks through.
"""

from __future__ import annotations

from typing import NamedTuple

from autotune import ir
from autotune.lower.nest import Fold, Nest, as_expr, identity
from autotune.lower.rewrite import Body, compare, total, with_bodies


class Hold(NamedTuple):
    """As a statement, it applies the partial result to the element, unless there is none."""

    fold: Fold
    element: ir.Var
    """Its index in the buffer."""
    partial: ir.Var

    @property
    def operands(self) -> tuple[ir.Expr, ...]:
        return self.element, self.partial


class Holds:
    """Those of one thread."""

    def __init__(self, nest: Nest) -> None:
        self._nest = nest
        self._holds: dict[object, Hold] = {}

    @property
    def all(self) -> list[Hold]:
        return list(self._holds.values())

    def claim(self, fold: Fold) -> ir.If:
        """Makes the fold's element the one that is held. That touches no new element."""
        nest, place, hold = self._nest, fold.place, self._hold(fold)
        start = [nest.stream_index(place.stream), as_expr(place.offset, nest.index_type)]
        element = total([*start, *place.operands], nest.index_type)
        change: Body = (
            hold,
            ir.Assign(hold.element, element),
            ir.Assign(hold.partial, identity(fold.op, fold.value.type)),
        )
        return ir.If(compare("not_equal", hold.element, element), change)

    def add(self, fold: Fold) -> ir.Assign:
        partial = self._hold(fold).partial
        return ir.Assign(partial, ir.Op(fold.op, (partial, fold.value), partial.type))

    def expand(self, body: Body) -> Body:
        """The body with a claim and an addition for each fold."""
        return tuple(
            each
            for statement in body
            for each in (
                (self.claim(statement), self.add(statement))
                if isinstance(statement, Fold)
                else (with_bodies(statement, self.expand),)
            )
        )

    def _hold(self, fold: Fold) -> Hold:
        number, type = len(self._holds), fold.value.type
        new = Hold(
            fold, ir.Var(f"held{number}", self._nest.index_type), ir.Var(f"sum{number}", type)
        )
        return self._holds.setdefault((fold.op, fold.place, fold.part, type), new)


def walked_axes(nest: Nest) -> tuple[int, ...]:
    """Those of x, y and z along which a thread gains by taking many tiles."""
    groups = [[0], [1], range(2, nest.ndim)][: nest.ndim]

    def gains(fold: Fold, axis: int) -> bool:
        stands = not nest.streams[fold.place.stream].steps[axis] and not fold.place.operands
        return stands or fold.bins > 0

    return tuple(
        number
        for number, axes in enumerate(groups)
        if any(all(gains(fold, axis) for axis in axes) for fold in nest.folds)
    )
