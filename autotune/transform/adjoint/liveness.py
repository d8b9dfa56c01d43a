"""Drops all of a program that its results do not depend on, down to single stores.

The other steps save and recompute whatever might be needed, and leave it to this one to see what is.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from autotune import ir
from autotune.analysis.writes import overwritten
from autotune.ir.build import names_in
from autotune.ir.symbolic import as_expr
from autotune.transform.adjoint.editing import array_of, is_array_write, sliced, with_body
from autotune.transform.adjoint.workspace import Workspace

Live = frozenset[ir.Array | str]
"""Roots, and the names of the host's values."""


class Pruner:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._after: dict[str, Live | None] = {}
        self._nests: dict[object, tuple[ir.Run, Live, Live]] = {}

    def pruned(self, body: ir.Body, live: Live) -> tuple[ir.Body, Live]:
        """Given what is live after a body, it also gives what is live before."""
        kept: list[ir.Statement] = []
        for statement in reversed(body):
            new, live = self._statement(statement, live)
            kept += [new] if new else []
        return tuple(reversed(kept)), live

    def _statement(self, statement: ir.Statement, live: Live) -> tuple[ir.Statement | None, Live]:
        used = frozenset(names_in(statement.operands))
        match statement:
            case ir.Let(var) | ir.Assign(var):
                return (statement, live - {var.name} | used) if var.name in live else (None, live)
            case ir.Declare(var):
                return statement, live - {var.name}
            case ir.Create(array):
                return statement, live - {array}
            case ir.Fetch(var, array) if var.name in live:
                return statement, live - {var.name} | self._arrays([array])
            case ir.Rebind(variables, sources) if not live.isdisjoint(variables):
                taken = (b for a, b in zip(variables, sources, strict=True) if a in live)
                return statement, live.difference(variables).union(taken)
            case ir.Run():
                return self._run(statement, live)
            case ir.Raise():
                return statement, live | used
            case ir.Exit(label) if (after := self._after[label]) is not None:
                return statement, after
            case ir.If(test, then, orelse):
                (then, a), (orelse, b) = self.pruned(then, live), self.pruned(orelse, live)
                if _has_effect(then + orelse):
                    return ir.If(test, then, orelse), a | b | used
            case ir.For(body=body) | ir.Forever(body):
                own = {statement.var.name} if isinstance(statement, ir.For) else set()
                head = live
                while not (found := self.pruned(body, head))[1] - own <= head:
                    head |= found[1] - own
                if _has_effect(found[0]):
                    return replace(statement, body=found[0]), head | used
            case ir.Block(label, body):
                self._after[label] = None  # its exits matter only if something else in it does
                if _has_effect(self.pruned(body, live)[0]):
                    self._after[label] = live
                    body, live = self.pruned(body, live)
                    return replace(statement, body=body), live
        return None, live

    def _run(self, run: ir.Run, live: Live) -> tuple[ir.Statement | None, Live]:
        workspace, nest = self._workspace, run.nest
        if not (wanted := live.intersection(workspace.roots_in((run,), ir.Store | ir.Update))):
            return None, live
        if (run, wanted) not in self._nests:

            def is_wanted(each: ir.Statement) -> bool:
                return is_array_write(each) and workspace.root(array_of(each)) in wanted  # type: ignore[arg-type]

            nest = with_body(nest, sliced(nest.body, is_wanted, workspace.root))
            new = ir.Run(nest)
            read = workspace.roots_in((new,), ir.Load | ir.FetchUpdate)
            sizes = (*nest.values.values(), *(end for axis in nest.ranges for end in axis))
            names = {*_names(sizes), *self._arrays(ir.arrays_in(new))}
            used = frozenset((*read, *(each for each in names if isinstance(each, str))))
            whole = (workspace.roots[each] for each in overwritten(nest, workspace.program))
            self._nests[run, wanted] = new, frozenset(whole), used
        new, replaced, used = self._nests[run, wanted]
        return new, live - replaced | used

    def _arrays(self, arrays: Iterable[ir.Array]) -> set[ir.Array | str]:
        found: set[ir.Array | str] = set()
        for array in set(arrays):
            layout = self._workspace.layout(array)
            found |= {self._workspace.root(array)}
            found.update(_names((layout.offset, *layout.shape, *layout.strides)))
        return found


def _names(values: Iterable[ir.HostValue]) -> Iterator[str]:
    for value in values:
        if isinstance(value, ir.Sym | ir.Computed):
            yield from names_in([as_expr(value) if isinstance(value, ir.Sym) else value.expr])


def _has_effect(body: ir.Body) -> bool:
    return not all(isinstance(each, ir.Declare | ir.Create) for each in body)
