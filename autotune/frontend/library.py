"""The functions of numbers that a kernel may call: builtins, `math`, `cmath` and NumPy's.

Each takes expressions that are cheap to repeat, and is found by the Python function it stands for.
"""

from __future__ import annotations

import cmath
import functools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autotune import ir
from autotune.frontend import arithmetic
from autotune.frontend.arithmetic import apply, cast, compare, number, operate, promote, select
from autotune.frontend.values import WEAK_BOOL, Refusal, constant

Expr = ir.Expr
_ZERO, _ONE, _FALSE = constant(0), constant(1), constant(False)
_RELATIVE, _NUMPY_RELATIVE, _NUMPY_ABSOLUTE = constant(1e-9), constant(1e-5), constant(1e-8)


def convert_to(to: ir.Type, x: Expr = _ZERO) -> Expr:
    """A cast that the user wrote, such as `np.float32(x)` or `int(x)`."""
    if x.type.kind == "c" and to.kind not in "bc":
        raise Refusal(f"a complex number cannot become {to.name}; take its .real, .imag or abs()")
    if not to.is_half:
        return cast(x, to)
    wide = cast(x, ir.FLOAT32 if x.type == ir.FLOAT32 else ir.FLOAT)
    return arithmetic.operation(f"round_{to.name}", [wide], ir.FLOAT32)


def real(x: Expr) -> Expr:
    return apply("real", x) if x.type.kind == "c" else x


def imag(x: Expr) -> Expr:
    return apply("imag", x) if x.type.kind == "c" else number(0, x.type)


def conjugate(x: Expr) -> Expr:
    return apply("conjugate", x) if x.type.kind == "c" else x


def _strong(x: Expr) -> Expr:
    return cast(x, ir.Type(x.type.name))


def _floats(*args: Expr) -> list[Expr]:
    """The arguments of a `math` function, in their common float type."""
    common = promote(ir.FLOAT, *(x.type for x in args if x.type.kind in "fc"))
    if common.kind == "c":
        raise Refusal("this function takes real numbers, got a complex one; use cmath or NumPy")
    return [cast(x, common) for x in args]


def _math(name: str, *args: Expr) -> Expr:
    return apply(name, *_floats(*args))


def _math_test(name: str, x: Expr) -> Expr:
    return cast(_math(name, x), WEAK_BOOL)


def _cmath(name: str, x: Expr) -> Expr:
    return apply(name, cast(x, promote(ir.COMPLEX, x.type if x.type.kind in "fc" else ir.FLOAT)))


def _whole(name: str, x: Expr) -> Expr:
    return cast(x if x.type.kind in "biu" else _math(name, x), ir.INT)


def _round(number: Expr, ndigits: Expr | None = None) -> Expr:
    if ndigits is None:
        return _whole("rint", number)
    if number.type.kind != "f":
        raise Refusal(f"rounding to digits needs a float, got {number.type.name}")
    scale = cast(operate("power", constant(10.0), ndigits), number.type)
    return apply("divide", apply("rint", apply("multiply", number, scale)), scale)


def _log(x: Expr, base: Expr | None = None) -> Expr:
    logarithm = _math("log", x)
    return logarithm if base is None else operate("divide", logarithm, _math("log", base))


def _ldexp(x: Expr, exponent: Expr) -> Expr:
    # Any exponent beyond this overflows or underflows already, and must not wrap as an int32.
    bound = constant(1 << 16)
    exponent = cast(exponent, ir.INT) if exponent.type.kind == "b" else exponent
    exponent = extreme("minimum", arithmetic.index(exponent, "the exponent"), bound)
    exponent = extreme("maximum", exponent, operate("negative", bound))
    return apply("ldexp", *_floats(x), cast(exponent, ir.INT32))


def _scaled(factor: float, x: Expr) -> Expr:
    return _math("multiply", x, constant(factor))


def _hypot(x: Expr, *others: Expr) -> Expr:
    return functools.reduce(partial(_math, "hypot"), others, x) if others else _math("absolute", x)


