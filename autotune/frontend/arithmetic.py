"""Builds typed expressions: NumPy 2's promotion, Python's operators, and constant folding.

A weak integer constant keeps its exact value, however large, until `cast` gives it a use.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotune import ir
from autotune.frontend import limits
from autotune.frontend.fold import convert, fold
from autotune.frontend.values import WEAK_BOOL, Refusal

COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
_PREDICATES = {*COMPARISONS, "isnan", "isinf", "isfinite", "signbit"}
_BITWISE = {"bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor}
_EXACT: dict[str, Callable[..., Any]] = {
    **_BITWISE,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "negative": operator.neg,
    "invert": operator.invert,
    "absolute": abs,
    "power": operator.pow,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
}
_EXACT_BITS = 256  # beyond this, constants wrap like any other integer
_PYTHON_TYPES = {"i": int, "f": float, "c": complex}
UINT64 = ir.Type("uint64")


@functools.cache
def promote(*types: ir.Type) -> ir.Type:
    """The type that holds values of all these types."""
    examples = [convert(0, t) if t.weak else np.dtype(t.name) for t in types]
    return ir.Type(np.result_type(*examples).name, all(t.weak for t in types))


def number(value: ir.Number, of: ir.Type) -> ir.Const:
    return ir.Const(convert(value, of), of)


def cast(x: ir.Expr, to: ir.Type) -> ir.Expr:
    """`x` as another type. A real type takes the real part of a complex number."""
    if isinstance(x, ir.Const):
        return number(x.value, to)
    if x.type.kind == "c" and to.kind not in "bc":
        x = apply("real", x)
    return x if x.type == to else ir.Op("cast", (x,), to)


def operation(name: str, args: Sequence[ir.Expr], result: ir.Type) -> ir.Expr:
    constants = [arg for arg in args if isinstance(arg, ir.Const)]
    if len(constants) == len(args):
        return fold(name, constants, result)
    return ir.Op(name, tuple(args), result)


def apply(name: str, *args: ir.Expr) -> ir.Expr:
    """An operation on operands of one type."""
    result = args[0].type
    if result.kind not in ir.OPERATIONS[name]:
        raise Refusal(f"{name} is not defined for {result.name}; convert the operands first")
    if name in _PREDICATES:
        result = ir.Type("bool", result.weak)
    elif name in ("absolute", "real", "imag"):
        result = result.part
    return operation(name, args, result)


@functools.cache
def operand_type(name: str, *types: ir.Type) -> ir.Type:
    """The type in which NumPy's ufunc of this name computes."""
    mixed = not all(t.weak for t in types)
    dtypes = [
        _PYTHON_TYPES[t.kind] if mixed and t.weak and t.kind != "b" else np.dtype(t.name)
        for t in types
    ]
    try:
        return ir.Type(getattr(np, name).resolve_dtypes((*dtypes, None))[0].name).computed
    except TypeError:
        names = " and ".join(t.name for t in types)
        raise Refusal(f"{name} is not defined for {names}; convert the operands first") from None


def operate(name: str, *args: ir.Expr) -> ir.Expr:
    """A Python operator, by the name of its ufunc."""
    types = [arg.type for arg in args]
    if not all(t.weak for t in types):
        common = operand_type(name, *types)
    elif name in _BITWISE and all(t == WEAK_BOOL for t in types):
        common = WEAK_BOOL
    else:
        if exact := _exact(name, args):
            return exact
        types = [ir.INT if t == WEAK_BOOL else t for t in types]
        common = ir.Type(operand_type(name, *types).name, True)
    return apply(name, *(cast(arg, common) for arg in args))


def _exact(name: str, args: Sequence[ir.Expr]) -> ir.Const | None:
    """Python's own answer for constant integers, so that `2**64 - 1` means what it says."""
    whole = [a.value for a in args if isinstance(a, ir.Const) and isinstance(a.value, int)]
    if len(whole) < len(args) or name not in _EXACT:
        return None
    if any(value.bit_length() > _EXACT_BITS for value in whole):
        return None
    if name in ("power", "left_shift", "right_shift") and not 0 <= whole[1] <= _EXACT_BITS:
        return None
    if name in ("divide", "floor_divide", "remainder") and whole[1] == 0:
        return None
    return ir.Const(_EXACT[name](*map(int, whole)), ir.FLOAT if name == "divide" else ir.INT)


