"""Reverses one iteration of a nest.

Each scope computes its values again and then takes its statements backwards. It recalls the values
that it cannot compute again: those that were read from a variable or from memory that changes.

a = load x[i - 1]                      a = load x[i - 1]
store y[i], a * a                      g = seed y[i]
                                       kill y[i]
                                       share x[i - 1], g * a + g * a
"""

from __future__ import annotations

import operator
from collections.abc import Container
from dataclasses import dataclass, field, replace
from functools import reduce

from autotune import ir
from autotune.ir.build import apply, cast
from autotune.transform.adjoint import rules
from autotune.transform.adjoint.activity import varied_values
from autotune.transform.adjoint.conflicts import Conflicts
from autotune.transform.adjoint.control import Passes, passes_of
from autotune.transform.adjoint.editing import array_of, is_array_write, map_operations, on
from autotune.transform.adjoint.workspace import Workspace, no_derivative

_MOST_TERMS = 16  # of one expression

# These three name an element of an array, and mean the same one of its shadow.


class Seed(ir.Load):
    """Reads the cotangent of what was written."""


class Kill(ir.Store):
    """Zeroes it, since a store makes the old value useless."""


class Share(ir.Update):
    """Adds to the cotangent of what was loaded."""


class Partial(ir.Let):
    """Names a cotangent. Unlike a value of the nest's own, it need not keep its bits."""


@dataclass(frozen=True)
class Recall(ir.Statement):
    """Gives a variable the value that it had on the way forwards."""

    var: ir.Var

    results = property(lambda self: (self.var,))


@dataclass(frozen=True)
class Backwards(ir.Statement):
    """The passes of the loop over this variable, last first."""

    var: ir.Var
    start: ir.Expr
    step: ir.Expr
    count: ir.Expr
    body: ir.Body

    BODIES = ("body",)
    operands = property(lambda self: (self.start, self.step, self.count))


def has_effects(body: ir.Body) -> bool:
    """Whether it writes any array but the shadows."""
    return any(is_array_write(x) and not isinstance(x, Kill | Share) for x in ir.walk(body))


@dataclass
class _Scope:
    defined: set[ir.Var]
    body: list[ir.Statement] = field(default_factory=list)
    terms: dict[ir.Var, list[ir.Expr]] = field(default_factory=dict)
    """Of the cotangents of its own values. Inner scopes add to a variable instead."""


