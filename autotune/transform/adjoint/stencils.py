"""Fuses the statements of a wide stencil first, so that it is differentiated as the one loop would
be. Fusing their adjoints afterwards would give one launch with too many loads for its registers."""

from __future__ import annotations

from autotune import ir
from autotune.analysis.aliases import with_aliases
from autotune.transform.copies import whole_copy
from autotune.transform.fusion import fused
from autotune.transform.programs import choose

_MANY_LOADS = 16


def with_whole_stencils(program: ir.Program) -> ir.Program:
    if sum(len(ir.find(nest.body, ir.Load)) for nest in program.nests) <= _MANY_LOADS:
        return program

    def marked(run: ir.Run) -> ir.Run:
        """A copy stays alone, since its adjoint needs no launch."""
        return ir.Run(run.nest._replace(is_wide=bool(whole_copy(run.nest, program))))

    def is_stencil(fusion: ir.Fused) -> bool:
        match fusion.body:
            case (ir.Run(nest),) if all(
                isinstance(x, ir.Let | ir.Load | ir.Store) for x in nest.body
            ):
                return len(ir.find(nest.body, ir.Load)) > _MANY_LOADS
        return False

    def plain(run: ir.Run) -> ir.Run:
        return ir.Run(run.nest._replace(is_wide=False, parts=(), why_apart=""))

    program = with_aliases(program._replace(body=ir.rewrite(program.body, ir.Run, marked)))
    program = choose(fused(program, fuse_loops=False), is_stencil)
    return program._replace(body=ir.rewrite(program.body, ir.Run, plain))
