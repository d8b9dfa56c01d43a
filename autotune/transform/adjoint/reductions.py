"""Writes a minimum, a maximum or a product that iterations share as a weighted sum, whose weights
follow from the result. Terms that tie for an extreme share its derivative.

nest i: update maximum m[0], x[i]      result = m; nest i: update maximum result[0], x[i]
                                       ties = m == result; nest i: ties[0] += x[i] == result[0]
                                       sum = stand_in(result, m * weight(m))
                                       nest i: sum[0] += stand_in(0, x[i] * weight(x[i]))
                                       m = sum
"""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import replace

from autotune import ir
from autotune.analysis.facts import analyse
from autotune.ir.build import apply, cast
from autotune.transform.adjoint.conflicts import Conflicts
from autotune.transform.adjoint.editing import array_of, is_array_write, on, sliced, with_body
from autotune.transform.adjoint.rules import number, stand_in, where
from autotune.transform.adjoint.workspace import Place, Workspace, no_derivative
from autotune.transform.infer_updates import infer_updates

_FAMILIES = {"multiply": "product", "minimum": "minimum", "maximum": "maximum"}
_FAMILIES |= {"fmin": "minimum", "fmax": "maximum"}


def as_sums(run: ir.Run, active: Container[ir.Array], workspace: Workspace) -> ir.Body:
    """It also finds the updates that are written as a load and a store."""
    written = [x for x in workspace.roots_in((run,), ir.Store | ir.Update) if x in active]
    if not written:
        return (run,)
    workspace.location = run.nest.location
    facts = analyse(run.nest, workspace.program)
    nest = run.nest if (found := infer_updates(facts)) is facts.nest else found
    before: list[ir.Statement] = []
    after: list[ir.Statement] = []
    for root in written:
        for family in dict.fromkeys(_FAMILIES.values()):
            if reduction := _shared(nest, root, family, workspace):
                before += reduction.before()
                after.insert(0, workspace.copy(root, reduction.sum))
                nest, root = reduction.summing(), reduction.sum
    return *before, ir.Run(nest), *after


def _shared(nest: ir.Nest, root: ir.Array, family: str, workspace: Workspace) -> _Reduction | None:
    updates = [
        each
        for each in ir.find(nest.body, ir.Update)
        if workspace.root(array_of(each)) == root and _FAMILIES.get(each.op) == family
    ]
    conflicts = Conflicts(nest, workspace) if updates else None
    if not (conflicts and any(map(conflicts.is_shared, updates))):
        return None
    own = {id(each) for each in updates}
    for update in updates:
        if update.results or any(id(x) not in own for x in conflicts.rivals(update)):
            raise no_derivative(
                f"a {family} whose element of '{root.label}' the loop also uses in another way",
                update.element.location,
                "give each reduction an array of its own",
            )
    return _Reduction(conflicts, root, updates, workspace)


