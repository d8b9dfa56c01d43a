"""The derivative of each operation."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from autotune import ir
from autotune.ir.build import apply, cast

STAND_IN = "stand_in"
"""An operation with its first operand's value, and its second's derivative."""

Factor = Callable[..., ir.Expr]
"""A partial derivative, from the result and the operands."""

_STEPS = {"floor", "ceil", "trunc", "rint", "sign", "floor_divide"}
_FIRST_ONLY = {"copysign", "nextafter", "ldexp"}
ALWAYS_FINITE = {
    *("add", "subtract", "multiply", "negative", "fma", "cast", "absolute", "sin", "cos", "tanh"),
    *("round_float16", "round_bfloat16", STAND_IN, *_STEPS),
}
"""These neither discard an operand, nor have a pole."""


def stand_in(value: ir.Expr, proxy: ir.Expr) -> ir.Expr:
    return ir.Op(STAND_IN, (value, cast(proxy, value.type)), value.type)


def value_of(op: ir.Op) -> ir.Expr:
    return op.args[0] if op.name == STAND_IN else op


def smooth_operands(op: ir.Op) -> list[int]:
    """The places of those that a small change in passes through it."""
    if op.type.kind not in "fc" or op.name in _STEPS:
        return []
    places = [1] if op.name == STAND_IN else [0] if op.name in _FIRST_ONLY else range(len(op.args))
    return [place for place in places if op.args[place].type.kind in "fc"]


def smooth_leaves(x: ir.Expr) -> Iterator[ir.Var | ir.Param]:
    if isinstance(x, ir.Op):
        for place in smooth_operands(x):
            yield from smooth_leaves(x.args[place])
    elif x.type.kind in "fc":
        yield from x.leaves


def number(value: float, like: ir.Expr) -> ir.Const:
    return ir.Const(float(value), ir.Type(like.type.name))


def where(test: ir.Expr, a: ir.Expr, b: ir.Expr | None = None) -> ir.Expr:
    return apply("select", test, a, number(0, a) if b is None else b)


def _over(a: ir.Expr | float, b: ir.Expr) -> ir.Expr:
    return apply("divide", a if isinstance(a, ir.Expr) else number(a, b), b)


def _minus(x: ir.Expr) -> ir.Expr:
    return apply("negative", x)


def _call(name: str) -> Factor:
    return lambda _, x: apply(name, x)


def _times(factor: float, x: ir.Expr) -> ir.Expr:
    return apply("multiply", number(factor, x), x)


def _one_minus_square(x: ir.Expr) -> ir.Expr:
    return apply("multiply", number(1, x) - x, number(1, x) + x)


def _power_by_base(_: ir.Expr, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    if isinstance(b, ir.Const):
        lower = a if b.value == 2 else apply("power", a, number(b.value.real - 1, a))
        return b * lower if b.value else number(0, a)
    return where(b.differs(number(0, b)), b * apply("power", a, b - number(1, b)))


def _gauss(sign: int) -> Factor:
    return lambda _, x: _times(sign * 2 / math.sqrt(math.pi), apply("exp", _minus(x * x)))


# None stands for one.
_FACTORS: dict[str, tuple[Factor | None, ...]] = {
    "add": (None, None),
    "multiply": (lambda y, a, b: b, lambda y, a, b: a),
    "fma": (lambda y, a, b, c: b, lambda y, a, b, c: a, None),
    "divide": (lambda y, a, b: _over(1, b), lambda y, a, b: _minus(_over(y, b))),
    "power": (_power_by_base, lambda y, a, b: where(a.differs(number(0, a)), y * apply("log", a))),
    "remainder": (None, lambda y, a, b: _minus(apply("floor_divide", a, b))),
    "fmod": (None, lambda y, a, b: apply("rint", _over(y - a, b))),
    "ieee_remainder": (None, lambda y, a, b: apply("rint", _over(y - a, b))),
    "absolute": (_call("sign"),),
    "copysign": (lambda y, a, b: apply("sign", a) * apply("sign", y),),
    "ldexp": (lambda y, a, b: ir.Op("ldexp", (number(1, a), b), a.type),),
    "sqrt": (lambda y, x: _over(0.5, y),),
    "cbrt": (lambda y, x: _over(1 / 3, y * y),),
    "hypot": (lambda y, a, b: _over(a, y), lambda y, a, b: _over(b, y)),
    "exp": (lambda y, x: y,),
    "exp2": (lambda y, x: _times(math.log(2), y),),
    "expm1": (_call("exp"),),
    "log": (lambda y, x: _over(1, x),),
    "log2": (lambda y, x: _over(1 / math.log(2), x),),
    "log10": (lambda y, x: _over(1 / math.log(10), x),),
    "log1p": (lambda y, x: _over(1, number(1, x) + x),),
    "sin": (_call("cos"),),
    "cos": (lambda y, x: _minus(apply("sin", x)),),
    "tan": (lambda y, x: number(1, y) + y * y,),
    "sinh": (_call("cosh"),),
    "cosh": (_call("sinh"),),
    "tanh": (lambda y, x: _one_minus_square(y),),
    "arcsin": (lambda y, x: _over(1, apply("sqrt", _one_minus_square(x))),),
    "arccos": (lambda y, x: _over(-1, apply("sqrt", _one_minus_square(x))),),
    "arctan": (lambda y, x: _over(1, number(1, x) + x * x),),
    "arctan2": (
        lambda y, a, b: _over(b, a * a + b * b),
        lambda y, a, b: _minus(_over(a, a * a + b * b)),
    ),
    "arcsinh": (lambda y, x: _over(1, apply("hypot", x, number(1, x))),),
    "arccosh": (lambda y, x: _over(1, apply("sqrt", _minus(_one_minus_square(x)))),),
    "arctanh": (lambda y, x: _over(1, _one_minus_square(x)),),
    "erf": (_gauss(1),),
    "erfc": (_gauss(-1),),
    **dict.fromkeys(("cast", "round_float16", "round_bfloat16", "nextafter"), (None,)),
    STAND_IN: (None, None),
}


def pulled(op: ir.Op, place: int, result: ir.Expr, g: ir.Expr, *, is_wary: bool) -> ir.Expr | None:
    """What an operand gets of the cotangent `g`; None if we have no rule.

    If it `is_wary`, zero times anything is zero. So a value that is computed and then not chosen
    passes on nothing, even where it is infinite or NaN.
    """
    args = op.args
    if any(each.type.kind == "c" for each in (op, *args)):
        return None
    match op.name:
        case "negative":
            return _minus(g)
        case "subtract":
            return _minus(g) if place else g
        case "select":
            return where(args[0] if place == 1 else ~args[0], g)
        case "minimum" | "maximum" | "fmin" | "fmax":  # a tie is shared, as in a central difference
            own, other = args[place], args[1 - place]
            is_chosen = own.equals(result) | (own.differs(own) & result.differs(result))
            return where(is_chosen, where(own.equals(other), _times(0.5, g), g))
    if op.name not in _FACTORS:
        return None
    if (rule := _FACTORS[op.name][place]) is None:
        return cast(g, ir.Type(args[place].type.name))
    factor = rule(result, *args)
    is_steady = not any(isinstance(each, ir.Var) for each in _value_leaves(factor))
    product = (
        _over(g, args[1]) if (op.name, place, is_steady) == ("divide", 0, False) else g * factor
    )
    is_plain = not factor.leaves or (is_steady and op.name in ("multiply", "fma"))
    return product if is_plain or not is_wary else where(g.differs(number(0, g)), product)


def _value_leaves(x: ir.Expr) -> Iterator[ir.Var | ir.Param]:
    if isinstance(x, ir.Op):
        for each in x.args[:1] if x.name == STAND_IN else x.args:
            yield from _value_leaves(each)
    else:
        yield from x.leaves