def _integers(name: str, x: Expr, *others: Expr) -> Expr:
    args = [arithmetic.index(arg, f"an argument of {name}") for arg in (x, *others)]
    return functools.reduce(partial(apply, name), args) if others else apply("absolute", *args)


def _complex(real: Expr = _ZERO, imag: Expr = _ZERO) -> Expr:
    if real.type.kind == "c" and imag is _ZERO:
        return real
    parts = _floats(real, imag)
    return arithmetic.operation("complex", parts, promote(ir.COMPLEX, parts[0].type))


def _rect(r: Expr, phi: Expr) -> Expr:
    return _complex(*(_math("multiply", r, _math(name, phi)) for name in ("cos", "sin")))


def _phase(z: Expr) -> Expr:
    return _math("arctan2", imag(z), real(z))


def extreme(name: str, a: Expr, b: Expr) -> Expr:
    """Python's `min` or `max`: the first, unless the second beats it. So a NaN's place matters."""
    common = arithmetic.choice_type((a, b))
    if common == a.type == b.type and common.kind in "iu":
        return apply(name, cast(a, common), cast(b, common))
    return select(compare("less" if name == "minimum" else "greater", b, a), b, a)


def _close(a: Expr, b: Expr, tolerance: Expr) -> Expr:
    distance = operate("absolute", operate("subtract", a, b))
    near = select(_ufunc("isfinite", distance), compare("less_equal", distance, tolerance), _FALSE)
    return operate("bitwise_or", compare("equal", a, b), near)


def _isclose(a: Expr, b: Expr, *, rel_tol: Expr = _RELATIVE, abs_tol: Expr = _ZERO) -> Expr:
    a, b = _floats(a, b)
    scale = apply("maximum", apply("absolute", a), apply("absolute", b))
    tolerance = extreme("maximum", operate("multiply", rel_tol, scale), abs_tol)
    return cast(_close(a, b, tolerance), WEAK_BOOL)


def _numpy_isclose(
    a: Expr, b: Expr, rtol: Expr = _NUMPY_RELATIVE, atol: Expr = _NUMPY_ABSOLUTE
) -> Expr:
    b = cast(b, promote(b.type, ir.FLOAT))
    scaled = operate("multiply", rtol, apply("absolute", b))
    return _strong(_close(a, b, operate("add", atol, scaled)))


def _ufunc(name: str, *args: Expr) -> Expr:
    if name in arithmetic.COMPARISONS:
        return _strong(compare(name, *args))
    common = arithmetic.operand_type(name, *(x.type for x in args))
    args = tuple(cast(x, common) for x in args)
    if common.kind in "biu":
        if name in ("floor", "ceil", "trunc"):
            return args[0]
        if name in ("isnan", "isinf", "isfinite"):
            return ir.Const(name == "isfinite", ir.BOOL)
        name = {"fmin": "minimum", "fmax": "maximum"}.get(name, name)
    return _COMPOSED[name](*args) if name in _COMPOSED else apply(name, *args)


def _heaviside(x: Expr, at_zero: Expr) -> Expr:
    step = apply("maximum", apply("sign", x), number(0, x.type))
    return select(compare("equal", x, _ZERO), at_zero, step)


def _logical(name: str, *args: Expr) -> Expr:
    return apply(name, *(cast(x, ir.BOOL) for x in args))


def _where(condition: Expr, x: Expr, y: Expr) -> Expr:
    common = ir.Type(promote(x.type, y.type).name)
    return select(condition, cast(x, common), cast(y, common))


def _clip(a: Expr, a_min: Expr, a_max: Expr) -> Expr:
    common = promote(ir.Type(a.type.name), a_min.type, a_max.type)
    if common.kind in "iu":  # a Python integer beyond the type's range is no bound at all
        return cast(extreme("minimum", extreme("maximum", a, a_min), a_max), common)
    return _ufunc("minimum", _ufunc("maximum", cast(a, common), a_min), a_max)


def _numpy_round(a: Expr, decimals: Expr | None = None) -> Expr:
    if decimals is not None:
        return _round(_strong(a), decimals)
    return _strong(a) if a.type.kind in "iu" else _ufunc("rint", a)


