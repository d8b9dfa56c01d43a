"""New arrays, names and simple nests for the program that is being made."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from autotune import ir
from autotune.analysis.regions import vanishes
from autotune.errors import KernelError
from autotune.ir import symbolic
from autotune.ir.build import cast
from autotune.ir.nest_builder import NestBuilder
from autotune.ir.symbolic import Integer, hint
from autotune.transform.adjoint.editing import map_elements


def no_derivative(what: str, location: ir.Location, advice: str = "") -> KernelError:
    return KernelError(
        f"there is no derivative of {what}{'; ' * bool(advice)}{advice}\n  {location}"
    )


class Place(NamedTuple):
    """Memory that is laid out like some root: another root, or a stretch of one."""

    root: ir.Array
    offset: Integer = 0
    """In bytes."""


class Workspace:
    def __init__(self, program: ir.Program, location: ir.Location) -> None:
        self.program = program._replace(layouts=dict(program.layouts))
        """For its layouts, arguments and assumptions."""
        self.layouts, self.assumptions = self.program.layouts, program.assumptions
        self.location = location
        """Of the statement that is being worked on."""
        statements = ir.walk(program.body)
        roots = [each for each in program.arguments if isinstance(each, ir.Array)]
        roots += (each.array for each in statements if isinstance(each, ir.Create))
        roots += (x for each in statements if isinstance(each, ir.Rebind) for x in each.variables)
        self.roots = {each.position: each for each in roots}
        self._positions = itertools.count(max([len(program.arguments), *program.layouts]) + 1)
        self._names = itertools.count()
        self._parts: dict[object, ir.Array] = {}

    # Names.

    def name(self, text: str) -> str:
        stem = re.sub("[^A-Za-z]", "", text.partition("_")[0])[:24]
        return f"{stem or 'v'}_d{next(self._names)}"

    def var(self, text: str, type: ir.Type = ir.INT) -> ir.Var:
        return ir.Var(self.name(text), type)

    # Arrays.

    def layout(self, array: ir.Array) -> ir.Layout:
        return self.layouts[array.position]

    def root(self, array: ir.Array) -> ir.Array:
        return self.roots[self.layouts[array.position].root]

    def roots_in(self, body: ir.Body, kinds: ir.Kinds = ir.Access) -> list[ir.Array]:
        """In a fixed order, so that the same program always gives the same code."""
        arrays = (x for each in ir.walk(body) for x in ir.arrays_in(each, kinds))
        return list(dict.fromkeys(map(self.root, arrays)))

    def size(self, array: ir.Array) -> int:
        """In bytes, in this call."""
        return array.type.size * math.prod(map(hint, self.layout(array).shape))

    def temporary(
        self,
        label: str,
        type: ir.Type,
        shape: Sequence[Integer],
        strides: Sequence[Integer] | None = None,
    ) -> ir.Array:
        """In C order, unless it has strides."""
        strides = dense_strides(shape, range(len(shape))) if strides is None else strides
        array = self._array(label, type, ir.Layout((*shape,), (*strides,), type.size, -1))
        self.roots[array.position] = array
        self.layouts[array.position] = self.layout(array)._replace(root=array.position)
        return array

    def like(self, root: ir.Array, type: ir.Type | None = None, label: str = "") -> ir.Array:
        """It has the same strides, unless the root is an argument that is not dense."""
        layout = self.layout(root)
        is_own = root.position >= len(self.program.arguments)
        strides = layout.strides if is_own else dense_strides(layout.shape, order_of(layout))
        return self.temporary(label or root.label, type or root.type, layout.shape, strides)

    def part(self, like: ir.Array, place: Place, layout: ir.Layout | None = None) -> ir.Array:
        """What `like` is of its own root, of another. That one's elements may be wider."""
        layout, home = layout or self.layout(like), self.layout(place.root)
        scale = home.itemsize // self.root(like).type.size
        offset = layout.offset * scale + place.offset
        if like == self.root(like) and like.ndim == place.root.ndim and symbolic.key(offset) == 0:
            pairs = zip(layout.shape, home.shape, strict=True)
            if all(vanishes(m - n) for m, n in pairs):
                return place.root
        sizes = map(symbolic.key, (offset, *layout.shape, *layout.strides))
        type = like.type if scale == 1 else place.root.type
        if (key := (home.root, type, *sizes)) not in self._parts:
            moved = home._replace(shape=layout.shape, strides=layout.strides, itemsize=type.size)
            self._parts[key] = self._array(like.label, type, moved._replace(offset=offset))
        return self._parts[key]

    def _array(self, label: str, type: ir.Type, layout: ir.Layout) -> ir.Array:
        position = next(self._positions)
        self.layouts[position] = layout
        name = f"{self.name(label).partition('_')[0]}_a{position}"
        return ir.Array(name, ir.Type(type.name), len(layout.shape), position, label, False)

    def are_alike(self, a: ir.Array, b: ir.Array) -> bool:
        """Whether one root's memory can serve as the other's."""
        x, y = self.layout(a), self.layout(b)
        return (a.type, a.ndim) == (b.type, b.ndim) and all(
            vanishes(m - n) and (vanishes(s - t) or vanishes(n - 1))
            for m, n, s, t in zip(x.shape, y.shape, x.strides, y.strides, strict=True)
        )

    def moved(self, body: ir.Body, places: Mapping[ir.Array, Place]) -> ir.Body:
        """Nests and the host use these places in place of some roots."""

        def there(array: ir.Array) -> ir.Array:
            place = places.get(self.root(array))
            return self.part(array, place) if place else array

        def change(statement: ir.Run | ir.Fetch) -> ir.Statement:
            if isinstance(statement, ir.Fetch):
                return replace(statement, array=there(statement.array))
            return ir.Run(statement.nest._replace(body=map_elements(statement.nest.body, there)))

        return ir.rewrite(body, ir.Run | ir.Fetch, change) if places else body

    # Nests.

    def assign(
        self, target: ir.Array, value: Callable[[Writer, Callable[[ir.Array], ir.Expr]], ir.Expr]
    ) -> ir.Run:
        """An array statement. `value` gets a function that loads from arrays of the same shape."""
        writer = Writer(self, [ir.Range(0, extent) for extent in self.layout(target).shape])

        def element(array: ir.Array) -> ir.Element:
            return writer.element(array, writer.point, self.location, is_in_bounds=True)

        result = value(writer, lambda array: writer.load(element(array)))
        writer.body.append(ir.Store(element(target), cast(result, target.type.computed)))
        return writer.run(is_simultaneous=True)

    def copy(self, target: ir.Array, source: ir.Array) -> ir.Run:
        return self.assign(target, lambda _, load: load(source))

    def fill(self, target: ir.Array, value: ir.Number = 0) -> ir.Run:
        return self.assign(target, lambda *_: ir.Const(value, target.type.computed))


