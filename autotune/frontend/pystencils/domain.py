"""Writes the grid loop: between ghost layers, over a slice, or over an index field."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import pystencils as ps
import sympy as sp

from autotune.errors import KernelError
from autotune.frontend.pystencils.expressions import Expressions
from autotune.frontend.pystencils.fields import Access, Array, Role, role_of
from autotune.frontend.pystencils.names import untranslatable

COORDINATES = ps.DEFAULTS.index_struct_coordinate_names


class Axis(NamedTuple):
    start: str
    stop: str
    step: str = "1"
    varies: bool = False
    """Whether its bounds depend on the other axes."""


class Loop(NamedTuple):
    header: str
    opening: list[str]
    """The first statements of its body."""


def index_field(config: Any, fields: Collection[Any]) -> Any:
    """The field that lists the points; None for a dense loop."""
    chosen = [
        x for x in ("ghost_layers", "iteration_slice", "index_field") if config.is_option_set(x)
    ]
    if len(chosen) > 1:
        raise ValueError(f"{' and '.join(chosen)} each say where a kernel runs; give one of them")
    lists = [f for f in fields if role_of(f) is Role.INDEXED]
    if not lists or config.index_field is not None:
        return config.index_field
    if chosen:
        raise untranslatable(lists[0], f"a kernel with an index field takes no {chosen[0]}")
    lists = [field for field in lists if coordinates(field)]
    if len(lists) != 1:
        raise KernelError(
            f"{len(lists)} of the index fields have a member '{COORDINATES[0]}'; name the one "
            "that lists the points with index_field="
        )
    return lists[0]


def coordinates(field: Any) -> list[str]:
    members = {member.name for member in getattr(field.dtype, "members", ())}
    return [name for name in COORDINATES if name in members]


def slices(config: Any) -> tuple[Any, ...]:
    given = config.iteration_slice
    return () if given is None else tuple(given) if isinstance(given, tuple | list) else (given,)


def sparse(writer: Expressions, members: Sequence[Array]) -> Loop:
    entry = writer.origins[Role.INDEXED] = writer.names.new("_entry")
    pairs = zip(writer.indices, members, strict=True)
    return Loop(
        f"for {entry} in _at.grid({members[0].extent(0)}):",
        [f"{index} = int({member.name}[{entry}])" for index, member in pairs],
    )


def dense(writer: Expressions, config: Any, accesses: Sequence[Access]) -> Loop:
    arrays = list(writer.arrays.values())
    spanning = [x for role in (Role.DOMAIN, Role.CUSTOM) for x in arrays if x.role is role]
    extents = [spanning[0].extent(axis) for axis in range(len(writer.indices))]
    if parts := slices(config):
        axes = [_sliced(writer, *pair) for pair in _by_axis(parts, extents, "iteration_slice")]
    else:
        layers = config.ghost_layers
        layers = _ghost_layers(writer, accesses) if layers in (None, ps.AUTO) else layers
        layers = layers if isinstance(layers, Sequence) else [layers] * len(extents)
        axes = [_between(writer, *pair) for pair in _by_axis(layers, extents, "ghost_layers")]
    opening: list[str] = []
    ranges, padding = [], max(max(ends) for array in arrays for ends in array.padding)
    for index, extent, (start, stop, step, varies) in zip(
        writer.indices, extents, axes, strict=True
    ):
        if varies:  # a test keeps the subscripts affine
            test = f"{start} <= {index} < {stop} and ({index} - {start}) % {step} == 0"
            opening += f"if not ({test}):", "    continue"
            start, stop, step = str(-padding), f"{extent} + {padding}", "1"
        ranges.append(f"_range({start}, {stop}, {step})")
    if any(array.role is Role.BUFFER for array in arrays):
        number = writer.origins[Role.BUFFER] = writer.names.new("_point")
        opening.append(f"{number} = {_points_before(writer.indices, axes)}")
    return Loop(f"for {', '.join(writer.indices)} in _at.grid({', '.join(ranges)}):", opening)


def _by_axis(parts: Sequence[Any], extents: list[str], option: str) -> list[tuple[Any, str]]:
    if len(parts) != len(extents):
        raise ValueError(f"{option} needs an entry for each of {len(extents)} axes, got {parts}")
    return list(zip(parts, extents, strict=True))


def _ghost_layers(writer: Expressions, accesses: Sequence[Access]) -> int:
    """The largest offset. The newer fields bring their own ghost layers."""
    widths = [0]
    for field, offsets, _, member, _ in accesses:
        if isinstance(field, ps.Field) and writer.arrays[field, member].role is Role.DOMAIN:
            if not all(offset.is_Integer for offset in offsets):
                reason = "only constant offsets tell the ghost layers; give ghost_layers="
                raise untranslatable(f"{field.name}{list(offsets)}", reason)
            widths += (abs(int(offset)) for offset in offsets)
    return max(widths)


def _between(writer: Expressions, layers: Any, extent: str) -> Axis:
    before, after = map(sp.sympify, layers if isinstance(layers, Sequence) else (layers, layers))
    return Axis(writer.index(before), f"({extent} - {writer.index(after)})")


def _sliced(writer: Expressions, part: Any, extent: str) -> Axis:
    """As in pystencils, only a negative constant counts from the end."""

    def bound(x: Any) -> str:
        return f"({extent} - {-x})" if x.is_Integer and x < 0 else writer.index(x)

    varies = any(symbol.name in ps.DEFAULTS.spatial_counter_names for symbol in _symbols(part))
    if not isinstance(part, slice):
        start = bound(sp.sympify(part))
        return Axis(start, f"({start} + 1)", varies=varies)
    step = sp.sympify(1 if part.step is None else part.step)
    if step.is_Number and step <= 0:
        raise ValueError(f"the steps of iteration_slice must be positive, got {step}")
    return Axis(
        "0" if part.start is None else bound(sp.sympify(part.start)),
        extent if part.stop is None else bound(sp.sympify(part.stop)),
        "1" if step == 1 else writer.index(step),
        varies,
    )


def _symbols(part: Any) -> set[Any]:
    bounds = (part.start, part.stop, part.step) if isinstance(part, slice) else (part,)
    return {symbol for bound in bounds for symbol in getattr(bound, "free_symbols", ())}


def _points_before(indices: Sequence[str], axes: Sequence[Axis]) -> str:
    """In C order, whatever the arrays' layout."""
    text = ""
    for index, (start, stop, step, _) in zip(indices, axes, strict=True):
        place, count = f"({index} - {start})", f"({stop} - {start})"
        if step != "1":
            place, count = f"{place} // {step}", f"(({count} + {step} - 1) // {step})"
        text = f"({text}) * {count} + {place}" if text else place
    return text