def power(base: ir.Expr, exponent: ir.Expr) -> ir.Expr:
    """`base ** exponent`. The base may be used several times."""
    if not isinstance(exponent, ir.Const) or isinstance(exponent.value, complex):
        return operate("power", base, exponent)
    if exponent.value < 0 and promote(base.type, exponent.type) == ir.INT:
        base = cast(base, ir.FLOAT)
    general = operate("power", base, exponent)
    if isinstance(general, ir.Const):
        return general
    base, one = cast(base, general.type), number(1, general.type)
    if exponent.value == 0.5:
        return apply("sqrt", base)
    if exponent.value in range(limits.MULTIPLIED_POWER + 1):
        return _multiplied(base, int(exponent.value)) if exponent.value else one
    if exponent.value in (-1, -2) and general.type.kind == "f":
        return apply("divide", one, _multiplied(base, -int(exponent.value)))
    return general


def _multiplied(base: ir.Expr, count: int) -> ir.Expr:
    if count == 1:
        return base
    return apply("multiply", _multiplied(base, count - count // 2), _multiplied(base, count // 2))


def compare(name: str, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """A comparison. Those of integers are exact, whatever their types."""
    if a.type.kind not in "biu" or b.type.kind not in "biu":
        common = promote(a.type, b.type)
        return apply(name, cast(a, common), cast(b, common))
    holds, result = COMPARISONS[name], ir.Type("bool", a.type.weak and b.type.weak)
    if isinstance(a, ir.Const) and isinstance(b, ir.Const):
        return ir.Const(holds(a.value, b.value), result)
    if isinstance(a, ir.Const) or isinstance(b, ir.Const):
        common = b.type if isinstance(a, ir.Const) else a.type
        if any(isinstance(x, ir.Const) and not _fits(x, common) for x in (a, b)):
            # The constant is beyond all the other's values, so any of them gives the answer.
            sides = (x.value if isinstance(x, ir.Const) else 0 for x in (a, b))
            return ir.Const(holds(*sides), result)
    elif a.type == b.type:
        common = a.type
    else:
        common = promote(ir.Type(a.type.name), ir.Type(b.type.name))
    if common.kind != "f":
        return cast(apply(name, cast(a, common), cast(b, common)), result)
    signed, if_negative = (a, holds(-1, 0)) if a.type.kind == "i" else (b, holds(0, -1))
    negative = apply("less", signed, number(0, signed.type))
    unsigned = apply(name, cast(a, UINT64), cast(b, UINT64))
    return select(negative, ir.Const(if_negative, result), unsigned)


def _fits(x: ir.Expr, within: ir.Type) -> bool:
    return isinstance(x, ir.Const) and convert(x.value, within) == x.value


def truth(x: ir.Expr) -> ir.Expr:
    """`bool(x)`, though a NumPy bool stays one."""
    return x if x.type.kind == "b" else cast(x, WEAK_BOOL)


def negate(x: ir.Expr) -> ir.Expr:
    """`not x`."""
    return apply("invert", cast(x, WEAK_BOOL))


def choice_type(options: Sequence[ir.Expr]) -> ir.Type:
    """The type of a choice among values. Choosing never wraps a Python integer."""
    common = promote(*(option.type for option in options))
    narrow = common.kind in "iu" and common.size < 8
    if narrow and any(x.type == ir.INT and not _fits(x, common) for x in options):
        return ir.INT
    return common


def select(test: ir.Expr, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    common = choice_type((a, b))
    if isinstance(test, ir.Const):
        return cast(a if test.value else b, common)
    return ir.Op("select", (truth(test), cast(a, common), cast(b, common)), common)


def index(x: ir.Expr, what: str) -> ir.Expr:
    """`x` as an `INT`. `what` names its use, for the error."""
    if x.type.kind not in "iu" and x.type != WEAK_BOOL:
        raise Refusal(
            f"{what} must be an integer, got {x.type.name}; use // or int(), and note that a "
            "local has the promoted type of all its assignments"
        )
    return cast(x, ir.INT)
