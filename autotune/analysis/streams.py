"""The arrays that a serial loop runs along, one element in each pass, while threads lie far apart.

A warp can move such a *stream* in chunks, with its lanes side by side. Where the fastest axis is
very short, a few threads have interleaved streams, and those groups lie far apart.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from autotune import ir
from autotune.analysis.induction import (
    Line,
    Neighbours,
    Passes,
    direction,
    is_settled,
    outside_loops,
    settled_names,
)
from autotune.ir.build import names_in

_MOST_HALO = 8
MOST_INTERLEAVED = 8

Plain = ir.Read | ir.Write


class Stream(NamedTuple):
    buffer: ir.Buffer
    line: Line
    """Of the element that a pass writes, or else of the one that is farthest ahead."""
    direction: int
    """1 if the passes go up through memory, and -1 if down."""
    accesses: tuple[tuple[Plain, int], ...]
    """In program order, each with its distance from that element, in passes."""
    is_overwritten: bool
    """Whether no pass reads what the loop has yet to write, so that none of that need be loaded."""

    @property
    def is_written(self) -> bool:
        return any(isinstance(access, ir.Write) for access, _ in self.accesses)

    @property
    def pointer(self) -> ir.Pointer:
        return self.accesses[0][0].address.pointer

    @property
    def stride(self) -> int:
        """The elements from one pass's to the next's."""
        return abs(self.line.slope)

    @property
    def halo(self) -> tuple[int, int]:
        """The elements that it reads below that one, and above it."""
        shifts = [shift for _, shift in self.accesses]
        return -min(shifts), max(shifts)


def reachable_loops(body: ir.Body, wanted: Callable[[ir.For], object]) -> list[ir.For]:
    """The outermost wanted loops to which all the threads of a warp can come together. Any loop
    around one has the same passes in every thread."""
    uniform = settled_names(body)

    def within(body: ir.Body) -> Iterator[ir.For]:
        for statement in body:
            if isinstance(statement, ir.For) and wanted(statement):
                yield statement
            elif isinstance(statement, ir.If | ir.Block) or (
                isinstance(statement, ir.For)
                and statement.var.name in uniform
                and not ir.escapes(statement.body)
            ):
                yield from (each for inner in statement.bodies for each in within(inner))

    return list(within(body))


def streams(loop: ir.For, accesses: Sequence[Plain], index: ir.Type) -> list[Stream]:
    """Those that some of a loop's accesses make up, and that may be kept apart from memory."""
    passes, groups = Passes(loop), dict[tuple[ir.Buffer, Line], list[tuple[Plain, int]]]()
    for access in accesses if direction(loop) else ():
        line = passes.of(access.address, index)
        if line and (abs(line.slope) == 1 or _is_interleaved(access.address, line)):
            offset, residue = divmod(line.constant, abs(line.slope))
            key = access.address.buffer, line._replace(constant=residue)
            groups.setdefault(key, []).append((access, offset))
    found = (_stream(loop, *key, members) for key, members in groups.items())
    return [each for each in found if each and _is_undisturbed(each, loop)]


def _is_interleaved(address: ir.Address, line: Line) -> bool:
    """Whether neighbouring threads fill the gaps between its passes."""
    return address.pointer.steps[0] == ir.UNIT and 1 < abs(line.slope) <= MOST_INTERLEAVED


def _stream(
    loop: ir.For, buffer: ir.Buffer, line: Line, members: list[tuple[Plain, int]]
) -> Stream | None:
    stride = abs(line.slope)
    way = line.slope // stride * direction(loop)
    offsets = {offset for _, offset in members}
    written = {offset for access, offset in members if isinstance(access, ir.Write)}
    if len(written) > 1 or max(offsets) - min(offsets) > _MOST_HALO:
        return None
    main = max(written or offsets, key=lambda offset: offset * way)
    accesses = tuple((access, offset - main) for access, offset in members)
    writes = (n for n, (x, _) in enumerate(accesses) if isinstance(x, ir.Write))
    sure = next((n for n in writes if any(each is accesses[n][0] for each in loop.body)), None)
    is_overwritten = all(
        sure is not None and (shift * way < 0 or (not shift and number > sure))
        for number, (access, shift) in enumerate(accesses)
        if isinstance(access, ir.Read)
    )
    line = line._replace(constant=line.constant + main * stride)
    return Stream(buffer, line, way, accesses, is_overwritten)


