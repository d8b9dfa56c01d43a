"""Keeps a thread's updates of a shared element in a register, until they name another element.

    atomic add, v, p0[0], place=register      if element0 != p0index:
                                                atomic add, sum0, a[element0]
                                                element0 := p0index;  sum0 := 0
                                              sum0 := sum0 + v

So a sum along an axis takes one atomic for each thread, however many tiles it strides through.
At the end, the lanes of a warp that have the same element leave their sums to one of them.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from autotune import ir
from autotune.ir.build import all_of, apply, identity, total
from autotune.passes import warps
from autotune.passes.warps import DISTANCE, LANE, WARP_LANES, other

_PRIVATE = (ir.Place.REGISTER, ir.Place.SHARED)


class _Partial(NamedTuple):
    update: ir.Atomic
    element: ir.Var
    """Its index in the buffer."""
    value: ir.Var

    def flush(self) -> ir.If:
        update, address = self.update, ir.Address(self.update.address.buffer, index=self.element)
        place = ir.Place.SHARED if update.place is ir.Place.SHARED else ir.Place.MEMORY
        return warps.unless_empty(replace(update, value=self.value, address=address, place=place))

    def switch(self) -> ir.If:
        """Moves on to the update's element, which touches no new memory."""
        (_, offset, index), type = self.update.address, self.element.type
        terms = [self.update.address.pointer.index, offset.expr(type), *filter(None, [index])]
        empty = ir.Assign(self.value, identity(self.update.op, self.value.type))
        element = total(terms, type)
        return ir.If(
            self.element.differs(element), (self.flush(), ir.Assign(self.element, element), empty)
        )


def privatize_updates(kernel: ir.TiledKernel) -> ir.TiledKernel:
    if not any(place in _PRIVATE for place in kernel.schedule.places):
        return kernel
    partials: dict[object, _Partial] = {}
    for update in (each for each in ir.find(kernel.body, ir.Atomic) if each.place in _PRIVATE):
        element = ir.Var(f"element{len(partials)}", kernel.nest.index_type)
        value = ir.Var(f"sum{len(partials)}", update.value.type)
        partials.setdefault(update.reduction, _Partial(update, element, value))

    def in_place(update: ir.Atomic) -> ir.Body:
        if update.place not in _PRIVATE or not isinstance(update.address.base, ir.Pointer):
            return (update,)
        partial = partials[update.reduction]
        return partial.switch(), warps.accumulate(update.op, partial.value, update.value)

    def in_tile(tile: ir.UnrolledTile) -> ir.UnrolledTile:
        """An affine element is known before the points run, so a tile switches to it once."""
        switches: dict[object, ir.Statement] = {}

        def change(update: ir.Atomic, _: ir.Point) -> ir.Body:
            if update.place not in _PRIVATE or update.address.index:
                return (update,)
            switches[update.reduction], *accumulation = in_place(update)
            return tuple(accumulation)

        tile = tile.map_points(ir.Atomic, change)
        return replace(tile, prologue=(*tile.prologue, *switches.values()))

    kernel = kernel.rewrite(ir.UnrolledTile, in_tile).rewrite(ir.Atomic, in_place)
    opening = [ir.Declare(each.element) for each in partials.values()]
    starts = (s for each in partials.values() for s in warps.start(each.update.op, each.value))
    merging = merge_in_warp(list(partials.values()), kernel.target) * kernel.target.has_shuffles
    flushes = (each.flush() for each in partials.values())
    return kernel.around((*opening, *starts), (*merging, *flushes))


def merge_in_warp(partials: list[_Partial], target: ir.Target) -> ir.Body:
    """Several scattered updates of one array are taken to be a particle's deposit, whose elements
    change together."""
    scattered: dict[ir.Buffer, list[_Partial]] = {}
    for each in partials:
        if each.update.address.index and each.update.place is ir.Place.REGISTER:
            scattered.setdefault(each.update.address.buffer, []).append(each)
    deposits = [group for group in scattered.values() if len(group) > 1]
    grouped = {each.value for group in deposits for each in group}
    pairs = _merge_pairs([each for each in partials if each.value not in grouped], target)
    runs = (ir.Block("", _merge_runs(group, target)) for group in deposits)
    return (ir.Block("", (*warps.place_in_warp(target), *pairs, *runs)),)


def _merge_runs(partials: list[_Partial], target: ir.Target) -> ir.Body:
    """The first of each run of lanes that agree in all the elements takes their results over."""
    _, elements, values = zip(*partials, strict=True)
    joins, follows = ir.Var("joins", ir.BOOL), ir.Var("follows", ir.BOOL)
    is_alike = all_of([LANE + 1 < WARP_LANES, *(other(x).equals(x) for x in elements)])
    ops = {each.value: each.update.op for each in partials}
    step = (
        ir.Shuffle(
            tuple(map(other, (joins, *values))), (joins, *values), LANE + DISTANCE, WARP_LANES
        ),
        *(ir.Assign(x, apply("select", joins, apply(op, x, other(x)), x)) for x, op in ops.items()),
        ir.Assign(joins, joins & other(joins)),
    )
    emptied = tuple(ir.Assign(x, identity(op, x.type)) for x, op in ops.items())
    return (
        ir.Shuffle(tuple(map(other, elements)), elements, LANE + 1, WARP_LANES),
        ir.Declare(joins),  # whether the lane that is `DISTANCE` farther on is in this one's run
        ir.Assign(joins, is_alike),
        ir.Shuffle((follows,), (joins,), LANE - 1, WARP_LANES),
        warps.doubling(target.lanes, step),
        ir.If(follows & (LANE > 0), emptied),
    )


def _merge_pairs(partials: list[_Partial], target: ir.Target) -> list[ir.Loop]:
    """Lanes pair off, and where both have one element the lower takes the other's result over."""
    partner, loops = LANE ^ DISTANCE, []
    for update, element, value in partials:
        merged = apply(update.op, value, other(value))
        kept = apply(
            "select", (LANE & DISTANCE).differs(0), identity(update.op, value.type), merged
        )
        body = (
            ir.Shuffle((other(value), other(element)), (value, element), partner, WARP_LANES),
            ir.If(
                other(element).equals(element) & (partner < WARP_LANES), (ir.Assign(value, kept),)
            ),
        )
        loops.append(warps.doubling(target.lanes, body))
    return loops
