"""Shifts each thread's local arrays by where its row starts within a window.

    write v, c[k]             write v, c[k + skew]

Aligned windows put the threads of a warp at different values of k. Local memory interleaves the
threads' arrays, and is only fast if they all use the same element, as they now do again.
"""

from __future__ import annotations

from dataclasses import replace

from autotune import ir
from autotune.analysis.induction import outside_loops
from autotune.analysis.locals import length
from autotune.analysis.streams import Plain, Stream, anchor_of, companions, streams
from autotune.ir.build import cast
from autotune.passes.staging import aligned_slot, staged_accesses

SKEW = "skew"
_MOST_ADDED = 1 / 4  # of the passes; aligning costs one more window, which must be short to pay


def skew_locals(kernel: ir.TiledKernel) -> ir.TiledKernel:
    window, index = kernel.schedule.serial.window, kernel.index_type
    if not (window and (found := _to_skew(kernel))):
        return kernel
    anchor, arrays = found
    if window > _MOST_ADDED * min(map(length, arrays)):
        return kernel
    longer = {x: replace(x, size=ir.Const(length(x) + window - 1, ir.INT)) for x in arrays}
    skew, slot = ir.Var(SKEW, index), aligned_slot(anchor, anchor.pointer.index, kernel)

    def moved(statement: ir.Clear | Plain) -> ir.Statement:
        if isinstance(statement, ir.Clear):
            return replace(statement, buffer=longer.get(statement.buffer, statement.buffer))
        if (at := statement.address).buffer not in longer:
            return statement
        own = at.index + skew if at.index else skew
        return replace(statement, address=ir.Address(longer[at.buffer], at.offset, own))

    def change(points: ir.EachPoint) -> ir.EachPoint:
        body = ir.rewrite(points.body, ir.Clear | Plain, moved)
        return ir.EachPoint((ir.Let(skew, cast(slot, index)), *body))

    return kernel.rewrite(ir.EachPoint, change)


def _to_skew(kernel: ir.TiledKernel) -> tuple[Stream, set[ir.Buffer]] | None:
    """The rows to follow and the arrays, if one skew keeps all the loops' accesses in step."""
    anchors, arrays = [], set()
    for loop in kernel.collective_loops:
        staged = staged_accesses(loop)
        anchor = anchor_of(streams(loop, staged, kernel.index_type))
        anchors.append(anchor)
        for access, line in companions(loop, staged, kernel.index_type):
            buffer = access.address.buffer
            if (
                buffer.space is not ir.Space.PRIVATE
                or line.slope * anchor.stride != anchor.line.slope
            ):
                return None
            arrays.add(buffer)
    others = (x for x in ir.find(kernel.body, ir.For) if x.var not in kernel.schedule.collective)
    inside = (each for loop in others for each in outside_loops(loop.body))
    is_apart = arrays.isdisjoint(x.address.buffer for x in inside if isinstance(x, Plain))
    are_alike = len({(each.pointer.steps, each.stride) for each in anchors}) == 1
    return (anchors[0], arrays) if arrays and is_apart and are_alike else None
