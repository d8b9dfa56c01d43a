"""Every operation on every dtype, at the edges of its values, against NumPy."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest
from oracle import COMPLEXES, DTYPES, INTEGERS, TILED, agree, load, noise, ptx

import autotune as at
from autotune.frontend.library import FUNCTIONS

UFUNCS = sorted((each for each in FUNCTIONS if isinstance(each, np.ufunc)), key=str)
# These round at most once, so every device must give NumPy's bits.
EXACT = """add subtract multiply divide negative positive absolute fabs sqrt square reciprocal
    floor ceil trunc rint floor_divide remainder fmod copysign nextafter heaviside ldexp sign"""
MATH = {"erf": 1, "erfc": 1, "gamma": 1, "lgamma": 1, "remainder": 2}
EVERY_DTYPE = [*DTYPES, "bfloat16"]


def is_half(dtype):
    return np.dtype(dtype).name in ("float16", "bfloat16")


def computed(x):
    return x.astype("float32") if is_half(x.dtype) else x


def edges(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        small = [0, 1, 2, 3, 6, 7, info.bits - 1, info.bits, 100, -1, -2, -7]
        ends = [info.min, info.min + 1, info.max - 1, info.max]
        return np.array([each for each in small + ends if each >= info.min], dtype)
    if dtype in COMPLEXES:
        parts = [0.0, 1.0, -1.0, 0.3, -2.5]
        return np.array([complex(*z) for z in itertools.product(parts, parts)] + [np.nan], dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, 0.1, 0.5, 1, 1.5, 2.5, 3, 40, info.smallest_subnormal, info.tiny, info.max, np.inf]
    return np.array([sign * float(x) for x in sizes for sign in (1.0, -1.0)] + [np.nan], dtype)


def by_numpy(ufunc, a, b):
    """None where NumPy has no such operation, or none with a meaning in the language."""
    a, b = computed(a), computed(b)
    if a.dtype.kind == "c" and ufunc.__name__ not in COMPLEX_UFUNCS.split():
        return None
    if ufunc is np.power and a.dtype.kind == "i":  # NumPy refuses a negative exponent
        return np.where((b < 0) & (np.abs(a) != 1), 0, a ** np.where(b < 0, b & 1, b))
    if ufunc is np.reciprocal and a.dtype.kind in "biu":
        return None
    try:
        result = ufunc(*(a, b)[: ufunc.nin])
    except TypeError:
        return None
    if is_half(result.dtype):
        return by_numpy(ufunc, a.astype("float32"), b if ufunc is np.ldexp else b.astype("float32"))
    return result


COMPLEX_UFUNCS = """add subtract multiply divide negative positive absolute conjugate square power
    reciprocal float_power equal not_equal sqrt exp log sin cos tan sinh cosh tanh isnan isinf
    isfinite logical_and logical_or logical_xor logical_not"""


def by_math(name, a, b):
    def apply(*numbers):
        try:
            return getattr(math, name)(*numbers)
        except (ValueError, OverflowError):
            return math.nan

    return np.vectorize(apply)(*(a, b)[: MATH[name]]).astype(computed(a).dtype)


def operations(folder, dtype):
    """A kernel with all of them, its arguments, and (name, result, expected) for each."""
    a, b = (each.ravel() for each in np.meshgrid(edges(dtype), edges(dtype)))
    with np.errstate(all="ignore"):
        wanted = {(f"np.{each.__name__}", each.nin): by_numpy(each, a, b) for each in UFUNCS}
        if computed(a).dtype.kind == "f":
            wide = a.astype(float), b.astype(float)
            for name, count in MATH.items():
                wanted[f"math.{name}", count] = by_math(name, *wide).astype(computed(a).dtype)
    wanted = {call: result for call, result in wanted.items() if result is not None}
    outputs = {
        each.dtype.name: np.ones((len(wanted), a.size), each.dtype) for each in wanted.values()
    }
    lines, results = [], []
    for row, ((name, count), expected) in enumerate(wanted.items()):
        output = expected.dtype.name
        lines.append(f"        to_{output}[{row}, i] = {name}({', '.join('xy'[:count])})\n")
        results.append((name, outputs[output][row], expected))
    head = f"def kernel(a, b, {', '.join(f'to_{name}' for name in outputs)}):\n"
    source = f"{head}    for i in at.grid(a):\n        x, y = a[i], b[i]\n{''.join(lines)}"
    return load(folder, source), (a, b, *outputs.values()), results


def find_wrong(name, got, expected, operands):
    if got.dtype.kind in "biu":
        return got != expected
    info, function = np.finfo(got.dtype), name.removeprefix("np.")
    if got.dtype.kind == "f" and operands.kind != "c" and function in EXACT.split():
        is_same = (got == expected) & (np.signbit(got) == np.signbit(expected))
        return ~(is_same | np.isnan(got) & np.isnan(expected))
    floor = 16 * info.eps if got.dtype.kind == "c" or name == "math.lgamma" else info.tiny
    if function == "hypot":  # a rounding error can carry the largest number to infinity
        got, expected = np.minimum(got, info.max), np.minimum(expected, info.max)
    is_close = np.isclose(got, expected, rtol=32 * info.eps, atol=floor, equal_nan=True)
    if got.dtype.kind == "c" or name.startswith("math."):  # infinity and NaN are not told apart
        is_close |= ~np.isfinite(got) & ~np.isfinite(expected)
    return ~is_close


@pytest.mark.parametrize("dtype", EVERY_DTYPE)
def test_every_operation(device, tmp_path, dtype):
    kernel, arguments, results = operations(tmp_path, dtype)
    kernel(*arguments)
    a, b, complaints = *arguments[:2], []
    for name, got, expected in results:
        with np.errstate(all="ignore"):
            wrong = np.flatnonzero(find_wrong(name, got, expected, a.dtype))
        complaints += (f"{name}({a[i]}, {b[i]}) = {got[i]}, not {expected[i]}" for i in wrong[:3])
    assert not complaints, "\n".join(complaints)


@pytest.mark.parametrize("dtype", EVERY_DTYPE)
def test_nvrtc_compiles_every_operation(nvrtc, tmp_path, dtype):
    kernel, arguments, _ = operations(tmp_path, dtype)
    assert ".entry" in ptx(kernel, *arguments)


def test_every_cast(device, tmp_path):
    names = range(len(EVERY_DTYPE))
    pairs = [
        (source, target)
        for source, target in itertools.product(names, names)
        if EVERY_DTYPE[source] not in COMPLEXES or EVERY_DTYPE[target] in ("bool", *COMPLEXES)
    ]
    kernel = load(
        tmp_path,
        f"def kernel({', '.join(f'x{n}, y{n}' for n in names)}):\n    for i in at.grid(x0):\n"
        + "".join(f"        y{t}[{s}, i] = y{t}.dtype.type(x{s}[i])\n" for s, t in pairs),
    )
    sources = [np.resize(edges(dtype), 32) for dtype in EVERY_DTYPE]
    targets = [np.zeros((len(names), 32), dtype) for dtype in EVERY_DTYPE]
    kernel(*itertools.chain(*zip(sources, targets, strict=True)))
    for source, target in pairs:
        x, got = computed(sources[source]), targets[target][source]
        with np.errstate(all="ignore"):
            if x.dtype.kind == "f" and got.dtype.kind in "iu":
                whole = [int(v) if -(2**63) <= v < 2**64 else 0 for v in x.tolist()]
                x = np.array([v % 2**64 for v in whole], "uint64")
            expected = (x != 0) if got.dtype == bool else x.astype(got.dtype)
        context = f"{EVERY_DTYPE[source]} to {got.dtype}"
        np.testing.assert_array_equal(computed(got), computed(expected), err_msg=context)


def test_scalars_of_every_type(device, tmp_path):
    scalars = [edges(dtype)[-2] for dtype in DTYPES] + [True, -(2**40), 0.1, 1 - 2j]
    names = [f"s{n}" for n in range(len(scalars))]
    stores = "".join(f"        y[i, {n}] = {name}\n" for n, name in enumerate(names))
    kernel = load(
        tmp_path, f"def kernel(y, {', '.join(names)}):\n    for i in at.grid(2):\n{stores}"
    )
    agree(kernel, np.zeros((2, len(scalars)), complex), *scalars)


def test_a_store_to_a_half_rounds_once(device):
    @at.kernel
    def narrow(x, y):
        for i in at.grid(x):
            y[i] = x[i]

    ties = np.array([1 + 2.0**-11, 1 + 3 * 2.0**-11, 65520, 2.0**-25])
    x = np.concatenate([ties, ties * (1 + 2.0**-40), ties * (1 - 2.0**-40)])
    agree(narrow, x, np.zeros(x.size, "float16"), configs=[TILED])


def test_index_arithmetic_is_pythons(device):
    @at.kernel
    def indices(y, n):
        for i in at.grid(range(-100_000, 100_001, 12_500)):
            row = (i + 100_000) // 12_500
            y[row, 0], y[row, 1], y[row, 2] = i * i, i * i * i // 7, (i << 20) >> 3
            y[row, 3], y[row, 4], y[row, 5] = i // 7, i % 7, i % -7
            y[row, 6], y[row, 7], y[row, 8] = (row - 1) % len(y), row // len(y), i // -n
            y[row, 9], y[row, 10], y[row, 11] = abs(i) & 255, min(i, row) * n, i**2 > 2**31
            y[row, 12], y[row, 13] = row // (i + len(y) - i), (row if i < 0 else i * 2**30) + 1
            y[row, 14], y[row, 15] = np.int32(row) * np.int32(2**30), ~i ^ (row | 8)

    agree(indices, np.zeros((17, 16), "int64"), 2**33 + 1, configs=[None, TILED])


def test_fastmath_is_close_and_opt_in(device):
    @at.kernel
    def scale(x, y, s):
        for i in at.grid(x):
            y[i] = x[i] / 6 / s

    x = noise(500)
    agree(scale, x, np.zeros_like(x), 7.0)
    agree(scale.with_options(fastmath=True), x, np.zeros_like(x), 7.0, tolerance=1e-6)
