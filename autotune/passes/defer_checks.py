"""Makes a loop that only reads free of branches, so that the loads of its passes can overlap.

for e                             for e
  check j, n                        failed := failed | (unsigned(j) >= n)
  v = read x[j]                     v = read x[j], mask=(unsigned(j) < n, 0)
                                  if failed: report the fault
"""

from __future__ import annotations

from dataclasses import replace

from autotune import ir
from autotune.ir.build import all_of, cast

_STRAIGHT = ir.Let | ir.Assign | ir.Declare | ir.Read | ir.Check


def defer_checks(kernel: ir.TiledKernel) -> ir.TiledKernel:
    """A segment's checks are made as it is staged."""
    if kernel.schedule.serial.segment:
        return kernel
    return kernel.rewrite_collective(lambda loop: with_deferred_checks(loop, kernel.nest))


def with_deferred_checks(loop: ir.For, nest: ir.FlatNest) -> ir.Body:
    """Only where the loop has been clipped to an array: a fault no longer cuts it short."""
    is_straight = all(isinstance(each, _STRAIGHT) for each in loop.body)
    (written,) = (each for each in ir.find(nest.body, ir.For) if each.var == loop.var)
    return _deferred(loop) if is_straight and loop.stop != written.stop else (loop,)


def _deferred(loop: ir.For) -> ir.Body:
    body: list[ir.Statement] = []
    passed: list[ir.Expr] = []
    reports: dict[ir.Var, ir.If] = {}
    for statement in loop.body:
        if isinstance(statement, ir.Check):
            value, extent = (cast(x, statement.value.type.unsigned) for x in statement.operands)
            name = f"{len(passed)}{loop.var.name}"
            holds, failed = ir.Var(f"holds{name}", ir.BOOL), ir.Var(f"failed{name}", ir.BOOL)
            body += ir.Let(holds, value < extent), ir.Assign(failed, failed | ~holds)
            passed.append(holds)
            reports[failed] = ir.If(failed, (replace(statement, value=statement.extent),))
        elif isinstance(statement, ir.Read) and passed:
            zero = ir.Const(0, statement.results[0].type)
            body.append(replace(statement, mask=(all_of(passed), zero)))
        else:
            body.append(statement)
    return *map(ir.Declare, reports), replace(loop, body=tuple(body)), *reports.values()
