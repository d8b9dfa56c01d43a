"""What the steps that make one nest's adjoint have in common."""

from __future__ import annotations

from collections.abc import Sequence

from autotune import ir
from autotune.analysis.regions import Subscripts, line
from autotune.ir import symbolic
from autotune.ir.symbolic import Integer, hint
from autotune.transform.adjoint.conflicts import Conflicts
from autotune.transform.adjoint.control import plain_blocks
from autotune.transform.adjoint.editing import array_of, is_array_write, on, with_body
from autotune.transform.adjoint.workspace import Place, Workspace, dense_strides


class Draft:
    """It makes nests over the points of one that is `prepared`, and collects them in order."""

    def __init__(self, nest: ir.Nest, workspace: Workspace) -> None:
        self.nest, self.workspace = nest, workspace
        self.made: list[ir.Statement] = []
        self.conflicts = Conflicts(nest, workspace)
        self.accesses = [each.statement for each in self.conflicts.facts.sites]
        self.writes = [each for each in self.accesses if is_array_write(each)]
        self.values = dict(nest.values)
        self.point = tuple(
            index - self.integer(axis.start)
            for index, axis in zip(nest.indices, nest.ranges, strict=True)
        )
        """Counted from zero."""

    def root(self, access: ir.Access) -> ir.Array:
        return self.workspace.root(array_of(access))

    def moved(self, access: ir.Access, place: Place) -> ir.Element:
        """Its element, in memory that is laid out like its root."""
        return on(access, self.workspace.part(array_of(access), place)).element

    def integer(self, x: Integer) -> ir.Expr:
        """One of the host's."""
        if isinstance(x, int):
            return ir.Const(x, ir.INT)
        param = ir.Param(self.workspace.name("host"), ir.INT)
        self.values[param.name] = x
        return param

    def with_body(self, body: ir.Body) -> ir.Nest:
        return with_body(self.nest, body, values=self.values, is_simultaneous=False)

    def run(self, body: ir.Body) -> ir.Run:
        return ir.Run(self.with_body(plain_blocks(body)))

    # Arrays with an element for each point.

    def extents(self) -> list[Integer] | None:
        """Of the grid, at most."""
        found = [symbolic.extreme(axis.count, 1) for axis in self.nest.ranges]
        return None if any(x is None for x in found) else [x for x in found if x is not None]

    def per_point(self, label: str, type: ir.Type, passes: Sequence[Integer] = ()) -> ir.Array:
        """It may have slower axes in front."""
        if (extents := self.extents()) is None:
            raise symbolic.Undecided(symbolic.loop_of(*(x.count for x in self.nest.ranges)))
        shape, count = (*passes, *extents), len(passes)
        order = (*range(count), *(count + axis for axis in self._order()))
        return self.workspace.temporary(label, type, shape, dense_strides(shape, order))

    def element(self, array: ir.Array, passes: Sequence[ir.Expr] = ()) -> ir.Element:
        return ir.Element(array, (*passes, *self.point), self.nest.location, True)

    def scratch(self, label: str, type: ir.Type) -> ir.Element:
        self.made.append(ir.Create(array := self.per_point(label, type)))
        return self.element(array)

    def _order(self) -> list[int]:
        """The grid's axes, slowest first, by how far they move through the nest's arrays."""
        subscripts = Subscripts(self.nest, self.workspace.assumptions)
        paces = dict.fromkeys(subscripts.point, 0)
        for array, at in (subscripts.region(each.element) for each in self.accesses):
            for found, stride in zip(
                map(line, at), self.workspace.layout(array).strides, strict=True
            ):
                if found and found[0] in paces:
                    paces[found[0]] += abs(hint(stride))
        return sorted(range(len(paces)), key=lambda axis: -paces[subscripts.point[axis]])
