"""The statements that every level shares, and the ways to visit and change a body of them.

A statement defines its variables for the rest of the body that it stands in. Only a variable made
by `Declare` is assigned again.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import UnionType
from typing import Any, ClassVar, Self, TypeVar

from autotune.ir.expressions import Expr, Op, Param, Var


@dataclass(frozen=True, eq=False)
class Statement:
    BODIES: ClassVar[tuple[str, ...]] = ()
    """The fields that hold statements."""

    @property
    def operands(self) -> tuple[Expr, ...]:
        """The expressions that it evaluates itself."""
        return ()

    @property
    def results(self) -> tuple[Var, ...]:
        """The variables that it defines."""
        return ()

    @property
    def bodies(self) -> list[Body]:
        return [getattr(self, name) for name in self.BODIES]

    def map_bodies(self, change: Callable[[Body], Body]) -> Self:
        if not self.BODIES:
            return self
        changed = {}
        for name in self.BODIES:
            if (new := change(old := getattr(self, name))) is not old:
                changed[name] = new
        return replace(self, **changed) if changed else self


Body = tuple[Statement, ...]


@dataclass(frozen=True)
class Let(Statement):
    var: Var
    value: Expr
    written_at: Any = field(default=None, compare=False, repr=False, kw_only=True)
    """The `Location` of an expression in a grid loop, for the message if it has no derivative."""

    operands = property(lambda self: (self.value,))
    results = property(lambda self: (self.var,))


@dataclass(frozen=True)
class Declare(Statement):
    """A variable that `Assign` may change. It starts as zero."""

    var: Var

    results = property(lambda self: (self.var,))


@dataclass(frozen=True)
class Assign(Statement):
    var: Var
    value: Expr

    operands = property(lambda self: (self.value,))


@dataclass(frozen=True)
class If(Statement):
    test: Expr
    body: Body
    orelse: Body = ()

    BODIES = ("body", "orelse")
    operands = property(lambda self: (self.test,))


@dataclass(frozen=True)
class For(Statement):
    """`for var in range(start, stop, step)`. A step of zero runs nothing."""

    var: Var
    start: Expr
    stop: Expr
    step: Expr
    body: Body

    BODIES = ("body",)
    operands = property(lambda self: (self.start, self.stop, self.step))


@dataclass(frozen=True)
class Unordered(For):
    """A floating-point sum over its passes has no fixed order."""


@dataclass(frozen=True)
class Parallel(Unordered):
    """What was an axis of a grid. It counts from zero in steps of one, and no pass stores to an
    element that another touches."""

    fewest: int
    most: int
    """Bounds on their number."""


@dataclass(frozen=True)
class Forever(Statement):
    body: Body

    BODIES = ("body",)


@dataclass(frozen=True)
class Block(Statement):
    """A scope that `Exit` can leave: what break, continue and return become."""

    label: str
    body: Body

    BODIES = ("body",)


@dataclass(frozen=True)
class Exit(Statement):
    """Goes on after the enclosing `Block` of this label. `ITERATION` ends the iteration."""

    label: str


ITERATION = "iteration"

Kind = TypeVar("Kind", bound=Statement)
Kinds = type[Statement] | UnionType


def walk(body: Body) -> list[Statement]:
    """Every statement, nested ones too, in program order."""
    found: list[Statement] = []
    for statement in body:
        found.append(statement)
        for name in statement.BODIES:
            found += walk(getattr(statement, name))
    return found


def find(body: Body, kind: type[Kind]) -> list[Kind]:
    return [each for each in walk(body) if isinstance(each, kind)]


def params_in(body: Body) -> list[Param]:
    operands = (each for statement in walk(body) for each in statement.operands)
    leaves = dict.fromkeys(leaf for each in operands for leaf in each.leaves)
    return [each for each in leaves if isinstance(each, Param)]


def rewrite(body: Body, kind: Kinds, change: Callable[[Any], Body | Statement]) -> Body:
    """Replaces each statement of a kind, inner ones first."""

    def within(body: Body) -> Body:
        done: list[Statement] = []
        is_changed = False
        for old in body:
            new = old.map_bodies(within) if old.BODIES else old
            result = change(new) if isinstance(new, kind) else new
            if result is old:
                done.append(old)
            else:
                done += result if isinstance(result, tuple) else (result,)
                is_changed = True
        return tuple(done) if is_changed else body

    return within(body)


def rewrite_operations(body: Body, change: Callable[[Op], Expr]) -> Body:
    """Replaces each operation in its statements, inner ones first."""

    def within(part: Any) -> Any:
        if isinstance(part, Op):
            return change(Op(part.name, within(part.args), part.type))
        return getattr(part, "_make", tuple)(map(within, part)) if isinstance(part, tuple) else part

    def changed(statement: Statement) -> Statement:
        fields = vars(statement).items()
        return replace(statement, **{n: within(x) for n, x in fields if n not in statement.BODIES})

    return rewrite(body, Statement, changed)


def escapes(body: Body) -> set[str]:
    """The labels of the exits that leave a body."""
    return {each.label for each in find(body, Exit)} - {each.label for each in find(body, Block)}