def _is_undisturbed(stream: Stream, loop: ir.For) -> bool:
    """Whether no other access of the loop may meet it where either of them writes."""
    own, buffer = {id(access) for access, _ in stream.accesses}, stream.buffer
    for other in ir.walk(loop.body):
        if isinstance(other, ir.MemoryAccess) and id(other) not in own:
            rival = other.address.buffer
            may_overlap = rival is buffer or not (rival.is_alone or buffer.is_alone)
            is_written = stream.is_written or not isinstance(other, ir.Read)
            if may_overlap and is_written and rival.space is ir.Space.GLOBAL:
                return False
    return True


def anchor_of(found: Sequence[Stream]) -> Stream:
    """The one whose windows are aligned. A store to part of a sector costs more than a load."""
    return max(found, key=lambda each: each.is_written)


def companions(
    loop: ir.For, staged: Sequence[Plain], index: ir.Type
) -> list[tuple[ir.MemoryAccess, Line]]:
    """The other accesses that move with its variable."""
    passes, taken = Passes(loop), set(map(id, staged))
    others = (
        x for x in ir.walk(loop.body) if isinstance(x, ir.MemoryAccess) and id(x) not in taken
    )
    lines = ((each, passes.of(each.address, index)) for each in others)
    return [(each, line) for each, line in lines if line and line.slope]


def scattered(loop: ir.For, neighbours: Neighbours, index: ir.Type) -> list[Plain]:
    """Its accesses to arguments that are uncoalesced as it stands."""
    passes = Passes(loop)

    def is_scattered(address: ir.Address) -> bool:
        line = passes.of(address, index)
        return neighbours.are_far_apart(address) or bool(line and _is_interleaved(address, line))

    return [
        each
        for each in outside_loops(loop.body)
        if isinstance(each, Plain) and isinstance(each.address.base, ir.Pointer)
        if is_scattered(each.address)
    ]


Common = ir.Let | ir.Read | ir.Check


def common_work(loop: ir.For, uniform: set[str]) -> list[Common]:
    """What any thread can do for any pass, since it follows from the loop's variable alone: loads
    from constant arrays, as `data[e]` and `x[indices[e]]`, and the values and checks between."""
    known, moving = {*uniform, loop.var.name}, {loop.var.name}
    found: list[Common] = []
    for statement in loop.body:
        if isinstance(statement, ir.Let | ir.Check):
            operands = statement.operands
        elif isinstance(statement, ir.Read) and _is_common(statement.address):
            operands = tuple(filter(None, [statement.address.index]))
            if moving.isdisjoint(names_in(operands)):
                continue
        else:
            continue
        if all(is_settled(each, known) for each in operands):
            names = {each.name for each in statement.results}
            known |= names
            moving |= set() if moving.isdisjoint(names_in(operands)) else names
            found.append(statement)
    return found


def own_work(loop: ir.For, common: Sequence[Common]) -> ir.Body:
    """The rest of a pass, with the common values that it uses. A load among those needs no
    address, since its value comes from a stage."""
    ids, kept = set(map(id, common)), []
    used: set[str] = set()
    for statement in reversed(loop.body):
        if id(statement) not in ids or not used.isdisjoint(x.name for x in statement.results):
            kept.append(statement)
            if not (id(statement) in ids and isinstance(statement, ir.Read)):
                used.update(names_in(x for each in ir.walk((statement,)) for x in each.operands))
    return tuple(reversed(kept))


def _is_common(address: ir.Address) -> bool:
    pointer = address.base
    is_still = isinstance(pointer, ir.Pointer) and {*pointer.steps} == {ir.ZERO}
    return is_still and address.buffer.is_constant
