"""Moves the operands of a ragged loop through shared memory, a segment of the arrays at a time.

    for e in range(start[i], start[i + 1])      while a thread of the warp has passes left
      v = read data[e], place=staged              base = the least e that one has yet to make
      w = read x[column[e]], place=staged         the warp checks and loads v and w from base on
      total := total + v * w                      barrier
                                                  each thread makes its passes within the segment

It stages the operands and not their product, which would round once more. Ranges may come in any
order, and overlap; those that follow each other waste no load. Where the order is free, the whole
warp or block first takes each long range, since one thread would hold all the others up.
"""

from __future__ import annotations

from dataclasses import replace

from autotune import ir
from autotune.analysis.induction import direction, index_of, settled_names
from autotune.analysis.reductions import can_be_helped
from autotune.analysis.streams import common_work, own_work
from autotune.ir.build import all_of, apply, cast
from autotune.passes import warps
from autotune.passes.crews import crews_for
from autotune.passes.defer_checks import with_deferred_checks
from autotune.passes.lockstep import IS_RUNNING, Lockstep, in_lockstep
from autotune.passes.shared_loops import SharedLoop
from autotune.passes.staging import Span, Stages, staged_accesses
from autotune.passes.warps import LANE
from autotune.schedule.stages import rooms

_TURN, _SLOT, _ROOM = (ir.Var(name, ir.NARROW) for name in ("turn", "slot", "room"))
_LONG = 128  # passes
_IS_SOUND = ir.Var("sound", ir.BOOL)  # whether all of a segment has passed its checks


def stage_segments(kernel: ir.TiledKernel) -> ir.TiledKernel:
    if not kernel.schedule.serial.segment:
        return kernel
    stages, crews = Stages(), crews_for(kernel)

    def lower(loop: ir.For, lockstep: Lockstep) -> ir.Body:
        segments = _Segments(kernel, stages, loop)
        if not can_be_helped(loop, kernel.nest):
            return segments.rounds(lockstep, IS_RUNNING)
        deferred = with_deferred_checks(replace(loop, body=_unstaged(loop.body)), kernel.nest)
        (at,) = (number for number, each in enumerate(deferred) if isinstance(each, ir.For))
        shared = SharedLoop(kernel, ir.find(deferred, ir.For)[0], lockstep, {})
        helped, is_left = shared.begin(crews, _LONG)
        reports = lockstep.guarded(deferred[at + 1 :])
        return (
            *(shared.barrier, *deferred[:at], *helped, reports, shared.barrier),
            *segments.rounds(lockstep, is_left),
        )

    return in_lockstep(kernel, lower)


def _unstaged(body: ir.Body) -> ir.Body:
    return ir.rewrite(body, ir.Read, lambda read: replace(read, place=ir.Place.MEMORY))