class Writer(NestBuilder):
    """Its names differ from all others, so that it can take in another nest's statements."""

    def __init__(self, workspace: Workspace, ranges: Sequence[ir.Range]) -> None:
        self._workspace = workspace
        super().__init__(workspace.assumptions, ranges)

    def name(self, text: str) -> str:
        return self._workspace.name(text)

    def take_parameters(self, nest: ir.Nest) -> None:
        self.values |= nest.values
        self.scalars |= nest.scalars

    def run(self, *, is_simultaneous: bool = False) -> ir.Run:
        nest = self.finish(0, self._workspace.location)
        return ir.Run(nest._replace(is_simultaneous=is_simultaneous))


def order_of(layout: ir.Layout) -> tuple[int, ...]:
    """Of its axes, slowest first. Those that do not move through memory keep their places."""
    axes = range(len(layout.shape))
    moving = [n for n in axes if hint(layout.shape[n]) > 1 and hint(layout.strides[n])]
    ordered = iter(sorted(moving, key=lambda n: -abs(hint(layout.strides[n]))))
    return tuple(next(ordered) if n in moving else n for n in axes)


def dense_strides(shape: Sequence[Integer], order: Iterable[int]) -> tuple[Integer, ...]:
    strides: dict[int, Integer] = {}
    size: Integer = 1
    for axis in reversed([*order]):
        strides[axis], size = size, size * shape[axis]
    return tuple(strides[axis] for axis in range(len(shape)))


def is_dense(layout: ir.Layout) -> bool:
    axes = zip(
        layout.shape, layout.strides, dense_strides(layout.shape, order_of(layout)), strict=True
    )
    return all(vanishes(s - t) or vanishes(n - 1) for n, s, t in axes)