class Reverser:
    def __init__(
        self,
        workspace: Workspace,
        active: Container[ir.Array],
        seeded: Container[ir.Array],
        conflicts: Conflicts,
        *,
        is_wary: bool,
    ) -> None:
        """Only the roots that are `seeded` have any cotangent."""
        self._workspace, self._active, self._seeded = workspace, active, seeded
        self._conflicts, self._is_wary = conflicts, is_wary
        self._sums: dict[ir.Var, ir.Var] = {}
        self._shadows: dict[ir.Memory, ir.Local] = {}
        self._scope = _Scope(set())

    def reversed(self, nest: ir.Nest) -> ir.Body:
        roots = (x for x in self._workspace.roots_in((ir.Run(nest),)) if x in self._active)
        self._varied = varied_values(nest.body, roots, self._workspace)
        self._declared = {each.var for each in ir.find(nest.body, ir.Declare)}
        self._location = nest.location
        return map_operations(self._body(nest.body), rules.value_of)

    def _body(self, body: ir.Body) -> ir.Body:
        defined = [var for each in body for var in each.results]
        outer, self._scope = self._scope, _Scope(set(defined) - self._declared)
        again = [new for each in body for new in self._again(each)]
        for statement in body[::-1]:
            if isinstance(statement, ir.Access):
                self._location = statement.element.location
            elif isinstance(statement, ir.Let):
                self._location = statement.written_at or self._location
            self._reverse(statement)
        sums = (ir.Declare(self._sums[var]) for var in defined if var in self._sums)
        scope, self._scope = self._scope, outer
        return *again, *sums, *scope.body

    def _again(self, statement: ir.Statement) -> ir.Body:
        match statement:
            case ir.Let(var, value):
                is_snapshot = isinstance(value, ir.Var) and value in self._declared
                return (Recall(var) if is_snapshot else statement,)
            case ir.Load(var, ir.Element(memory)):
                is_steady = isinstance(memory, ir.Table) or (
                    isinstance(memory, ir.Array) and not self._conflicts.earlier_writes(statement)
                )
                return (statement if is_steady else Recall(var),)
            case ir.FetchUpdate(var=var):
                return (Recall(var),)
            case ir.Allocate(local) if local in self._varied:
                name = self._workspace.name(local.name)
                self._shadows[local] = replace(local, name=name, type=local.type.computed)
                return (ir.Allocate(self._shadows[local]),)
        return ()

    def _reverse(self, statement: ir.Statement) -> None:
        emit = self._scope.body.append
        match statement:
            case ir.Let(var, value) if g := self._cotangent(var):
                self._pull(value, g, var)
            case ir.Assign(var, value) if var in self._varied:
                g = self._let(self._sum(var))
                emit(ir.Assign(self._sum(var), rules.number(0, g)))
                self._pull(value, g)
            case ir.Load(var, element) if g := self._cotangent(var):
                self._share(statement, element.memory, g)
            case ir.FetchUpdate(var=var, element=element):
                is_seeded = self._workspace.root(array_of(statement)) in self._seeded
                if self._cotangent(var) or (is_seeded and statement.op not in ("add", "subtract")):
                    raise no_derivative("what an atomic operation exchanges", element.location)
                self._write(statement)
            case ir.Store() | ir.Update():
                self._write(statement)
            case ir.If(test, then, orelse):
                emit(ir.If(test, self._body(then), self._body(orelse)))
            case _ if passes := passes_of(statement):
                emit(self._backwards(passes))

    def _backwards(self, passes: Passes) -> ir.Statement:
        return Backwards(
            passes.var, passes.start, passes.step, passes.made, self._body(passes.body)
        )

    def _share(self, load: ir.Load, memory: ir.Memory, g: ir.Expr) -> None:
        if isinstance(memory, ir.Array):
            self._scope.body.append(Share("add", load.element, g))
            return
        element = on(load, self._shadows[memory]).element
        old = self._workspace.var("g", element.memory.type)
        self._scope.body += ir.Load(old, element), ir.Store(element, old + g)

    def _write(self, write: ir.Store | ir.Update) -> None:
        element, memory = write.element, write.element.memory
        g = self._workspace.var("g", memory.type.computed)
        if memory in self._shadows:
            element = on(write, self._shadows[memory]).element
            self._scope.body += ir.Load(g, element), ir.Store(element, rules.number(0, g))
        elif isinstance(memory, ir.Array) and self._workspace.root(memory) in self._seeded:
            self._scope.body.append(Seed(g, element))
            self._scope.body += [Kill(element, rules.number(0, g))] * isinstance(write, ir.Store)
        else:
            return
        is_negated = isinstance(write, ir.Update) and write.op == "subtract"
        signed = apply("negative", g) if is_negated else g
        self._pull(write.value, cast(signed, ir.Type(write.value.type.name)))

    # Cotangents.

    def _let(self, value: ir.Expr) -> ir.Var:
        var = self._workspace.var("g", ir.Type(value.type.name))
        self._scope.body.append((Partial if isinstance(value, ir.Op) else ir.Let)(var, value))
        return var

    def _sum(self, var: ir.Var) -> ir.Var:
        if var not in self._sums:
            self._sums[var] = self._workspace.var("sum", ir.Type(var.type.name))
        return self._sums[var]

    def _cotangent(self, var: ir.Var) -> ir.Expr | None:
        terms = self._scope.terms.pop(var, [])
        terms += [self._let(self._sums[var])] if var in self._sums else []
        while len(terms) > _MOST_TERMS:
            terms[:_MOST_TERMS] = [self._let(reduce(operator.add, terms[:_MOST_TERMS]))]
        return reduce(operator.add, terms) if terms else None

    def _varies(self, x: ir.Expr) -> bool:
        return any(leaf in self._varied for leaf in rules.smooth_leaves(x))

    def _pull(self, x: ir.Expr, g: ir.Expr, result: ir.Expr | None = None) -> None:
        """Hands the cotangent of an expression on to its variables. `result` may hold its value."""
        if not self._varies(x):
            return
        if isinstance(x, ir.Op):
            g = self._let(g) if isinstance(g, ir.Op) else g
            for place in (n for n in rules.smooth_operands(x) if self._varies(x.args[n])):
                part = rules.pulled(x, place, result or x, g, is_wary=self._is_wary)
                if part is None:
                    is_complex = any(each.type.kind == "c" for each in (x, *x.args))
                    raise no_derivative("complex numbers" if is_complex else x.name, self._location)
                self._pull(x.args[place], part)
        elif isinstance(x, ir.Var) and x in self._scope.defined:
            self._scope.terms.setdefault(x, []).append(g)
        elif isinstance(x, ir.Var):
            total = self._let(self._sum(x)) + g
            self._scope.body.append(ir.Assign(self._sum(x), total))
