"""Runs an iteration forwards once more, to log the values that its reversal recalls.

A value outside any loop waits in a variable, and one inside has an element for each pass. Where
passes have no bound, or their logs would be too large, a loop is reversed in *windows* of a fixed
length. For each of those the iteration starts again, which takes time and no memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from autotune import ir
from autotune.analysis.regions import Subscripts
from autotune.ir import symbolic
from autotune.ir.build import all_of, apply
from autotune.ir.symbolic import Integer, hint
from autotune.transform.adjoint.control import ONE, ZERO, Passes, passes_of, with_pass
from autotune.transform.adjoint.editing import is_array_write, renamed, sliced
from autotune.transform.adjoint.iteration import Backwards, Recall
from autotune.transform.adjoint.workspace import Workspace, no_derivative

WINDOW = 256  # passes
_MOST_PRIVATE = 256  # elements of a log that is a local array
_MOST_BYTES = 1 << 28  # of a log, unless the nest's own arrays are as large


class _Log(NamedTuple):
    memory: ir.Array | ir.Local | ir.Var
    subscripts: tuple[ir.Expr, ...]
    """In terms of the loops' variables."""


class Logs:
    def __init__(
        self,
        nest: ir.Nest,
        replay: ir.Body,
        memory: Callable[[ir.Array], object],
        workspace: Workspace,
    ) -> None:
        """`replay` is the nest's body, on arrays that it may write. `memory` is as for `sliced`."""
        self._nest, self._replay, self._memory, self._workspace = nest, replay, memory, workspace
        self._subscripts = Subscripts(nest, workspace.assumptions)
        self.arrays: list[ir.Array] = []
        """The logs that must be created."""
        self.values: dict[str, ir.HostValue] = {}
        self._logs: dict[ir.Var, _Log] = {}
        self._around: dict[ir.Var, tuple[Passes, ...]] = {}  # the loops, for each variable
        self._note_loops(replay, ())
        arrays = workspace.roots_in((ir.Run(nest),))
        self._most_bytes = max([_MOST_BYTES, *map(workspace.size, arrays)])

    def _note_loops(self, body: ir.Body, loops: tuple[Passes, ...]) -> None:
        for statement in body:
            self._around |= dict.fromkeys(statement.results, loops)
            if passes := passes_of(statement):
                self._note_loops(passes.body, inner := (*loops, passes))
                self._around[passes.var] = inner
            else:
                for each in statement.bodies:
                    self._note_loops(each, loops)

    def completed(self, backward: ir.Body) -> ir.Body:
        """With plain loops and loads, after all that fills the logs."""
        recalled = [each.var for each in ir.find(backward, Recall)]
        whole = [var for var in recalled if self._has_room(var)]
        self._logs = {var: self._new_log(var) for var in whole}
        first = self._logging(whole)
        self._windowed = [var for var in recalled if var not in self._logs]
        for var in self._windowed:
            local = ir.Local(self._workspace.name("log"), _stored(var), ir.Const(WINDOW, ir.INT))
            place = apply("remainder", self._around[var][-1].number, ir.Const(WINDOW, ir.INT))
            self._logs[var] = _Log(local, (place,))
        backward = ir.rewrite(backward, Recall, self._recall)
        return *first, *ir.rewrite(backward, Backwards, self._loop)

    # Sizes.

    def _bound(self, passes: Passes) -> Integer | None:
        loop = passes.loop
        if not isinstance(loop, ir.For) or not isinstance(loop.step, ir.Const):
            return None
        start, stop = map(self._subscripts.integer, (loop.start, loop.stop))
        step = int(loop.step.value.real)
        length = symbolic.extreme(stop - start if step > 0 else start - stop, 1)
        return None if length is None else _at_least_one((length + abs(step) - 1) // abs(step))

    def _shape(self, var: ir.Var) -> list[Integer] | None:
        """Of its log: the passes, and then the points."""
        bounds = [*map(self._bound, self._around[var])]
        bounds += (symbolic.extreme(axis.count, 1) for axis in self._nest.ranges)
        return [x for x in bounds if x is not None] if all(x is not None for x in bounds) else None

    def _is_private(self, var: ir.Var) -> bool:
        bounds = [self._bound(each) for each in self._around[var]]
        known = [each for each in bounds if isinstance(each, int)]
        return len(known) == len(bounds) and math.prod(known) <= _MOST_PRIVATE

    def _has_room(self, var: ir.Var) -> bool:
        if self._is_private(var):
            return True
        shape, slice = (
            self._shape(var),
            sliced(self._replay, lambda x: var in x.results, self._memory),
        )
        if write := next(filter(is_array_write, ir.walk(slice)), None):  # it cannot start again
            if shape is None:
                raise no_derivative(
                    "a loop of unknown length that needs what it has stored in an array",
                    write.element.location,  # type: ignore[attr-defined]
                    "carry the value in a variable or in at.local",
                )
            return True
        return shape is not None and var.type.size * math.prod(map(hint, shape)) <= self._most_bytes

    def _new_log(self, var: ir.Var) -> _Log:
        workspace, loops = self._workspace, self._around[var]
        if not loops:
            return _Log(workspace.var(var.name, var.type), ())
        if self._is_private(var):
            place, size = ZERO + 0, 1
            for passes in loops:
                bound = hint(self._bound(passes) or 1)
                place, size = place * bound + passes.number, size * bound
            local = ir.Local(workspace.name("log"), _stored(var), ir.Const(size, ir.INT))
            return _Log(local, (place,))
        shape = self._shape(var)
        assert shape is not None
        self.arrays.append(workspace.temporary("log", var.type, shape))
        point = point_offsets(self._nest, self.values)
        return _Log(self.arrays[-1], (*(each.number for each in loops), *point))

    # Statements.

    def _element(self, log: _Log) -> ir.Element:
        assert not isinstance(log.memory, ir.Var)
        return ir.Element(log.memory, log.subscripts, self._nest.location, True)

    def _recall(self, recall: Recall) -> ir.Body:
        var, log = recall.var, self._logs[recall.var]
        if isinstance(log.memory, ir.Var):
            return (ir.Let(var, log.memory),)
        stored = self._workspace.var(var.name, log.memory.type)
        return ir.Load(stored, self._element(log)), ir.Let(var, _as_type(stored, var.type))

    def _logging(
        self,
        wanted: Sequence[ir.Var],
        loop: Callable[[ir.Statement, Passes, ir.Body], ir.Body] | None = None,
        label: str = "",
    ) -> ir.Body:
        """Makes the logs of some variables, and fills them. `loop` may change each loop."""
        logs = {var: self._logs[var] for var in wanted}
        memories = {each.memory for each in logs.values()}

        def noting(body: ir.Body) -> ir.Body:
            done: list[ir.Statement] = []
            for statement in body:
                if passes := passes_of(statement):
                    inner = noting(passes.body)
                    done += (
                        loop(statement, passes, inner) if loop else [with_pass(statement, inner)]
                    )
                    continue
                done.append(statement.map_bodies(noting))
                for var in (each for each in statement.results if each in logs):
                    memory = logs[var].memory
                    done.append(
                        ir.Assign(memory, var)
                        if isinstance(memory, ir.Var)
                        else ir.Store(self._element(logs[var]), _as_type(var, memory.type))
                    )
            return tuple(done)

        def is_wanted(statement: ir.Statement) -> bool:
            match statement:
                case ir.Assign(memory) | ir.Store(ir.Element(memory)):
                    return memory in memories
            return isinstance(statement, ir.Exit) and statement.label == label

        body = renamed(sliced(noting(self._replay), is_wanted, self._memory), self._workspace.name)
        made = (
            ir.Declare(x) if isinstance(x, ir.Var) else ir.Allocate(x, is_undefined=True)
            for x in (each.memory for each in logs.values())
            if not isinstance(x, ir.Array)
        )
        return *made, *([ir.Block(label, body)] if label else body)

    def _loop(self, loop: Backwards) -> ir.Body:
        *outer, passes = self._around[loop.var]
        new_var = self._workspace.var
        count = ir.Let(new_var("count"), loop.count)
        wanted = [var for var in self._windowed if self._around[var][-1] is passes]
        if not wanted:
            return count, _reversed(passes, ZERO, count.var, loop.body)
        window, first, stop, label = (
            new_var("window"),
            new_var("first"),
            new_var("stop"),
            new_var("log").name,
        )
        now = {each.var: new_var("now") for each in outer}

        def ending(statement: ir.Statement, found: Passes, body: ir.Body) -> ir.Body:
            if found.var == passes.var:
                is_last = all_of(
                    [(found.number + 1).equals(stop), *(a.equals(b) for a, b in now.items())]
                )
                body = (*body, ir.If(is_last, (ir.Exit(label),)))
            return (with_pass(statement, body),)

        body = (
            *(ir.Let(copy, var) for var, copy in now.items()),
            ir.Let(first, window * WINDOW),
            ir.Let(stop, apply("minimum", first + WINDOW, count.var)),
            *self._logging(wanted, ending, label),
            _reversed(passes, first, stop, loop.body),
        )
        last = apply("floor_divide", count.var - 1, ir.Const(WINDOW, ir.INT))
        return count, ir.For(window, last, ir.Const(-1, ir.INT), ir.Const(-1, ir.INT), body)


def point_offsets(nest: ir.Nest, values: dict[str, ir.HostValue]) -> tuple[ir.Expr, ...]:
    """Its indices, counted from zero. It adds the parameters for that to `values`."""
    offsets = []
    for index, axis in zip(nest.indices, nest.ranges, strict=True):
        start: ir.Expr = ir.Const(hint(axis.start), ir.INT)
        if isinstance(axis.start, ir.Sym):
            start = ir.Param(f"{index.name}_start", ir.INT)
            values[start.name] = axis.start
        offsets.append(index - start)
    return tuple(offsets)


def _reversed(passes: Passes, first: ir.Expr, stop: ir.Expr, body: ir.Body) -> ir.For:
    step = passes.step
    back = ir.Const(-step.value, ir.INT) if isinstance(step, ir.Const) else apply("negative", step)
    if first is ZERO and step == ONE and _is_whole(passes):
        assert isinstance(passes.loop, ir.For)
        return ir.For(passes.var, _less_one(passes.loop.stop), _less_one(passes.start), back, body)
    return ir.For(passes.var, passes.at(stop - 1), passes.at(_less_one(first)), back, body)


def _is_whole(passes: Passes) -> bool:
    """Whether it makes all the passes of its range."""
    return not isinstance(passes.count, ir.Var)


def _less_one(x: ir.Expr) -> ir.Expr:
    return ir.Const(x.value - 1, ir.INT) if isinstance(x, ir.Const) else x - 1  # type: ignore[no-any-return]


def _at_least_one(x: Integer) -> Integer:
    return symbolic.computed("maximum", symbolic.settled(x), 1)


def _stored(var: ir.Var) -> ir.Type:
    return ir.Type(var.type.name)


def _as_type(x: ir.Expr, type: ir.Type) -> ir.Expr:
    return x if x.type == type else ir.Op("cast", (x,), type)
