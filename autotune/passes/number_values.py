"""Computes a costly operation once, and does not load what the thread has just loaded or stored.

    a = read p0[0];  i = int(a) % n           a = read p0[0];  i = int(a) % n
    b = read p0[0];  j = int(b) % n           b = a;  j = i

Compilers miss these, since each such operation is a function with branches in it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from autotune import ir
from autotune.ir.build import nodes

_LOOPS = ir.Loop | ir.For | ir.Forever


def number_values(kernel: ir.TiledKernel) -> ir.TiledKernel:
    operands = (x for each in ir.walk(kernel.nest.body) for x in each.operands)
    if not any(_is_costly(node) for each in operands for node in nodes(each)):
        return kernel
    return kernel.with_body(*_Scope().body(kernel.body))


def _is_costly(x: ir.Expr) -> bool:
    if not isinstance(x, ir.Op):
        return False
    truncates = x.name == "cast" and x.args[0].type.kind == "f" and x.type.kind in "iu"
    return truncates or x.name in ("remainder", "floor_divide", "fmod")


class _Element(NamedTuple):
    buffer: ir.Buffer
    row: int
    """The number of its address, but for the constant."""
    constant: int

    def may_meet(self, other: _Element) -> bool:
        if self.buffer is other.buffer:
            return self.row != other.row or self.constant == other.constant
        return not (self.buffer.is_alone or other.buffer.is_alone)


@dataclass
class _Scope:
    """What is known at a statement. Equal values have equal numbers."""

    numbers: dict[Hashable, int] = field(default_factory=dict)
    """Shared by all scopes."""
    variables: dict[str, int] = field(default_factory=dict)
    holders: dict[int, ir.Var] = field(default_factory=dict)
    memory: dict[_Element, int] = field(default_factory=dict)

    def body(self, body: ir.Body) -> ir.Body:
        inner = _Scope(self.numbers, {**self.variables}, {**self.holders}, {**self.memory})
        return tuple(new for statement in body for new in inner._visit(statement))

    def _visit(self, statement: ir.Statement) -> Iterator[ir.Statement]:
        if isinstance(statement, _LOOPS):
            self._forget(statement)
            yield statement.map_bodies(self.body)
            return self._forget(statement)
        before: list[ir.Statement] = []
        fields = ((n, x) for n, x in vars(statement).items() if n not in statement.BODIES)
        statement = replace(statement, **{name: self._reused(x, before) for name, x in fields})
        yield from before
        match statement:
            case ir.Let(var, value):
                self._define(var, self._number(value))
            case ir.Read((ir.Var() as var,), address, mask=None) if _is_tracked(address):
                number = self.memory.setdefault(self._element(address), self._fresh())
                if holder := self._holder(number):
                    statement = ir.Let(var, holder)
                self._define(var, number)
            case ir.Write((value,), address, mask=None) if _is_tracked(address):
                stored = self._held(value, before := [])
                yield from before
                statement = replace(statement, values=(stored,))
                self._forget(statement)
                if stored.type.name == address.buffer.type.name:
                    self.memory[self._element(address)] = self._number(stored)
            case _:
                statement = statement.map_bodies(self.body)
                self._forget(statement)
        yield statement

    def _reused(self, part: Any, before: list[ir.Statement]) -> Any:
        """Gives each costly operation a variable, but for those that may not be needed."""
        if isinstance(part, tuple):
            return getattr(part, "_make", tuple)(self._reused(each, before) for each in part)
        if not isinstance(part, ir.Op) or part.name == "select":
            return part
        if _is_costly(part) and (holder := self._holder(self._number(part))):
            return holder
        new = ir.Op(part.name, self._reused(part.args, before), part.type)
        return self._held(new, before) if _is_costly(new) else new

    def _held(self, value: ir.Expr, before: list[ir.Statement]) -> ir.Var:
        var = ir.Var(f"value{self._fresh()}", value.type)
        before.append(ir.Let(var, value))
        self._define(var, self._number(value))
        return var

    def _holder(self, number: int) -> ir.Var | None:
        """A variable may since have been assigned, or hidden by a namesake."""
        var = self.holders.get(number)
        return var if var and self.variables[var.name] == number else None

    def _define(self, var: ir.Var, number: int) -> None:
        self.variables[var.name] = number
        if not self._holder(number):
            self.holders[number] = var

    def _forget(self, statement: ir.Statement) -> None:
        """All that it may change. Within a compound one, addresses are not known yet."""
        for each in ir.walk((statement,)):
            changed = [each.var] if isinstance(each, ir.Assign | ir.For | ir.Loop) else []
            for var in (*changed, *(each.results if each is statement else ())):
                self.variables[var.name] = self._fresh()
            if isinstance(each, ir.Barrier | ir.Fence | ir.Copy):
                self.memory.clear()
            elif isinstance(each, ir.Write | ir.Atomic) and _is_argument(each.address):
                element = self._element(each.address)
                if each is not statement or len(getattr(each, "values", ())) != 1:
                    element = element._replace(row=self._fresh())
                self.memory = {x: n for x, n in self.memory.items() if not x.may_meet(element)}

    def _fresh(self) -> int:
        return self._numbered(object())

    def _numbered(self, key: Hashable) -> int:
        return self.numbers.setdefault(key, len(self.numbers))

    def _number(self, x: ir.Expr) -> int:
        if isinstance(x, ir.Op):
            return self._numbered((x.name, x.type.name, *map(self._number, x.args)))
        if isinstance(x, ir.Const):
            return self._numbered((repr(x.value), x.type.name))  # tells 0.0 from -0.0
        return self.variables[x.name] if x.name in self.variables else self._numbered(x.name)

    def _element(self, address: ir.Address) -> _Element:
        row = address.offset.row, *map(self._number, address.operands)
        return _Element(address.buffer, self._numbered(row), address.offset.constant)


def _is_argument(address: ir.Address) -> bool:
    return address.buffer.space is ir.Space.GLOBAL


def _is_tracked(address: ir.Address) -> bool:
    """A half type rounds as it is stored."""
    return _is_argument(address) and not address.buffer.type.is_half
