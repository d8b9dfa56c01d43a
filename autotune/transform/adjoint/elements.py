"""Prepares a nest to be reversed. An element that an iteration has to itself moves into a variable,
so that it is loaded at most once and stored once, at the end.

y[i] = 0                               v := 0
for k: update add y[i], a[i, k]        for k: v := v + a[i, k]
                                       y[i] = v
"""

from __future__ import annotations

from dataclasses import replace

from autotune import ir
from autotune.analysis.regions import Overlaps, Subscripts
from autotune.ir.build import cast, updated
from autotune.transform.adjoint.conflicts import Conflicts
from autotune.transform.adjoint.control import structured
from autotune.transform.adjoint.editing import is_array_write
from autotune.transform.adjoint.workspace import Workspace, Writer


def prepared(nest: ir.Nest, workspace: Workspace) -> ir.Nest:
    """Its axes count in steps of one, it has no exits but those of `Counted`, and its only updates
    are sums and those that iterations share."""
    body = ir.rewrite(nest.body, ir.Print | ir.Fail, lambda _: ())
    body = ir.rewrite(structured(body, workspace), ir.Access, replace)  # each an object of its own
    writer = Writer(workspace, [x if x.step == 1 else ir.Range(0, x.count) for x in nest.ranges])
    writer.take_parameters(nest)
    for index, axis, at in zip(nest.indices, nest.ranges, writer.point, strict=True):
        value = at if axis.step == 1 else axis.start + axis.step * at
        writer.body.append(ir.Let(index, writer.integer(value)))
    writer.body += body
    nest = writer.finish(0, nest.location)._replace(is_simultaneous=nest.is_simultaneous)
    return _Elements(nest, writer, workspace).nest()


class _Elements:
    def __init__(self, nest: ir.Nest, writer: Writer, workspace: Workspace) -> None:
        self._nest, self._writer, self._workspace = nest, writer, workspace
        self._conflicts = Conflicts(nest, workspace)
        self._subscripts = Subscripts(nest, workspace.assumptions)
        self._overlaps = Overlaps(workspace.layouts, frozenset())
        self._sites = {id(each.statement): each for each in self._conflicts.facts.sites}
        self._variables: dict[int, ir.Var] = {}  # by the id of each access

    def nest(self) -> ir.Nest:
        first: list[ir.Statement] = []
        last: list[ir.Statement] = []
        for site in self._sites.values():
            if site.writes and id(site.statement) not in self._variables:
                if accesses := self._private_accesses(site.statement):
                    self._hold(accesses, first, last)
        body = (*first, *ir.rewrite(self._nest.body, ir.Access, self._change), *last)
        return self._nest._replace(body=body)

    def _is_plain(self, statement: ir.Statement) -> bool:
        return any(statement is each for each in self._nest.body)

    def _private_accesses(self, write: ir.Access) -> list[ir.Access]:
        """All that touch its element, if a variable is to hold that."""
        subscripts, overlaps = self._subscripts, self._overlaps
        region = subscripts.region(write.element)
        if not (
            all(map(subscripts.is_straight, region.subscripts))
            and (
                write.element.is_in_bounds
                and self._is_plain(write)
                or overlaps.is_in_bounds(region)
            )
            and overlaps.are_private(region, region, subscripts.point)
        ):
            return []
        # The store at the end is made at every point, so a test around this one is of no help.
        rivals = {*map(id, self._conflicts.rivals(write))} if self._is_plain(write) else self._sites
        accesses, elsewhere = [], subscripts.elsewhere(region)
        for key, site in self._sites.items():
            if not overlaps.may_share(region.array, site.array):
                continue
            if (other := subscripts.region(site.element)).key == region.key:
                accesses.append(site.statement)
            elif key in rivals and not (
                self._nest.is_simultaneous or overlaps.are_apart(elsewhere, other)
            ):
                return []
        is_single = sum(map(is_array_write, accesses)) == 1 and accesses[-1] is write
        is_simple = is_single and (_is_sum(write) or self._is_plain(write))
        return (
            [] if is_simple or any(x.results and is_array_write(x) for x in accesses) else accesses
        )

    def _hold(
        self, accesses: list[ir.Access], first: list[ir.Statement], last: list[ir.Statement]
    ) -> None:
        new_var, element = self._workspace.var, accesses[0].element
        array, at = self._subscripts.region(element)
        element = self._writer.element(array, at, element.location, is_in_bounds=True)
        held, old, new = (new_var(array.label, array.type.computed) for _ in range(3))
        first.append(ir.Declare(held))
        if not (isinstance(accesses[0], ir.Store) and self._is_plain(accesses[0])):
            first += ir.Load(old, element), ir.Assign(held, old)
        last += ir.Let(new, held), ir.Store(element, new)
        self._variables |= dict.fromkeys(map(id, accesses), held)

    def _change(self, access: ir.Access) -> ir.Body | ir.Statement:
        element, held = access.element, self._variables.get(id(access))
        if id(access) not in self._sites:
            return access
        type = element.memory.type
        old = self._workspace.var(element.memory.label, type.computed)
        if held is None:
            if not element.is_in_bounds and self._overlaps.is_in_bounds(
                self._subscripts.region(element)
            ):
                element = replace(element, is_in_bounds=True)
            is_update = isinstance(access, ir.Update) and not access.results
            if not is_update or _is_sum(access) or self._conflicts.is_shared(access):
                return replace(access, element=element)
            assert isinstance(access, ir.Update)
            return ir.Load(old, element), ir.Store(
                element, updated(access.op, old, access.value, type)
            )
        if isinstance(access, ir.Load):
            return ir.Let(access.var, held)
        value = access.value
        if isinstance(access, ir.Update):
            value = updated(access.op, old, value, type)
        if type.is_half:
            value = ir.Op(f"round_{type.name}", (value,), ir.FLOAT32)
        return ir.Let(old, held), ir.Assign(held, cast(value, held.type))


def _is_sum(access: ir.Access) -> bool:
    return isinstance(access, ir.Update) and access.op in ("add", "subtract")
