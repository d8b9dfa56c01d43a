"""Moves the streams of a serial loop through shared memory, a window of passes at a time.

    for k                                 for each window
      v = read p0[k], place=staged          the warp loads every thread's window of p0
      write f(v), p1[k], place=staged       barrier
                                            for k in the window: write f(read its slot), its slot
                                            barrier
                                            the warp stores the slots that were written

Neighbouring lanes then move neighbouring elements, and each thread's passes keep their order. A
thread's first window is cut short, so that the others are aligned and no sector moves twice.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from autotune import ir
from autotune.analysis.induction import after_passes, pass_count
from autotune.analysis.streams import Plain, Stream, anchor_of, companions, streams
from autotune.ir.build import apply, cast, names_in
from autotune.passes import warps
from autotune.passes.lockstep import IS_RUNNING, Lockstep, in_lockstep
from autotune.passes.skew_locals import SKEW
from autotune.passes.staging import Span, Stages, aligned_slot, staged_accesses
from autotune.passes.warps import LANE
from autotune.schedule.stages import MASK, Room, window_pitch, window_rooms

_PASS, _TURN, _COLUMN, _SLOT = (ir.Var(x, ir.NARROW) for x in ("pass", "turn", "column", "slot"))
_SKIP, _END = (ir.Var(name, ir.NARROW) for name in ("skip", "end"))  # of a window's passes
_LEAD = ir.Var("lead", ir.NARROW)
_MOST_UNROLLED = 400  # statements of a window; more would only fill the instruction cache
_LEAST_BATCH = 8  # longer passes have work enough to do while they wait
_ZERO, _ONE = (ir.Const(value, ir.NARROW) for value in (0, 1))


def stage_windows(kernel: ir.TiledKernel) -> ir.TiledKernel:
    if not (length := kernel.schedule.serial.window):
        return kernel
    index, stages = kernel.index_type, Stages()
    found = {x.var: streams(x, staged_accesses(x), index) for x in kernel.collective_loops}
    pitch = window_pitch(length, [each for own in found.values() for each in own])

    def lower(loop: ir.For, lockstep: Lockstep) -> ir.Body:
        placed = enumerate(zip(found[loop.var], window_rooms(loop, found[loop.var]), strict=True))
        windows = [_Window(kernel, stages, pitch, n, stream, room) for n, (stream, room) in placed]
        return _rounds(loop, windows, lockstep, kernel)

    return in_lockstep(kernel, lower)


def _rounds(
    loop: ir.For, windows: list[_Window], lockstep: Lockstep, kernel: ir.TiledKernel
) -> ir.Body:
    target, length, type = kernel.target, kernel.schedule.serial.window, loop.var.type.unsigned
    names = "count", "rounds", "round", "done", "left"
    count, rounds, round, done, left = (ir.Var(name, type) for name in names)
    first, zero = ir.Var("first", loop.var.type), ir.Const(0, type)
    lead, shift = cast(_LEAD, type), ir.Const(length.bit_length() - 1, type)
    own_rounds = (count >> shift) + ((count & length - 1) + lead + (length - 1) >> shift)
    vote = (
        ir.Assign(rounds, apply("select", IS_RUNNING, own_rounds, zero)),
        *warps.all_reduce({rounds: "maximum"}, target),
    )
    is_written = any(each.stream.buffer.is_written for each in windows)
    barrier = warps.barrier(target, orders_arguments=is_written)
    outputs = [each for each in windows if each.stream.is_written]
    room = cast(_SKIP * -1 + length, type)
    body = (
        ir.Let(_SKIP, apply("select", round.equals(0), _LEAD, _ZERO)),
        ir.Let(left, apply("select", IS_RUNNING, count - done, zero)),
        ir.Let(_END, _SKIP + cast(apply("minimum", left, room), ir.NARROW)),
        ir.Let(first, after_passes(loop, done - cast(_SKIP, type))),
        *(new for each in windows for new in each.announce(first, left > 0)),
        barrier,
        *(new for each in windows for new in each.fetch()),
        replace(barrier, awaits_copies=True),
        *(ir.Declare(each.written) for each in outputs),
        lockstep.guarded(_passes(loop, windows, done - cast(_SKIP, type), length)),
        ir.Assign(done, done + cast(_END - _SKIP, type)),
        *(each.announce_written() for each in outputs),
        *[barrier] * bool(outputs),
        *(each.flush() for each in outputs),
        barrier,
        *vote * bool(ir.escapes(loop.body) or ir.find(loop.body, ir.Check)),
    )
    return (
        ir.Let(count, pass_count(loop)),
        *_lead(loop, anchor_of([each.stream for each in windows]), kernel),
        *map(ir.Declare, (rounds, done)),
        *vote,
        ir.count(round, rounds, body, "rolled"),
    )


def _lead(loop: ir.For, anchor: Stream, kernel: ir.TiledKernel) -> ir.Body:
    """Defines the slots that a thread's first window leaves out, so that its windows are aligned.
    That puts the threads out of step, and would scatter what else moves with the loop, unless that
    is skewed too. Then all take the first lane's, which suits rows that are aligned alike."""
    index, last = kernel.index_type, kernel.schedule.serial.window - 1
    slot = cast(aligned_slot(anchor, anchor.line.at(loop.start, index.unsigned), kernel), ir.NARROW)
    lead = slot if anchor.direction > 0 else slot ^ last
    others = companions(loop, staged_accesses(loop), index)
    if all(SKEW in names_in(each.address.operands) for each, _ in others):
        return (ir.Let(_LEAD, lead),)
    return warps.shuffled({_LEAD: lead}, _ZERO, kernel.target)