class _Reduction:
    def __init__(
        self, conflicts: Conflicts, root: ir.Array, updates: list[ir.Update], workspace: Workspace
    ) -> None:
        self._conflicts, self._nest, self._workspace = conflicts, conflicts.nest, workspace
        self._root, self._own = root, {id(each) for each in updates}
        self._is_product, self._type = updates[0].op == "multiply", root.type.computed
        self.sum, self._result = workspace.like(root), workspace.like(root)
        self._count = workspace.like(root, ir.Type(f"int{8 * self._type.size}"), "count")
        """Of the ties; or of a product's zeros, which its result leaves out."""

    def before(self) -> ir.Body:
        workspace, root, result, count = self._workspace, self._root, self._result, self._count

        def at_start(_: object, load: Callable[[ir.Array], ir.Expr]) -> ir.Expr:
            old, found, counted = load(root), load(result), load(count)
            value = where(counted.equals(0), found) if self._is_product else found
            return stand_in(value, self._weighted(old, found, counted))

        return (
            *map(ir.Create, (result, count, self.sum)),
            workspace.assign(result, lambda _, load: self._factor(load(root))),
            self._only(lambda update, x: self._update(update, result, update.op, self._factor(x))),
            workspace.assign(count, lambda _, load: self._counts(load(root), load(result))),
            self._only(self._counting),
            workspace.assign(self.sum, at_start),
        )

    def summing(self) -> ir.Nest:
        def summed(update: ir.Update, x: ir.Expr) -> ir.Body:
            found, counted = (self._load(update, each) for each in (self._result, self._count))
            value = stand_in(number(0, x), self._weighted(x, found.var, counted.var))
            return found, counted, *self._update(update, self.sum, "add", value)

        run = ir.Run(self._nest._replace(body=self._changed(summed)))
        (moved,) = self._workspace.moved((run,), {self._root: Place(self.sum)})
        assert isinstance(moved, ir.Run)
        return moved.nest

    def _factor(self, x: ir.Expr) -> ir.Expr:
        x = where(x.differs(number(0, x)), x, number(1, x)) if self._is_product else x
        return stand_in(x, number(0, x))

    def _counts(self, x: ir.Expr, result: ir.Expr) -> ir.Expr:
        if self._is_product:
            return x.equals(number(0, x))  # type: ignore[no-any-return]
        if self._root.type.is_half:
            x = apply(f"round_{self._root.type.name}", x)
        return x.equals(result) | (x.differs(x) & result.differs(result))  # type: ignore[no-any-return]

    def _weighted(self, x: ir.Expr, result: ir.Expr, count: ir.Expr) -> ir.Expr:
        if not self._is_product:
            share = apply(
                "divide", x, cast(apply("maximum", count, ir.Const(1, count.type)), x.type)
            )
            return where(self._counts(x, result), share)
        is_zero = x.equals(number(0, x))
        weight = apply("divide", result, self._factor(x))
        return x * where(count.equals(cast(is_zero, count.type)), weight)  # type: ignore[no-any-return]

    def _counting(self, update: ir.Update, x: ir.Expr) -> ir.Body:
        found, one = self._load(update, self._result), ir.Const(1, self._count.type)
        return found, ir.If(
            self._counts(x, found.var), self._update(update, self._count, "add", one)
        )

    def _there(self, update: ir.Update, root: ir.Array) -> ir.Element:
        element: ir.Element = on(
            update, self._workspace.part(array_of(update), Place(root))
        ).element
        return element

    def _load(self, update: ir.Update, root: ir.Array) -> ir.Load:
        return ir.Load(
            self._workspace.var(root.label, root.type.computed), self._there(update, root)
        )

    def _update(self, update: ir.Update, root: ir.Array, op: str, value: ir.Expr) -> ir.Body:
        return (replace(update, op=op, element=self._there(update, root), value=value),)

    def _changed(self, change: Callable[[ir.Update, ir.Expr], ir.Body]) -> ir.Body:
        def changed(update: ir.Update) -> ir.Body | ir.Statement:
            if id(update) not in self._own:
                return update
            term = ir.Let(self._workspace.var("term", self._type), cast(update.value, self._type))
            return term, *change(update, term.var)

        return ir.rewrite(self._nest.body, ir.Update, changed)

    def _only(self, change: Callable[[ir.Update, ir.Expr], ir.Body]) -> ir.Run:
        """The nest with other statements for the reduction's, and no other effect."""
        workspace, new = self._workspace, (self._result, self._count)
        body = sliced(
            self._changed(change),
            lambda x: is_array_write(x) and workspace.root(array_of(x)) in new,  # type: ignore[arg-type]
        )
        for load in ir.find(body, ir.Load):
            is_old = id(load) in self._conflicts.facts.site_of
            if is_old and isinstance(load.element.memory, ir.Array):
                if self._conflicts.earlier_writes(load):
                    raise no_derivative(
                        "a minimum, maximum or product of what the same loop stores and loads again",
                        load.element.location,
                        "keep the value in a variable, or reduce in a loop of its own",
                    )
        return ir.Run(with_body(self._nest, body))
