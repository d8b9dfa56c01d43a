"""Which serial loops of a flat nest give the same result in any order of their passes."""

from __future__ import annotations

from collections.abc import Iterator

from autotune import ir
from autotune.analysis.induction import Passes, defined_in, direction, outside_loops
from autotune.ir.build import names_in

_ANY_ORDER = ("minimum", "maximum", "fmin", "fmax", "bitwise_and", "bitwise_or", "bitwise_xor")
_ROUNDING = ("add", "multiply")
_KEEPS = {"less": "minimum", "greater": "maximum"}
_KEEPS |= {f"{name}_equal": op for name, op in _KEEPS.items()}
_OPPOSITE = {"minimum": "maximum", "maximum": "minimum"}


def reductions(loop: ir.For, nest: ir.FlatNest) -> dict[ir.Var, str] | None:
    """The variables that its passes accumulate into, each with its operation. None if anything
    else passes from one to the next."""
    if not direction(loop) or ir.escapes(loop.body):
        return None
    if any(
        isinstance(x, ir.Print) or (isinstance(x, ir.Atomic) and x.var) for x in ir.walk(loop.body)
    ):
        return None
    if not (isinstance(loop, ir.Parallel) or _are_independent(loop, nest.index_type)):
        return None
    own, found = defined_in(loop.body), {}
    carried = [each.var for each in ir.find(loop.body, ir.Assign) if each.var.name not in own]
    for var in dict.fromkeys(carried):
        op = _Accumulation(var, own).operation(loop.body)
        may_round = var.type.kind in "biu" or isinstance(loop, ir.Unordered) or nest.reassociates
        if not (op in _ANY_ORDER or (op in _ROUNDING and may_round)):
            return None
        if op == "multiply" and var.type.kind == "c":
            return None
        found[var] = op
    return found


def can_be_helped(loop: ir.For, nest: ir.FlatNest) -> bool:
    """Whether any thread can make its passes, in any order."""
    own = {each.buffer for each in ir.find(loop.body, ir.Clear)}
    used = {x.address.buffer for x in ir.walk(loop.body) if isinstance(x, ir.MemoryAccess)}
    has_locals = any(each.space is ir.Space.PRIVATE for each in used - own)
    return not has_locals and reductions(loop, nest) is not None


def _are_independent(loop: ir.For, index: ir.Type) -> bool:
    """Whether each pass has the elements that it stores to itself."""
    passes, plain = Passes(loop), {id(each) for each in outside_loops(loop.body)}
    own = {each.buffer for each in ir.find(loop.body, ir.Clear)}
    accesses = [each for each in ir.walk(loop.body) if isinstance(each, ir.MemoryAccess)]
    for write in accesses:
        buffer = write.address.buffer
        if isinstance(write, ir.Read) or buffer in own:
            continue
        if buffer.space is ir.Space.GLOBAL and not buffer.is_alone:
            return False
        alike = [each for each in accesses if each.address.buffer is buffer]
        if isinstance(write, ir.Atomic):
            if not all(isinstance(x, ir.Atomic) and x.op == write.op for x in alike):
                return False
            continue
        line = passes.of(write.address, index)
        if not (line and abs(line.slope) == 1):
            return False
        if any(id(x) not in plain or passes.of(x.address, index) != line for x in alike):
            return False
    return True


class _Accumulation:
    """Follows a variable's value through a pass. Each copy must be that value combined with terms
    that do not depend on it, by one operation, and nothing else may look at a copy."""

    def __init__(self, var: ir.Var, own: set[str]) -> None:
        self._own, self._copies = own, {var.name}
        self._operations: set[str] = set()

    def operation(self, body: ir.Body) -> str:
        """Empty if it is no reduction."""
        statements = list(_with_selections(body))
        definitions = [each for each in statements if isinstance(each, ir.Let | ir.Assign)]
        count = 0
        while count != (count := len(self._copies)):  # an inner loop may carry a copy backwards
            self._copies |= {each.var.name for each in definitions if self._mentions(each.value)}
        is_reduction = len(self._copies - self._own) == 1 and all(
            self._is_copy(each.value)
            if isinstance(each, ir.Let | ir.Assign) and each.var.name in self._copies
            else not self._mentions(*each.operands)
            for each in statements
        )
        return self._operations.pop() if is_reduction and len(self._operations) == 1 else ""

    def _mentions(self, *values: ir.Expr) -> bool:
        return not self._copies.isdisjoint(names_in(values))

    def _is_copy(self, x: ir.Expr) -> bool:
        if not isinstance(x, ir.Op):
            return self._mentions(x)
        if x.name == "select":
            if self._mentions(x.args[0]):
                return self._is_extreme(*x.args)
            return all(map(self._is_copy, x.args[1:]))
        sides = [side for side, each in enumerate(x.args) if self._mentions(each)]
        self._operations.add("add" if x.name == "subtract" and sides == [0] else x.name)
        return len(sides) == 1 and self._is_copy(x.args[sides[0]])

    def _is_extreme(self, test: ir.Expr, taken: ir.Expr, kept: ir.Expr) -> bool:
        """As `v if v > m else m`. A NaN among the terms must lose, wherever it comes."""
        if not (isinstance(test, ir.Op) and test.name in _KEEPS):
            return False
        if test.args not in ((taken, kept), (kept, taken)):
            return False
        op = _KEEPS[test.name]
        self._operations.add(op if test.args[0] == taken else _OPPOSITE[op])
        if self._mentions(taken) and taken.type.kind != "f":
            taken, kept = kept, taken
        return self._is_copy(kept) and not self._mentions(taken)


def _with_selections(body: ir.Body) -> Iterator[ir.Statement]:
    """Every statement, but that a branch which only chooses a value is an assignment."""
    for statement in body:
        match statement:
            case ir.If(test, (ir.Assign(var, a),), (ir.Assign(other, b),)) if var == other:
                yield ir.Assign(var, ir.Op("select", (test, a, b), var.type))
            case _:
                yield statement
                yield from (x for inner in statement.bodies for x in _with_selections(inner))