def _passes(loop: ir.For, windows: list[_Window], before: ir.Expr, length: int) -> ir.Body:
    """Those of one window. As many as fit go in unrolled batches, so that their loads overlap."""
    changes = {id(x): new for window in windows for x, new in window.accesses()}
    body = (
        ir.Let(loop.var, after_passes(loop, before + cast(_PASS, before.type))),
        *ir.rewrite(loop.body, Plain, lambda access: changes.get(id(access), access)),
    )
    fitting = _MOST_UNROLLED // len(ir.walk(body))
    largest = min(1 << fitting.bit_length() >> 1, length) * (fitting >= _LEAST_BATCH)
    first, step = ir.Var("batch", ir.NARROW), ir.Var("step", ir.NARROW)
    made, loops = _SKIP, list[ir.Statement]()
    for size in (each for each in (largest, largest // 4) if each > 1):
        end = ir.Var(f"end{size}", ir.NARROW)
        batch = ir.count(step, size, (ir.Let(_PASS, first + step), *body), "unrolled")
        loops.append(ir.Let(end, _END - (_END - made & size - 1)))
        loops.append(ir.Loop(first, made, first < end, first + size, (batch,), "rolled"))
        made = end
    return *loops, ir.Loop(_PASS, made, _PASS < _END, _PASS + 1, body, "rolled")


class _Window:
    """Of one stream. Its slots go up through memory, whichever way the passes do."""

    def __init__(
        self,
        kernel: ir.TiledKernel,
        stages: Stages,
        pitch: int,
        number: int,
        stream: Stream,
        room: Room,
    ) -> None:
        self.stream, self.written = stream, ir.Var(f"written{number}", MASK)
        self._length, self._lanes = kernel.schedule.serial.window, kernel.target.lanes
        self._span, self._pitch = Span(stream.buffer, kernel.index_type), pitch
        self._origin = ir.Var(f"window{number}", self._span.type)
        self._column_start = ir.Var("columnstart", self._span.type)
        threads = kernel.bounds[0]
        self._stage = stages.buffer("stage", room, threads * pitch)
        self._origins = stages.buffer("origins", Room(self._span.type, number), threads)
        self._masks = stages.buffer("masks", Room(MASK, number), threads)

    def _slot(self, thread: ir.Expr, slot: ir.Expr | int) -> ir.Address:
        start = ir.Address(self._stage, index=thread * self._pitch + slot)
        return start.shifted(self.stream.halo[0])

    def accesses(self) -> Iterator[tuple[Plain, ir.Body]]:
        """Each, with what takes its place."""
        own = _PASS if self.stream.direction > 0 else _PASS * -1 + (self._length - 1)
        mark = ir.Assign(self.written, self.written | apply("left_shift", *_as_masks(_ONE, own)))
        for access, shift in self.stream.accesses:
            slot = self._slot(ir.THREAD, own).shifted(shift)
            if isinstance(access, ir.Read):
                yield access, (ir.Read(access.vars, slot),)
            else:
                yield access, (ir.Write(access.values, slot), mark)

    def announce(self, first: ir.Expr, has_passes: ir.Expr) -> ir.Body:
        """Tells the warp where this thread's window starts. An idle one's loads all go to one
        element."""
        line, span = self.stream.line, self._span
        below = (self._length - 1) * self.stream.stride * (self.stream.direction < 0)
        lowest = line._replace(constant=line.constant - below)
        origin = apply("select", has_passes, span.place(lowest.at(first, span.type)), span.size)
        own = ir.Address(self._origins, index=ir.THREAD)
        return ir.Let(self._origin, origin), ir.Write((self._origin,), own)

    def announce_written(self) -> ir.Write:
        return ir.Write((self.written,), ir.Address(self._masks, index=ir.THREAD))

    def fetch(self) -> ir.Body:
        """Each thread loads its own halo."""
        span, stream, (below, above) = self._span, self.stream, self.stream.halo
        loads = () if stream.is_overwritten else self._load()
        moved = _SKIP * stream.direction if stream.is_overwritten else _ZERO
        for slot in (*range(-below, 0), *range(self._length, self._length + above)):
            place = self._origin + cast((moved + slot) * stream.stride, span.type)
            loads += (_start_copy(self._slot(ir.THREAD, moved + slot), span.nearest(place)),)
        return (ir.If(span.size > 0, loads),) * bool(loads)

    def _load(self) -> ir.Body:
        """The starts are read first: compilers keep accesses to shared memory in order, and without
        asynchronous copies each load would wait for the one before."""
        turns = ir.Const(self._length, ir.INT)
        held = ir.Buffer("columnstarts", self._span.type, ir.Space.PRIVATE, turns)
        start, at = self._column_start, ir.Address(held, index=_TURN)
        slot, place = self._moved
        return (
            ir.Clear(held, is_undefined=True),
            self._each_turn(self._read_start(), ir.Write((start,), at)),
            self._each_turn(ir.Read((start,), at), _start_copy(slot, self._span.nearest(place))),
        )

    def flush(self) -> ir.Loop:
        mask, (slot, place) = ir.Var("mask", MASK), self._moved
        bit = apply("right_shift", mask, *_as_masks(_SLOT)) & 1
        return self._each_turn(
            self._read_start(),
            ir.Read((mask,), ir.Address(self._masks, index=_COLUMN)),
            ir.If(bit > 0, (ir.Copy(self._span.address(place), slot, _ONE),)),
        )

    def _each_turn(self, *body: ir.Statement) -> ir.Loop:
        """The lanes take the windows of the warp's threads in the order of memory, a few in each
        turn. They count like digits: the thread in its group, the slot, and the group."""
        length, lanes, group = self._length, self._lanes, 1 << (self.stream.stride - 1).bit_length()
        own, turns = LANE // group, _TURN * (lanes // group)  # these never carry into each other
        column = ir.THREAD - LANE + LANE % group + (own // length + turns // length) * group
        places = ir.Let(_COLUMN, column), ir.Let(_SLOT, own % length + turns % length)
        return ir.count(_TURN, length, (*places, *body), "unrolled")

    def _read_start(self) -> ir.Read:
        return ir.Read((self._column_start,), ir.Address(self._origins, index=_COLUMN))

    @property
    def _moved(self) -> tuple[ir.Address, ir.Expr]:
        """The slot that a lane moves in a turn, and its place in memory."""
        along = cast(_SLOT * self.stream.stride, self._span.type)
        return self._slot(_COLUMN, _SLOT), self._column_start + along


def _start_copy(to: ir.Address, source: ir.Address) -> ir.Copy:
    return ir.Copy(to, source, _ONE, is_async=True)


def _as_masks(*values: ir.Expr) -> Iterator[ir.Expr]:
    return (cast(each, MASK) for each in values)
