"""Gives each group of accesses a pointer, and each access its offset from that."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from autotune import ir
from autotune.analysis.extents import Interval, span
from autotune.analysis.facts import Facts
from autotune.analysis.layout import Axes, Group
from autotune.analysis.sites import Site
from autotune.analysis.streams import MOST_INTERLEAVED
from autotune.ir import symbolic
from autotune.ir.symbolic import Integer, Stage, coincide, computed, hint, holds, stage

_SMALL_STRIDE, _SMALL_STEP = 32, 8


class Addressing:
    def __init__(self, facts: Facts, groups: list[Group], axes: Axes, index: ir.Type) -> None:
        self.values: dict[str, Integer] = {}
        """Of the parameters that it has given out."""
        self.number_of = {site: n for n, group in enumerate(groups) for site in group.sites}
        self.index_type = index
        self._facts, self._groups, self._axes = facts, groups, axes
        self._layouts: list[tuple[Integer, ...]] = []
        self._strides: dict[tuple[ir.Array, int], ir.Offset] = {}
        strides = (stride for layout in facts.layouts.values() for stride in layout.strides)
        atoms = (atom for stride in strides for atom in symbolic.atoms(stride))
        self._sizes = {atom for atom in atoms if atom.stage < Stage.PASS}
        fastest = [(facts.nest.indices[axis].name, None) for axis in axes.leaders[:1]]
        self._inner_axes = {
            (group.array, axis)
            for group in groups
            for axis, form in enumerate(group.forms)
            if any(term in (form or ()) for term in fastest)
        }
        self._serial_axes = {
            (group.array, axis)
            for group in groups
            for axis in group.computed_axes
            if any(site.forms[axis] is not None for site in group.sites)
        }

    def param(self, name: str, value: Integer, type: ir.Type | None = None) -> ir.Param:
        self.values[name] = value
        return ir.Param(name, type or self.index_type)

    def group(self, site: Site) -> Group:
        return self._groups[self.number_of[site]]

    def stride(self, array: ir.Array, axis: int) -> ir.Offset:
        """Arrays with equal strides share their parameters, and so their index arithmetic. A short
        stride that the fastest axis moves by, as over an array of structures, is compiled in.
        So are those within such a structure, and a serial loop's over a few interleaved threads."""
        if (array, axis) not in self._strides:
            self._strides[array, axis] = self._stride(array, axis)
        return self._strides[array, axis]

    def _stride(self, array: ir.Array, axis: int) -> ir.Offset:
        layout = self._facts.layouts[array.position]
        stride = 0 if holds(1 - layout.shape[axis]) else layout.strides[axis]
        longest = self._longest_compiled(array, axis) if _is_dense(layout) else 1
        if holds(longest - abs(stride)) and coincide(stride, hint(stride)):
            return ir.ZERO.shifted(hint(stride))
        alike = (
            number
            for number, strides in enumerate(self._layouts)
            if len(strides) == array.ndim and all(map(coincide, strides, layout.strides))
        )
        if (number := next(alike, len(self._layouts))) == len(self._layouts):
            self._layouts.append(layout.strides)
        return ir.Offset(((self.param(f"stride{number}{chr(97 + axis)}", stride), 1),))

    def _longest_compiled(self, array: ir.Array, axis: int) -> int:
        strides = [abs(hint(each)) for each in self._facts.layouts[array.position].strides]
        inner = [strides[n] for each, n in self._inner_axes if each == array]
        is_within = any(strides[axis] < each <= _SMALL_STRIDE for each in inner)
        if (array, axis) in self._inner_axes or is_within:
            return _SMALL_STRIDE
        return MOST_INTERLEAVED if 1 in inner and (array, axis) in self._serial_axes else 1

    def offset(self, site: Site) -> ir.Offset:
        """From its group's pointer."""
        forms, literals = self.group(site).forms, site.literals
        axes = (axis for axis, form in enumerate(forms) if form is not None)
        return self._sum(site.array, ((axis, literals[axis]) for axis in axes))

    def _sum(self, array: ir.Array, moves: Iterable[tuple[int, int]]) -> ir.Offset:
        """Of moves along the array's axes."""
        return reduce(lambda sum, m: sum.plus(self.stride(array, m[0]), m[1]), moves, ir.ZERO)

    def _step(self, number: int, axis: int) -> ir.Offset:
        group, nest = self._groups[number], self._facts.nest
        name, values = nest.indices[axis].name, nest.ranges[axis]
        terms = [
            (array_axis, factor, coefficient)
            for array_axis, form in enumerate(group.forms)
            for (variable, factor), coefficient in (form or {}).items()
            if variable == name
        ]
        if terms and (abs(values.step) > _SMALL_STEP or any(term[1] for term in terms)):
            step = 0 if symbolic.proves(1 - values.count) else group.steps[axis]
            return ir.Offset(((self.param(f"step{number}{chr(97 + axis)}", step), 1),))
        return self._sum(group.array, ((along, k * values.step) for along, _, k in terms))

    def pointers(self, movable: list[Site]) -> tuple[list[ir.Pointer], ir.Pointer | None, Integer]:
        """One for each group; their anchor; and where in a sector that stands at the first point.
        Only the `movable` sites can go into packs."""
        numbers, number_of = range(len(self._groups)), self.number_of
        steps = [
            tuple(self._step(n, axis) for axis in self._axes.leaders) or (ir.ZERO,) for n in numbers
        ]
        packable = list(filter(self._can_align, movable))
        anchors = [site for site in packable if steps[number_of[site]][0] == ir.UNIT]
        anchor = min(
            anchors, key=lambda site: (site.array.type.size, not site.writes), default=None
        )
        lead: Integer = 0
        phase: Integer = 0
        if anchor:
            lead = self._start(number_of[anchor]) + self.offset(anchor).evaluate(self.values)
            phase = computed("remainder", lead, ir.SECTOR_BYTES // anchor.array.type.size)
            lead = phase if isinstance(lead, int) else lead  # symbols must be able to cancel

        aligned = {number_of[site] for site in packable}
        buffers = {array: self._buffer(array) for array in {group.array for group in self._groups}}
        pointers = []
        for number, group in enumerate(self._groups):
            # Compilers can merge the loads of two groups only if they start from one parameter.
            twin = next(n for n, each in enumerate(self._groups) if _start_alike(each, group))
            buffer, origin = buffers[group.array], self.param(f"origin{twin}", group.first)
            alignment = None
            if number in aligned:
                start = self._start(number) - lead * steps[number][0].evaluate(self.values)
                alignment = self.residue(start, buffer.pack_width)
            var = ir.Var(f"p{number}", ir.POINTER)
            pointers.append(ir.Pointer(var, buffer, origin, steps[number], alignment))
        return pointers, pointers[number_of[anchor]] if anchor else None, phase

    def residue(self, x: Integer, modulus: int) -> int | None:
        """A scalar may decide it as the size of an array, but not as a shift: each new shift would
        be a new class of problem."""
        return symbolic.residue(x, modulus, self._sizes)

    def _can_align(self, site: Site) -> bool:
        layout, integers = self._facts.layouts[site.array.position], self._facts.integers
        if layout.phase is None or self.residue(layout.phase + layout.offset, layout.itemsize) != 0:
            return False
        slopes = [x for form in site.forms for v, x in integers.slopes(form or {}).items() if v]
        is_fixed = all(stage(x) < Stage.PASS for x in layout.strides) and not any(
            map(stage, slopes)
        )
        return is_fixed and _is_dense(layout)

    def _start(self, number: int) -> Integer:
        """The address of a group at the first point, in elements, up to whole sectors."""
        return self._address(self._groups[number].array.position) + self._groups[number].first

    def _address(self, position: int) -> Integer:
        layout = self._facts.layouts[position]
        return ((layout.phase or 0) + layout.offset) // layout.itemsize

    def sector_phase(self, position: int) -> Integer:
        """Where in a sector the element (0, ..., 0) of an array lies."""
        sector = ir.SECTOR_BYTES // self._facts.layouts[position].itemsize
        return computed("remainder", self._address(position), sector)

    def span(self, position: int) -> Interval:
        return span(self._facts.layouts[position])

    def _buffer(self, array: ir.Array) -> ir.Buffer:
        position = array.position
        written = {site.array.position for site in self._facts.sites if site.writes}
        others = {group.array.position for group in self._groups} - {position}
        rivals = others if position in written else others & written
        is_alone = not any(self._facts.may_overlap(position, other) for other in rivals)
        return ir.Buffer(
            array.name, array.type, ir.Space.GLOBAL, None, position, position in written, is_alone
        )


def _start_alike(a: Group, b: Group) -> bool:
    return a is b or (a.array == b.array and _is_zero(a.first - b.first))


def _is_zero(x: Integer) -> bool:
    return isinstance(x, int) and not x


def _is_dense(layout: ir.Layout) -> bool:
    return any(holds(1 - abs(stride)) and holds(abs(stride) - 1) for stride in layout.strides)