# The ufuncs that are not operations of the IR, on operands that are cast already.
_COMPOSED: dict[str, Callable[..., Expr]] = {
    "positive": lambda x: x,
    "conjugate": conjugate,
    "fabs": partial(apply, "absolute"),
    "square": lambda x: apply("multiply", x, x),
    "reciprocal": lambda x: cast(operate("divide", _ONE, x), x.type),
    "float_power": partial(apply, "power"),
    "heaviside": _heaviside,
    **dict.fromkeys(("degrees", "rad2deg"), partial(_scaled, 180 / math.pi)),
    **dict.fromkeys(("radians", "deg2rad"), partial(_scaled, math.pi / 180)),
}
_MATH_NAMES = {
    **{name: name for name in ("sqrt", "cbrt", "exp", "exp2", "expm1", "log2", "log10", "log1p")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "erf", "erfc")},
    **{name: name for name in ("gamma", "lgamma", "copysign", "nextafter", "fmod", "fma")},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "fabs": "absolute",
    "remainder": "ieee_remainder",
}
_TESTS = ("isnan", "isinf", "isfinite")


def _counted(count: int, function: Callable[..., Expr], name: str) -> Callable[..., Expr]:
    """`function(name, ...)`, with a signature that shows how many arguments it takes."""
    forms: list[Callable[..., Expr]] = [
        lambda x, /: function(name, x),
        lambda x, y, /: function(name, x, y),
        lambda x, y, z, /: function(name, x, y, z),
    ]
    return forms[count - 1]


def _operand_count(name: str) -> int:
    return {"ieee_remainder": 2, "fma": 3}.get(name) or getattr(getattr(np, name, None), "nin", 1)


FUNCTIONS: dict[Any, Callable[..., Expr]] = {
    **{
        ufunc: _counted(ufunc.nin, _ufunc, name)
        for name in (*ir.OPERATIONS, *_COMPOSED)
        if isinstance(ufunc := vars(np).get(name), np.ufunc)
    },
    **{
        getattr(math, name): _counted(_operand_count(operation), _math, operation)
        for name, operation in _MATH_NAMES.items()
        if hasattr(math, name)
    },
    **{getattr(math, name): partial(_math_test, name) for name in _TESTS},
    **{getattr(math, name): partial(_whole, name) for name in ("floor", "ceil", "trunc")},
    **{getattr(math, name): partial(_integers, name) for name in ("gcd", "lcm")},
    **{
        getattr(cmath, name): partial(_cmath, name)
        for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "sinh", "cosh", "tanh", *_TESTS)
    },
    **{
        getattr(np, f"logical_{name}"): _counted(2, _logical, f"bitwise_{name}")
        for name in ("and", "or", "xor")
    },
    abs: lambda x: operate("absolute", x),
    bool: partial(convert_to, WEAK_BOOL),
    int: partial(convert_to, ir.INT),
    float: partial(convert_to, ir.FLOAT),
    complex: _complex,
    pow: arithmetic.power,
    round: _round,
    math.log: _log,
    math.pow: lambda x, y: arithmetic.power(*_floats(x, y)),
    math.ldexp: _ldexp,
    math.hypot: _hypot,
    math.degrees: _COMPOSED["degrees"],
    math.radians: _COMPOSED["radians"],
    math.isclose: _isclose,
    cmath.phase: _phase,
    cmath.rect: _rect,
    np.logical_not: _counted(1, _logical, "invert"),
    np.ldexp: lambda x, y: _ldexp(cast(x, arithmetic.operand_type("ldexp", x.type, y.type)), y),
    np.power: lambda x, y: arithmetic.power(_strong(x) if y.type.weak else x, y),
    np.real: real,
    np.imag: imag,
    np.angle: lambda z: _strong(_phase(z)),
    np.where: _where,
    np.clip: _clip,
    np.round: _numpy_round,
    np.around: _numpy_round,
    np.isclose: _numpy_isclose,
}
