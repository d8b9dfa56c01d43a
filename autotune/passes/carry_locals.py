"""Keeps in a register the element of a local array that the next pass reads.

    for k                             for k
      u = read c[k - 1]                 u = read c[k - 1], mask=(k == start, carried)
      write v, c[k]                     write v, c[k];  carried := v

Windows leave little of the first cache to local arrays, and each pass would wait for the second.
"""

from __future__ import annotations

from dataclasses import replace

from autotune import ir
from autotune.analysis.induction import Passes, direction
from autotune.analysis.streams import Plain


def carry_locals(kernel: ir.TiledKernel) -> ir.TiledKernel:
    if not kernel.schedule.serial.window:
        return kernel
    return kernel.rewrite_collective(lambda loop: _carrying(loop, kernel.index_type))


def _carrying(loop: ir.For, index: ir.Type) -> ir.Body:
    passes, inside = Passes(loop), ir.walk(loop.body)
    changes: dict[int, ir.Body] = {}
    carried: dict[ir.Var, ir.Var] = {}  # each with its value at the start of a pass
    for write in (each for each in loop.body if isinstance(each, ir.Write)):
        buffer, line = write.address.buffer, passes.of(write.address, index)
        if buffer.space is not ir.Space.PRIVATE or buffer.type.is_half or not (line and line.slope):
            continue
        last = line._replace(constant=line.constant - line.slope * direction(loop))
        others = [x for x in inside if x is not write and buffer in _buffers(x)]
        reads = [x for x in others if isinstance(x, ir.Read)]
        served = [x for x in reads if passes.of(x.address, index) == last and not x.mask]
        if served and len(reads) == len(others):
            var, old = (
                ir.Var(f"{x}{buffer.name}{loop.var.name}", buffer.type) for x in ("carried", "last")
            )
            carried[var] = old
            changes[id(write)] = write, ir.Assign(var, write.values[0])
            for read in served:
                changes[id(read)] = (replace(read, mask=(loop.var.equals(loop.start), old)),)
    body = ir.rewrite(loop.body, Plain, lambda access: changes.get(id(access), access))
    olds = (ir.Let(old, var) for var, old in carried.items())
    return *map(ir.Declare, carried), replace(loop, body=(*olds, *body))


def _buffers(statement: ir.Statement) -> list[ir.Buffer]:
    made = [statement.buffer] if isinstance(statement, ir.Clear) else []
    return made + [each.buffer for each in ir.addresses(statement)]
