"""Turns exits into flags and branches, which can be run backwards. For nests and the host alike.

block break                            declare done, passes
  for k in range(n)                    counted
    if x < 0: exit break                 for k in range(n)
    x := f(x)                              passes := passes + 1
                                           if x < 0: done := True else: x := f(x)
                                           if done: exit
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from autotune import ir
from autotune.ir.build import TRUE, apply
from autotune.transform.adjoint.workspace import Workspace

ZERO, ONE = ir.Const(0, ir.INT), ir.Const(1, ir.INT)
_COUNTING, _LEAVING = 2, 2  # statements at the start and at the end of a counted loop's body


@dataclass(frozen=True)
class Counted(ir.Block):
    """Holds one loop, which is left only at the end of a pass."""

    passes: ir.Var
    """That it has made. The next statement defines this."""


class Passes(NamedTuple):
    """Any loop, once it has run."""

    var: ir.Var
    start: ir.Expr
    step: ir.Expr
    count: ir.Expr
    body: ir.Body
    """Without what counts the passes and leaves the loop."""
    loop: ir.For | ir.Forever

    def at(self, number: ir.Expr) -> ir.Expr:
        """The variable in a pass."""
        value: ir.Expr = self.start + number * self.step
        return value

    @property
    def number(self) -> ir.Expr:
        """Of the current pass."""
        moved: ir.Expr = self.var - self.start
        return moved if self.step == ONE else apply("floor_divide", moved, self.step)


def passes_of(statement: ir.Statement) -> Passes | None:
    if isinstance(statement, ir.For):
        start, stop, step = statement.operands
        count = stop - start
        if step != ONE:
            count = _negated(apply("floor_divide", start - stop, step))
        count = apply("maximum", count, ZERO)
        return Passes(statement.var, start, step, count, statement.body, statement)
    if not isinstance(statement, Counted):
        return None
    (loop,) = statement.body
    assert isinstance(loop, ir.For | ir.Forever)
    body = loop.body[_COUNTING:-_LEAVING]
    if isinstance(loop, ir.For):
        return Passes(loop.var, loop.start, loop.step, statement.passes, body, loop)
    return Passes(loop.body[0].results[0], ZERO, ONE, statement.passes, body, loop)


def with_pass(statement: ir.Statement, body: ir.Body) -> ir.Statement:
    """A loop, with another body in place of the one that `passes_of` gives."""
    if not isinstance(statement, Counted):
        return statement.map_bodies(lambda _: body)
    loop = statement.body[0].map_bodies(lambda old: (*old[:_COUNTING], *body, *old[-_LEAVING:]))
    return replace(statement, body=(loop,))


def plain_blocks(body: ir.Body) -> ir.Body:
    return ir.rewrite(body, Counted, lambda each: ir.Block(each.label, each.body))


def structured(body: ir.Body, workspace: Workspace) -> ir.Body:
    return _Structurer(workspace).body((ir.Block(ir.ITERATION, body),))


def _negated(x: ir.Expr) -> ir.Expr:
    return ir.Const(-x.value, x.type) if isinstance(x, ir.Const) else apply("negative", x)


class _Structurer:
    def __init__(self, workspace: Workspace) -> None:
        self._var = workspace.var
        self._flags: dict[str, ir.Var] = {}

    def body(self, body: ir.Body) -> ir.Body:
        done: list[ir.Statement] = []
        for place, statement in enumerate(body):
            labels, rest = ir.escapes((statement,)), body[place + 1 :]
            if isinstance(statement, ir.Exit):
                return *done, ir.Assign(self._flags[statement.label], TRUE)
            if labels and isinstance(statement, ir.If):
                then, orelse = statement.bodies
                if _always_leaves(then) or _always_leaves(orelse):
                    sides = (x if _always_leaves(x) else x + rest for x in (then, orelse))
                    return *done, ir.If(statement.test, *map(self.body, sides))
            done += self._statement(statement, labels)
            if labels and rest:
                reading, has_left = self._any_of(labels)
                return *done, *reading, ir.If(~has_left, self.body(rest))
        return tuple(done)

    def _statement(self, statement: ir.Statement, labels: set[str]) -> ir.Body:
        if isinstance(statement, ir.Block):
            if statement.label not in ir.escapes(statement.body):
                return self.body(statement.body)
            flag = self._flags[statement.label] = self._var("done", ir.BOOL)
            return ir.Declare(flag), *self.body(statement.body)
        statement = statement.map_bodies(self.body)
        if not isinstance(statement, ir.Forever if not labels else ir.For | ir.Forever):
            return (statement,)
        count, number, passes = map(self._var, ("count", "pass", "passes"))
        label, (reading, has_left) = self._var("loop").name, self._any_of(labels)
        left = self._var("left", ir.BOOL)
        counting = ir.Let(number, count), ir.Assign(count, number + 1)
        leaving = ir.Let(left, has_left), ir.If(left, (ir.Exit(label),))
        loop = statement.map_bodies(lambda body: (*counting, *body, *reading, *leaving))
        return ir.Declare(count), Counted(label, (loop,), passes), ir.Let(passes, count)

    def _any_of(self, labels: set[str]) -> tuple[ir.Body, ir.Expr]:
        lets = [ir.Let(self._var("done", ir.BOOL), self._flags[each]) for each in sorted(labels)]
        test: ir.Expr = lets[0].var if lets else ir.Const(False, ir.BOOL)
        for each in lets[1:]:
            test |= each.var
        return tuple(lets), test


def _always_leaves(body: ir.Body) -> bool:
    return bool(body) and isinstance(body[-1], ir.Exit)
