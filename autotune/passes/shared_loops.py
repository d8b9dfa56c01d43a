"""Spreads the passes of a loop whose order is free over several threads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from autotune import ir
from autotune.analysis import locals
from autotune.analysis.induction import after_passes, defined_in, pass_count
from autotune.analysis.reductions import reductions
from autotune.ir.build import apply, cast
from autotune.passes import warps
from autotune.passes.crews import Warp
from autotune.passes.lockstep import IS_RUNNING, SKIPPING, Lockstep
from autotune.passes.warps import LANE, other

_MOST_UNROLLED, _BATCH, _BLOCK_BATCH = 32, 4, 8  # passes of a thread
_HARMLESS = ir.Let | ir.Declare | ir.Assign | ir.Read  # to make twice
_LONG_FOR_WARP = 1024  # passes


class SharedLoop:
    def __init__(
        self,
        kernel: ir.TiledKernel,
        loop: ir.For,
        lockstep: Lockstep,
        parts: Mapping[ir.Buffer, ir.Buffer],
    ) -> None:
        """`parts` has a lane's own part of each local array that is spread over a team."""
        self._kernel, self._lockstep, self._parts = kernel, lockstep, parts
        self._loop, self._nest = loop, locals.perfect_nest(loop)
        self._count, self._team = (
            ir.Var("count", loop.var.type.unsigned),
            kernel.schedule.serial.team,
        )
        sums = reductions(loop, kernel.nest)
        assert sums is not None
        self.sums = sums
        self.results = sums | ({SKIPPING: "maximum"} if ir.find(loop.body, ir.Check) else {})
        """What its threads must combine."""
        leaves = (
            x for each in ir.walk((loop,)) for operand in each.operands for x in operand.leaves
        )
        own = defined_in((loop,))
        self.inputs = [
            each
            for each in dict.fromkeys(leaves)
            if type(each) is ir.Var and each.name not in own and each not in sums
        ]

    @property
    def barrier(self) -> ir.Barrier:
        """Goes before and after it, as an access may meet a store that another thread has made."""
        buffers = [each.address.buffer for each in self._kernel.nest.accesses]
        meets = any(x.is_written and (buffers.count(x) > 1 or not x.is_alone) for x in buffers)
        return warps.barrier(self._kernel.target, orders_arguments=meets)

    def begin(self, crews: Sequence[Warp], longest: int) -> tuple[ir.Body, ir.Expr]:
        """Counts its passes. Where a team has more than `longest`, one of the crews makes them. The
        test holds where they are still to be made."""
        count, is_left = self._count, IS_RUNNING
        inner = (cast(pass_count(each), count.type) for each in self._nest[1:])
        body: ir.Body = (ir.Let(count, math.prod(inner, start=pass_count(self._loop))),)
        for crew in crews:
            is_warp = crew.size == self._kernel.target.lanes
            is_long = count > (longest if is_warp else _LONG_FOR_WARP)
            body += (ir.Block("", self._by_crew(crew, is_left & is_long)),)
            is_left = IS_RUNNING & ~is_long
        return body, is_left

    def share(self, lanes: int, member: ir.Expr) -> ir.Body:
        """The passes of one of so many threads."""
        count = self._count
        turn, number = ir.Var("turn", count.type), ir.Var("number", count.type)
        member = cast(member, count.type)

        def own_part(access: ir.Read | ir.Write) -> ir.Statement:
            part = self._parts.get(access.address.buffer)
            index = cast(turn, self._kernel.index_type)
            return replace(access, address=ir.Address(part, index=index)) if part else access

        body = (
            *self._variables(number),
            *ir.rewrite(self._nest[-1].body, ir.Read | ir.Write, own_part),
        )
        numbered = ir.Let(number, turn * lanes + member)
        most = math.prod(getattr(each, "most", math.inf) for each in self._nest) / lanes
        if most <= _MOST_UNROLLED:
            whole = math.prod(getattr(each, "fewest", 0) for each in self._nest) // lanes
            exists = (turn < whole) | (number < count)
            return (ir.count(turn, math.ceil(most), (numbered, ir.If(exists, body)), "unrolled"),)
        shift = ir.Const(lanes.bit_length() - 1, count.type)
        turns = (count >> shift) + cast(member < (count & lanes - 1), count.type)
        if not all(isinstance(each, _HARMLESS) for each in body):
            return (ir.count(turn, turns, (numbered, *body)),)
        is_block = lanes > self._kernel.target.lanes
        return self._in_batches(turn, turns, (numbered, *body), _BLOCK_BATCH * is_block)

    def _in_batches(self, turn: ir.Var, turns: ir.Expr, body: ir.Body, large: int) -> ir.Body:
        """So that the loads of several passes overlap, however few are left. The last batch is
        filled up by making a pass again, and dropping what that adds. Whole batches of `large`
        passes go first, if that is not 0: a launch may end up waiting for its longest row."""
        first, step = ir.Var("batch", turn.type), ir.Var("step", turn.type)

        def batches(start: ir.Expr, stop: ir.Expr, size: int, one: ir.Body) -> ir.Loop:
            batch = ir.count(step, size, one, "unrolled")
            return ir.Loop(first, start, first < stop, first + size, (batch,), "rolled")

        before = {var: ir.Var(f"before{var.name}", var.type) for var in self.sums}
        exists, zero = step < turns - first, ir.Const(0, turn.type)
        filled = (
            ir.Let(turn, apply("select", exists, first + step, first)),
            *(ir.Let(old, var) for var, old in before.items()),
            ir.Block("", body),
            *(ir.Assign(var, apply("select", exists, var, old)) for var, old in before.items()),
        )
        if not large:
            return (batches(zero, turns, _BATCH, filled),)
        made = turns - (turns & large - 1)
        whole = batches(zero, made, large, (ir.Let(turn, first + step), *body))
        return whole, batches(made, turns, _BATCH, filled)

    def _variables(self, number: ir.Expr) -> Iterator[ir.Let]:
        """Of the loops, in the pass of this number."""
        for loop in self._nest[:0:-1]:
            number = cast(number, loop.var.type)
            yield ir.Let(loop.var, number % loop.stop)
            number //= loop.stop
        yield ir.Let(self._loop.var, after_passes(self._loop, number))

    def _by_crew(self, crew: Warp, is_long: ir.Expr) -> ir.Body:
        """The teams with long loops take turns. In an inner scope, each member has one's values."""
        pointers = {each.var: each for each in self._kernel.pointers}
        waiting, last, served = (ir.Var(name, ir.NARROW) for name in ("waiting", "last", "served"))
        nobody, is_leader = ir.Const(-1, ir.NARROW), (LANE % self._team).equals(0)
        vote = ir.Assign(last, waiting), *crew.all_reduce({last: "maximum"})
        used = [pointers[each] for each in self.inputs if each in pointers]
        taken = [self._count, *(pointers[x].index if x in pointers else x for x in self.inputs)]
        helped = {var: ir.Var(f"helped{var.name}", var.type) for var in self.results}
        inner = (
            *(ir.Let(var, other(var)) for var in taken),
            *map(ir.Locate, used),
            ir.Declare(SKIPPING),
            *(new for var, op in self.sums.items() for new in warps.start(op, var)),
            self._lockstep.guarded(self.share(crew.size, crew.member)),
            *crew.all_reduce(self.results),
            *(ir.Assign(result, var) for var, result in helped.items()),
        )
        merged = (ir.Assign(x, apply(op, x, helped[x])) for x, op in self.results.items())
        turn = (
            *map(ir.Declare, helped.values()),
            *crew.broadcast({other(var): var for var in taken}, served),
            ir.Block("", inner),
            ir.If(crew.member.equals(served), (*merged, ir.Assign(waiting, nobody))),
            *vote,
        )
        return (
            *map(ir.Declare, (waiting, last)),
            ir.Assign(waiting, apply("select", is_long & is_leader, crew.member, nobody)),
            *vote,
            ir.Loop(served, last, served >= 0, last, turn, "rolled"),
        )