class _Segments:
    """It counts upwards: a loop that goes down has its values inverted, which cannot overflow."""

    def __init__(self, kernel: ir.TiledKernel, stages: Stages, loop: ir.For) -> None:
        self._kernel, self._loop, self._length = kernel, loop, kernel.schedule.serial.segment
        self._base = ir.Var("base", loop.var.type)
        reads, lanes = staged_accesses(loop), kernel.target.lanes
        size = kernel.bounds[0] // lanes * self._length
        own = rooms([each.address.buffer.type for each in reads])
        self._stages = {
            id(x): stages.buffer("stage", room, size) for x, room in zip(reads, own, strict=True)
        }
        self._common = common_work(loop, settled_names(kernel.nest.body))
        self._start = ir.THREAD // lanes * self._length

    def _upwards(self, x: ir.Expr) -> ir.Expr:
        """And back."""
        return x if direction(self._loop) > 0 else ~x

    def rounds(self, lockstep: Lockstep, has_passes: ir.Expr) -> ir.Body:
        loop, base, target = self._loop, self._base, self._kernel.target
        type = base.type
        cursor, stop, least, end, limit = (
            ir.Var(name, type) for name in ("cursor", "stop", "least", "end", "limit")
        )
        never, lowest = (ir.Const(each, type) for each in type.limits[::-1])

        def advance(to: ir.Expr) -> ir.Body:
            return (
                ir.Assign(cursor, apply("select", has_passes & (to < stop), to, never)),
                ir.Assign(least, cursor),
                *warps.all_reduce({least: "minimum"}, target),
            )

        ahead = cast(end, type.unsigned) - cast(base, type.unsigned)
        round = (
            ir.Let(
                _ROOM, cast(apply("minimum", ahead, ir.Const(self._length, ahead.type)), ir.NARROW)
            ),
            *self._fetch(),
            warps.barrier(target),
            ir.Let(limit, apply("minimum", stop, base + cast(_ROOM, type))),
            lockstep.guarded((self._passes(cursor, limit),)),
            warps.barrier(target),
            *advance(apply("maximum", cursor, limit)),
        )
        return (
            *map(ir.Declare, (cursor, least, end)),
            ir.Let(stop, self._upwards(loop.stop)),
            *advance(self._upwards(loop.start)),
            ir.Assign(end, apply("select", cursor < stop, stop, lowest)),
            *warps.all_reduce({end: "maximum"}, target),
            ir.Loop(base, least, base < end, least, round, "rolled"),
        )

    def _fetch(self) -> ir.Body:
        """No check has been made yet, so each load keeps to its array's span. They go through
        registers: asynchronous copies are slower for long runs and for gathers."""
        target, index = self._kernel.target, self._kernel.index_type
        value = self._base + cast(apply("minimum", _SLOT, _ROOM - 1), self._base.type)
        steps: list[ir.Statement] = [
            ir.Let(_SLOT, _TURN * target.lanes + LANE),
            ir.Let(self._loop.var, self._upwards(value)),
        ]
        sizes = []
        for statement in self._common:
            if isinstance(statement, ir.Read):
                span = Span(statement.address.buffer, index)
                sizes.append(span.size)
                place = span.place(index_of(statement.address, index))
                steps.append(ir.Read(statement.vars, span.nearest(place)))
                if id(statement) in self._stages:
                    steps.append(ir.Write(statement.results, self._slot(statement, _SLOT)))
            elif isinstance(statement, ir.Check):
                at, extent = (cast(x, statement.value.type.unsigned) for x in statement.operands)
                steps.append(ir.Assign(_IS_SOUND, _IS_SOUND & (at < extent)))
            else:
                steps.append(statement)
        turns = ir.count(_TURN, self._length // target.lanes, tuple(steps), "unrolled")
        has_checks = any(isinstance(each, ir.Check) for each in self._common)
        return (
            ir.Declare(_IS_SOUND),
            ir.Assign(_IS_SOUND, all_of(size > 0 for size in sizes)),
            ir.If(_IS_SOUND, (turns,)),
            *warps.all_reduce({_IS_SOUND: "bitwise_and"}, target) * has_checks,
        )

    def _passes(self, cursor: ir.Var, limit: ir.Var) -> ir.If:
        """Where a check fails, they run as written, and meet it in its turn if it is theirs."""
        at, loop = ir.Var("at", cursor.type), self._loop
        slot = cast(at - self._base, ir.NARROW)

        def staged(read: ir.Read) -> ir.Read:
            return ir.Read(read.vars, self._slot(read, slot)) if id(read) in self._stages else read

        def run(body: ir.Body) -> ir.Loop:
            return ir.Loop(
                at, cursor, at < limit, at + 1, (ir.Let(loop.var, self._upwards(at)), *body)
            )

        quick = ir.rewrite(own_work(loop, self._common), ir.Read, staged)
        return ir.If(_IS_SOUND, (run(quick),), (replace(run(_unstaged(loop.body)), hint="rolled"),))

    def _slot(self, read: ir.Read, slot: ir.Expr) -> ir.Address:
        return ir.Address(self._stages[id(read)], index=self._start + slot)
