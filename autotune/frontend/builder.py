"""Collects statements, names them, and merges values where paths of control meet.

A body is drafted as a list, so that a path can be given its assignments after the fact: only when
all the paths into a point are known is it clear which values differ among them.
"""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Any

from autotune import ir
from autotune.frontend import arithmetic
from autotune.frontend.values import DType, Object, Rows, Unusable, Value

Draft = Any  # a list of statements, whose bodies are drafts too, and of drafts to be spliced in

VARYING = Unusable(
    "depends on a run-time condition, which only numbers, small arrays and tuples of one length "
    "may; use the array or object inside each branch"
)


def identifier(text: str, number: int) -> str:
    """A name that is safe in C, and unique if the number is."""
    stem = re.sub("[^A-Za-z0-9]", "", text).lstrip("0123456789")
    return f"{stem[:24] or 'v'}_{number}"


class Builder:
    """The statements of one loop, as they are made."""

    def __init__(self, first_number: int) -> None:
        self.draft: Draft = []
        self.next_number = first_number
        self.definitions: dict[str, ir.Expr] = {}
        self.tables: dict[str, ir.Table] = {}

    def name(self, text: str) -> str:
        self.next_number += 1
        return identifier(text, self.next_number - 1)

    def emit(self, statement: ir.Statement) -> None:
        self.draft.append(statement)

    @contextlib.contextmanager
    def nested(self) -> Iterator[Draft]:
        """Collects what is emitted meanwhile in a draft of its own."""
        outer, self.draft = self.draft, []
        try:
            yield self.draft
        finally:
            self.draft = outer

    def let(self, value: ir.Expr, text: str, location: ir.Location | None = None) -> ir.Var:
        var = ir.Var(self.name(text), value.type)
        self.definitions[var.name] = value
        self.emit(ir.Let(var, value, written_at=location))
        return var

    def declare(self, of: ir.Type, text: str) -> ir.Var:
        var = ir.Var(self.name(text), of)
        self.emit(ir.Declare(var))
        return var

    def merge(
        self, text: str, paths: Sequence[tuple[Draft, Value]], before: Value | None, after: Draft
    ) -> Value:
        """One value for those that several paths end with.

        Call it before the statement that holds the paths is emitted, and emit `after` behind that.
        `before` is the value on entry: unlike those made on the way, it is still in scope.
        """
        values = [value for _, value in paths]
        first = values[0]
        if all(is_same(value, first) for value in values) and (first is before or _timeless(first)):
            return first
        scalars = [value for value in values if isinstance(value, ir.Expr)]
        if len(scalars) == len(values):
            var = self.declare(arithmetic.choice_type(scalars), text)
            for (draft, _), value in zip(paths, scalars, strict=True):
                draft.append(ir.Assign(var, arithmetic.cast(value, var.type)))
            with self.nested() as reading:
                after.append(reading)
                return self.let(var, text)
        tuples = [value for value in values if isinstance(value, tuple)]
        if len(tuples) == len(values) and len(set(map(len, tuples))) == 1:
            drafts = [draft for draft, _ in paths]
            return tuple(
                self.merge(text, list(zip(drafts, items, strict=True)), None, after)
                for items in zip(*tuples, strict=True)
            )
        return next((value for value in values if isinstance(value, Unusable)), VARYING)


def is_same(a: Value, b: Value) -> bool:
    return a is b or (a == b and repr(a) == repr(b))  # 0.0 equals -0.0


def _timeless(value: Value) -> bool:
    """Whether a value is in scope everywhere."""
    if isinstance(value, Rows):
        return all(map(_timeless, value.subscripts))
    return isinstance(value, ir.Const | ir.Param | ir.Array | DType | Object)


def finish(draft: Draft) -> ir.Body:
    """The body that a draft stands for."""
    body: list[ir.Statement] = []
    for item in draft:
        if isinstance(item, list):
            body += finish(item)
        elif isinstance(item, ir.If):
            body.append(ir.If(item.test, finish(item.body), finish(item.orelse)))
        elif isinstance(item, ir.For | ir.Forever | ir.Block):
            body.append(dataclasses.replace(item, body=finish(item.body)))
        else:
            body.append(item)
    return tuple(body)
