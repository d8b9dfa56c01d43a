"""Gives each float of the host's a *twin*: a temporary with no axes, through which its derivative
flows. Only arrays are then left to differentiate. No twin's value is ever used, so none is stored.

h = 0.5 * dt                      h = 0.5 * dt
nest: y[i] = h * x[i]             nest: y[i] = stand_in(h, 0.5 * stand_in(dt, dt_twin[()])) * x[i]
"""

from __future__ import annotations

from collections.abc import Iterable

from autotune import ir
from autotune.transform.adjoint.editing import substituted
from autotune.transform.adjoint.rules import smooth_leaves, stand_in
from autotune.transform.adjoint.workspace import Workspace, Writer


class Twins:
    def __init__(self, wanted: Iterable[ir.Param], workspace: Workspace) -> None:
        self._workspace = workspace
        self.of: dict[ir.Expr, ir.Array] = {}
        self._definitions: dict[ir.Expr, ir.Expr] = {}  # of the values that follow from some twin
        self._declared: set[ir.Expr] = set()
        self.of_arguments = {param: self._new(param).array for param in wanted}

    def _new(self, x: ir.Var | ir.Param) -> ir.Create:
        self.of[x] = self._workspace.temporary(x.name.rpartition("_")[0], x.type, ())
        return ir.Create(self.of[x])

    def body(self, body: ir.Body) -> ir.Body:
        return tuple(new for statement in body for new in self._statement(statement))

    def _statement(self, statement: ir.Statement) -> ir.Body:
        workspace = self._workspace
        match statement:
            case ir.Run(nest):
                workspace.location = nest.location
                return (ir.Run(self._nest(nest)),)
            case ir.Declare(var) if var.type.kind == "f":
                self._declared.add(var)
                return statement, self._new(var)
            case ir.Assign(var, value) if var in self._declared:
                return self.assign(self.of[var], value), statement
            case ir.Let(var, value) if value in self._declared:
                return statement, self._new(var), workspace.copy(self.of[var], self.of[value])
            case ir.Let(var, value) if self.varies(value):
                self._definitions[var] = value
            case ir.Fetch(var, array) if var.type.kind == "f":
                return statement, self._new(var), workspace.copy(self.of[var], array)
        return (statement.map_bodies(self.body),)

    def varies(self, x: ir.Expr) -> bool:
        return any(each in self.of or each in self._definitions for each in smooth_leaves(x))

    def assign(self, twin: ir.Array, value: ir.Expr) -> ir.Run:
        return self._workspace.assign(twin, lambda writer, _: self._proxy(value, writer))

    def _nest(self, nest: ir.Nest) -> ir.Nest:
        writer, proxies = Writer(self._workspace, ()), {}
        for param in ir.params_in(nest.body):
            value = nest.values[param.name]
            if isinstance(value, ir.Computed) and self.varies(value.expr):
                proxies[param] = stand_in(param, writer.let(self._proxy(value.expr, writer)))
        if not proxies:
            return nest
        body = (*writer.body, *substituted(nest.body, proxies))
        return nest._replace(body=body, values={**nest.values, **writer.values})

    def _proxy(self, x: ir.Expr, writer: Writer) -> ir.Expr:
        """The host's value, as a nest would compute it from the twins."""
        if isinstance(x, ir.Const):
            return x
        if isinstance(x, ir.Op) and self.varies(x):
            return ir.Op(x.name, tuple(self._proxy(each, writer) for each in x.args), x.type)
        value = writer.param(ir.Computed(x, 1), x.type)
        if x in self.of:
            element = ir.Element(self.of[x], (), self._workspace.location, True)
            return stand_in(value, writer.load(element))
        if x in self._definitions:
            if x not in writer.known:
                writer.known[x] = writer.bind(self._proxy(self._definitions[x], writer))
            return stand_in(value, writer.known[x])
        return value
