"""Lets a team of lanes share the passes of each loop whose order is free. Its first lane leads.

    for e in range(a, b)              a, b = the leader's
      total := total + v              for e in range(a + member, b, lanes): total := total + v
                                      the team adds up its totals by shuffles

A ragged loop may be far longer for one team than for the others. Then the whole warp takes it,
or the whole block.
"""

from __future__ import annotations

from dataclasses import replace

from autotune import ir
from autotune.analysis import locals
from autotune.analysis.induction import defined_in, settled_names
from autotune.ir.build import identity
from autotune.passes import warps
from autotune.passes.crews import crews_for
from autotune.passes.lockstep import SKIPPING, Lockstep, in_lockstep
from autotune.passes.shared_loops import SharedLoop
from autotune.passes.warps import LANE, other

_LONG = 16  # passes for each lane of a team


def share_passes(kernel: ir.TiledKernel) -> ir.TiledKernel:
    if not (lanes := kernel.schedule.serial.lanes):
        return kernel
    loops, body, target = kernel.collective_loops, kernel.body, kernel.target
    parts = {
        local: replace(local, size=ir.Const(-(-locals.length(local) // lanes), ir.INT))
        for local in locals.used_across(body, loops)
    }
    assert all(locals.is_distributed(each, body, loops, kernel.index_type) for each in parts)
    ragged = defined_in(kernel.nest.body) - settled_names(kernel.nest.body)
    crews, member = crews_for(kernel), LANE % lanes

    def lower(loop: ir.For, lockstep: Lockstep) -> ir.Body:
        shared = SharedLoop(kernel, loop, lockstep, parts)
        led = [SKIPPING, *(each for each in shared.inputs if each.name in lockstep.variables)]
        exchange = warps.shuffled({other(var): var for var in led}, LANE - member, target)
        starts = tuple(ir.Assign(var, identity(op, var.type)) for var, op in shared.sums.items())
        helped, is_left = shared.begin(crews * (loop.var.name in ragged), _LONG * lanes)
        return (
            shared.barrier,
            ir.Block("", (*exchange, *(ir.Assign(var, other(var)) for var in led))),
            ir.If(member.differs(0), starts),
            *helped,
            lockstep.guarded(shared.share(lanes, member), is_left),
            *warps.all_reduce(shared.results, target, lanes),
            shared.barrier,
        )

    kernel = in_lockstep(kernel, lower)
    return kernel.rewrite(ir.Clear, lambda x: replace(x, buffer=parts.get(x.buffer, x.buffer)))
