"""Threads that work on one loop together: a whole warp, or a whole block."""

from __future__ import annotations

from collections.abc import Mapping

from autotune import ir
from autotune.passes import warps
from autotune.passes.staging import Stages
from autotune.passes.warps import LANE
from autotune.schedule.stages import rooms


class Warp:
    def __init__(self, target: ir.Target) -> None:
        self.size, self._target = target.lanes, target

    @property
    def member(self) -> ir.Expr:
        """This thread's number in it."""
        return LANE

    def broadcast(self, pairs: Mapping[ir.Var, ir.Expr], member: ir.Expr) -> ir.Body:
        """Defines each variable as one member's value."""
        return warps.shuffled(pairs, member, self._target)

    def all_reduce(self, ops: Mapping[ir.Var, str]) -> ir.Body:
        """Combines declared variables."""
        return warps.all_reduce(ops, self._target)


class Block(Warp):
    """Its warps are a power of two, and meet in shared memory."""

    def __init__(self, target: ir.Target, size: int, stages: Stages) -> None:
        super().__init__(target)
        self.size, self._warps, self._stages = size, size // target.lanes, stages

    @property
    def member(self) -> ir.Expr:
        """Not `THREAD`, which a helper takes over from the thread that it serves."""
        x, y, z = ir.builtins("thread", ir.NARROW)
        width, height, _ = ir.builtins("block_size", ir.NARROW)
        number: ir.Expr = x + width * (y + height * z)
        return number

    def broadcast(self, pairs: Mapping[ir.Var, ir.Expr], member: ir.Expr) -> ir.Body:
        first = ir.Const(0, ir.NARROW)
        return self._exchange(pairs, self.member.equals(member), first, first)

    def all_reduce(self, ops: Mapping[ir.Var, str]) -> ir.Body:
        pairs = {warps.other(var): var for var in ops}
        warp = self.member // self._target.lanes
        exchange = self._exchange(pairs, LANE.equals(0), warp, LANE % self._warps)
        return (
            *super().all_reduce(ops),
            ir.Block("", (*exchange, *(ir.Assign(var, new) for new, var in pairs.items()))),
            *warps.all_reduce(ops, self._target, self._warps),
        )

    def _exchange(
        self, pairs: Mapping[ir.Var, ir.Expr], gives: ir.Expr, to: ir.Expr, source: ir.Expr
    ) -> ir.Body:
        own = rooms([ir.Type(var.type.name) for var in pairs])
        cells = [self._stages.buffer("exchanged", room, self._warps) for room in own]
        placed = list(zip(pairs, cells, strict=True))
        writes = (ir.Write((pairs[var],), ir.Address(cell, index=to)) for var, cell in placed)
        reads = (ir.Read((var,), ir.Address(cell, index=source)) for var, cell in placed)
        return ir.If(gives, tuple(writes)), ir.Barrier(), *reads, ir.Barrier()


def crews_for(kernel: ir.TiledKernel) -> list[Warp]:
    """Those that are larger than the team of an iteration, the largest first."""
    target, threads = kernel.target, kernel.bounds[0]
    has_block = threads > target.lanes and threads.bit_count() == 1
    block: list[Warp] = [Block(target, threads, Stages())] * has_block
    return block + [Warp(target)] * (kernel.schedule.serial.team < target.lanes)
