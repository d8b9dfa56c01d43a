"""Updates of elements that threads share."""

from __future__ import annotations

from autotune import ir
from autotune.codegen.dialects import Host
from autotune.codegen.expressions import Expressions, is_half
from autotune.lower.rewrite import cast

# Where a platform swaps no less than a word, the element is one lane of the word around it.
_BY_SWAPPING = """
    $MEMORY$WORD *word = ($MEMORY$WORD *)(a - $LANE);
    union { $WORD bits; $ELEMENT lanes[sizeof($WORD) / sizeof($ELEMENT)]; } old, next;
    for (old.bits = *(volatile $MEMORY$WORD *)word;;) {
        next = old;
        const $LOADED present = $PRESENT;
        next.lanes[$LANE] = $UPDATED;
        if (next.bits == old.bits) return;
        const $WORD found = $SWAP;
        if (found == old.bits) return;
        old.bits = found;
    }"""


def atomic_function(printer: Expressions, op: str, element: ir.Type, value: ir.Type) -> str:
    """Defines the function of (pointer, value) that applies `op`, and gives its name."""
    dialect = printer.dialect
    name = f"at_atomic_{op}_{element.name}_{printer.type(value)}"
    if name in printer.definitions:
        return name
    # A float sum has no fixed order, so a wider term may as well be rounded first.
    is_direct = value.name == element.name or (op == "add" and element.kind == "f")
    body = dialect.atomic(op, element) if is_direct else None
    if body and value.name != element.name:
        body = body.replace(", b)", f", ({printer.type(element)})b)")
    stored = printer.stored(element)
    signature = f"void {name}({dialect.memory}{stored} *a, {printer.type(value)} b)"
    printer.define(name, signature, body or _by_swapping(printer, op, element, value))
    return name


def _by_swapping(printer: Expressions, op: str, element: ir.Type, value: ir.Type) -> str:
    dialect = printer.dialect
    size = element.size if isinstance(dialect, Host) else max(element.size, 4)
    lane = "0" if size == element.size else f"(u64)a % 4 / {element.size}"
    present = ir.Var("present", element.computed)
    updated = ir.Op(op, (cast(present, value), ir.Var("b", value)), value)
    names = {
        "WORD": f"u{8 * size}",
        "ELEMENT": printer.stored(element),
        "LOADED": printer.type(present.type),
        "LANE": lane,
        "PRESENT": printer.loaded(f"old.lanes[{lane}]", element),
        "UPDATED": printer.storable(
            updated if is_half(element) else cast(updated, element), element
        ),
        "SWAP": dialect.swap(8 * size),
    }
    return printer.fill(_BY_SWAPPING.replace("$MEMORY", dialect.memory), value, names)
