"""Every access of a loop, with what is known of its subscripts; and the host's bounds check."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from autotune import ir
from autotune.lower.integers import Form, Integers, within
from autotune.lower.rewrite import Body, escapes

_GUESSED_PASSES = 16  # of a loop whose length the host does not know


@dataclass(eq=False)
class Site:
    statement: ir.Access
    shape: tuple[int, ...]
    forms: tuple[Form | None, ...]
    """One for each subscript that is affine."""
    is_certain: bool
    """Whether every iteration makes it, in every pass of the serial loops around it."""
    passes: int | None
    """Of the serial loops around it, multiplied; None outside any."""
    unsafe_axes: tuple[int, ...]
    """Those whose subscript may be out of bounds."""

    @property
    def element(self) -> ir.Element:
        return self.statement.element

    @property
    def array(self) -> ir.Array:
        assert isinstance(self.element.memory, ir.Array)
        return self.element.memory

    @property
    def reads(self) -> bool:
        return not isinstance(self.statement, ir.Store)

    @property
    def writes(self) -> bool:
        return not isinstance(self.statement, ir.Load)

    @property
    def is_affine(self) -> bool:
        return None not in self.forms


def find_sites(call: ir.LoopCall, integers: Integers, arguments: Sequence[Any]) -> list[Site]:
    """In program order. Raises IndexError for a subscript that is sure to be out of bounds."""
    sites: list[Site] = []
    pending_exits: set[str] = set()
    runs = all(call.ranges)

    def visit(body: Body, is_certain: bool, passes: int | None) -> None:
        for statement in body:
            match statement:
                case ir.Load() | ir.Store() | ir.Update():
                    shape = shape_of(statement.element, call, arguments)
                    certain = runs and is_certain and not pending_exits
                    sites.append(_site(statement, shape, integers, certain, passes))
                case ir.Exit(label=label):
                    pending_exits.add(label)
                case ir.Block(label=label, body=inner):
                    visit(inner, is_certain, passes)
                    pending_exits.discard(label)
                case ir.For(var=var, body=inner) if var.name in integers.ranges:
                    count = len(integers.ranges[var.name])
                    visit(
                        inner,
                        is_certain and count > 0 and not escapes(inner),
                        count * (passes or 1),
                    )
                case ir.For(body=inner) | ir.Forever(body=inner):
                    visit(inner, False, _GUESSED_PASSES * (passes or 1))
                case ir.If():
                    visit(statement.body + statement.orelse, False, passes)

    visit(call.loop.body, True, None)
    return sites


def local_size(local: ir.Local, call: ir.LoopCall) -> int:
    size = local.size
    assert isinstance(size, ir.Const | ir.Param)
    return int((size.value if isinstance(size, ir.Const) else call.values[size.name]).real)


def shape_of(element: ir.Element, call: ir.LoopCall, arguments: Sequence[Any]) -> tuple[int, ...]:
    memory = element.memory
    if isinstance(memory, ir.Local):
        return (local_size(memory, call),)
    return memory.shape if isinstance(memory, ir.Table) else tuple(arguments[memory.position].shape)


def spell(memory: ir.Memory) -> str:
    kinds = {ir.Array: "argument", ir.Local: "the local array", ir.Table: "the table"}
    return f"{kinds[type(memory)]} '{memory.label}'"


def _site(
    statement: ir.Access,
    shape: tuple[int, ...],
    integers: Integers,
    is_certain: bool,
    passes: int | None,
) -> Site:
    element = statement.element
    forms = tuple(integers.form(subscript) for subscript in element.subscripts)
    unsafe = []
    for axis, (subscript, extent) in enumerate(zip(element.subscripts, shape, strict=True)):
        low, high = integers.interval(subscript)
        if within((low, high), (0, extent - 1)):
            continue
        if is_certain and forms[axis] is not None:
            raise IndexError(
                f"{spell(element.memory)}: index {low if low < 0 else high} is out of bounds "
                f"for axis {axis} with size {extent}\n  {element.location}"
            )
        unsafe.append(axis)
    return Site(statement, shape, forms, is_certain, passes, tuple(unsafe))


def executions(site: Site, call: ir.LoopCall) -> int:
    """How often it runs in one launch, at most or by a guess."""
    return math.prod(map(len, call.ranges)) * (1 if site.passes is None else site.passes)
