"""Prints what comes before and after the work of a kernel that folds its shared updates."""

from __future__ import annotations

from typing import TYPE_CHECKING

from autotune import ir
from autotune.lower.nest import identity

if TYPE_CHECKING:
    from autotune.codegen.kernel import KernelPrinter


def open_folds(printer: KernelPrinter) -> None:
    for fold, element, partial in printer.thread.holds.all:
        printer.declare(element, ir.Const(0, element.type))
        printer.declare(partial, identity(fold.op, partial.type))
    for name, buffer, op, size in printer.nest.bins:
        printer.line(f"{printer.dialect.shared}{printer.stored(buffer.type)} {name}[{size}];")
        with printer.shared_loop("bin", size):
            printer.line(f"{name}[bin] = {printer.expr(identity(op, buffer.type))};")
    printer.line(printer.barrier * bool(printer.nest.bins))


def close_folds(printer: KernelPrinter) -> None:
    for hold in printer.thread.holds.all:
        printer.merge_with_neighbours(hold)
        printer.body((hold,))
    printer.line(printer.barrier * bool(printer.nest.bins))
    for bins in printer.nest.bins:
        name, buffer, op, size = bins
        target = f"{buffer.name}[bin + {printer.expr(printer.nest.lowest(buffer))}]"
        count = ir.Var(f"{name}[bin]", buffer.type)
        with printer.shared_loop("bin", size), printer.unless_identity(op, count):
            printer.update(target, buffer.type, op, count)
