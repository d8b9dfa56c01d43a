"""Which arguments a program may write, and which arrays a nest overwrites entirely."""

from __future__ import annotations

import math
from collections.abc import Sequence

from autotune import ir
from autotune.analysis.regions import Subscripts, line, vanishes
from autotune.ir.symbolic import Integer


def written_arguments(program: ir.Program) -> set[int]:
    """Through array variables too."""
    layouts = program.layouts
    stored = (x for run in ir.find(program.body, ir.Run) for x in ir.arrays_in(run, _WRITING))
    roots = {layouts[each.position].root for each in stored}
    named = [
        (variable.position, layouts[source.position].root)
        for each in ir.find(program.body, ir.Rebind)
        for variable, source in zip(each.variables, each.sources, strict=True)
    ]
    while more := {source for variable, source in named if variable in roots} - roots:
        roots |= more
    return {root for root in roots if root < len(program.arguments)}


_WRITING = ir.Store | ir.Update


def overwritten(nest: ir.Nest, program: ir.Program) -> set[int]:
    """The roots of which it is sure to store every element."""
    stores = [each.element for each in nest.body if isinstance(each, ir.Store)]
    if not stores or ir.escapes(nest.body):
        return set()
    subscripts = Subscripts(nest, program.assumptions)
    slabs: dict[tuple[int, tuple[bool, ...]], set[tuple[int | None, ...]]] = {}
    for element in stores:
        if isinstance(array := element.memory, ir.Array):
            layout = program.layouts[array.position]
            slab = _slab(subscripts, subscripts.region(element).subscripts, layout.shape)
            if slab is not None and layout.root == array.position:
                slabs.setdefault((layout.root, tuple(x is None for x in slab)), set()).add(slab)
    return {root for (root, _), found in slabs.items() if fill(found, program.layouts[root].shape)}


def fill(slabs: set[tuple[int | None, ...]], shape: Sequence[Integer]) -> bool:
    """Whether they make up an array. Each has None for the same axes, which it spans."""
    fixed = [axis for axis, x in enumerate(next(iter(slabs))) if x is not None]
    counts = [len({slab[axis] for slab in slabs}) for axis in fixed]
    return len(slabs) == math.prod(counts) and all(
        {slab[axis] for slab in slabs} == {*range(count)} and vanishes(shape[axis] - count)
        for axis, count in zip(fixed, counts, strict=True)
    )


def _slab(
    subscripts: Subscripts, at: Sequence[Integer], shape: Sequence[Integer]
) -> tuple[int | None, ...] | None:
    """What a store covers, if each of the nest's axes spans one of the array's."""
    axes, slab = dict(zip(subscripts.point, subscripts.ranges, strict=True)), list[int | None]()
    for x, extent in zip(at, shape, strict=True):
        if not isinstance(x, int):
            atom, slope, rest = line(x) or (None, 0, 0)
            if atom not in axes or slope != 1:
                return None
            start, stop, _ = axes.pop(atom)
            if not (vanishes(start + rest) and vanishes(stop + rest - extent)):
                return None
        slab.append(x if isinstance(x, int) else None)
    return None if axes else tuple(slab)
