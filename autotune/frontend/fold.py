"""Computes operations on known numbers, by the kernel's rules: nothing raises."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from autotune import ir


def convert(value: Any, to: ir.Type) -> ir.Number:
    """A number as a value of a type. Integers wrap."""
    if to.kind == "b":
        return bool(value)
    if to.kind != "c":
        value = value.real
    if to.kind in "iu":
        whole = int(value) if isinstance(value, int) or math.isfinite(value) else 0
        lowest = -(1 << 8 * to.size - 1) if to.kind == "i" else 0
        return (whole - lowest) % (1 << 8 * to.size) + lowest
    if isinstance(value, int) and value.bit_length() > 1023:
        value = math.inf if value > 0 else -math.inf
    with np.errstate(all="ignore"):
        result: ir.Number = np.dtype(to.name).type(value).item()
    return result


def fold(name: str, args: Sequence[ir.Const], result: ir.Type) -> ir.Const:
    """The value of an operation of `ir.OPERATIONS`."""
    numbers: list[Any] = [arg.value for arg in args]
    with np.errstate(all="ignore"):
        if name == "power" and result.kind in "iu":
            value = _integer_power(*numbers)
        elif name in _BEYOND_NUMPY:
            value = _BEYOND_NUMPY[name](*numbers)
        else:
            value = getattr(np, name)(*(np.dtype(a.type.name).type(a.value) for a in args)).item()
    return ir.Const(convert(value, result), result)


def evaluate(expr: ir.Expr, values: Mapping[str, ir.Number]) -> ir.Const:
    """The value of an expression, given those of its variables and parameters."""
    if isinstance(expr, ir.Op):
        return fold(expr.name, [evaluate(arg, values) for arg in expr.args], expr.type)
    return expr if isinstance(expr, ir.Const) else ir.Const(values[expr.name], expr.type)


def _integer_power(base: int, exponent: int) -> int:
    if exponent < 0 and abs(base) != 1:
        return 0
    return pow(base, abs(exponent), 1 << 64)


def _gamma(x: float) -> float:
    try:
        return math.gamma(x)
    except (OverflowError, ValueError):
        return math.nan if x <= -1 else math.copysign(math.inf, x)


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (OverflowError, ValueError):
        return math.inf


def _fma(a: float, b: float, c: float) -> float:
    if not math.isfinite(a * b + c):
        return a * b + c
    return float(Fraction(a) * Fraction(b) + Fraction(c))


def _round_bfloat16(x: float) -> float:
    if not math.isfinite(x):
        return x
    last_bit = max(math.frexp(x)[1], -125) - 8
    return float(np.ldexp(np.rint(np.ldexp(x, -last_bit)), last_bit))


_BEYOND_NUMPY: dict[str, Callable[..., Any]] = {
    "cast": lambda x: x,
    "select": lambda test, a, b: a if test else b,
    "complex": complex,
    "erf": math.erf,
    "erfc": math.erfc,
    "gamma": _gamma,
    "lgamma": _lgamma,
    "fma": _fma,
    "ieee_remainder": lambda x, y: math.remainder(x, y) if y and math.isfinite(x) else math.nan,
    "round_float16": lambda x: float(np.float16(x)),
    "round_bfloat16": _round_bfloat16,
}
