"""Gradients against finite differences, and what `at.vjp` does with its arguments."""

import dataclasses
import importlib
import math
from pathlib import Path

import numpy as np
import pytest
from gradient_checker import KINDS, GradientCheck, assert_gradients, interpreted, is_real
from interpreter import assert_same
from oracle import noise

import autotune as at
from autotune import ir
from autotune.kernels.derived import derivative
from autotune.transform.adjoint import logs, rules


@pytest.fixture(autouse=True)
def untuned():
    with at.configure(tune=False):
        yield


def arrays(*shapes):
    return [noise(shape, "float64", seed) for seed, shape in enumerate(shapes)]


def check(kernel, *arguments, **how):
    """Every direction must have been smooth enough to judge."""
    count = assert_gradients(kernel, *arguments, **how)
    assert count == sum(map(is_real, arguments)) or (how.get("in_place") and count)


@at.kernel
def wave(old, u, c, source, at_points, dt, steps):
    traces, clock = np.zeros((steps, len(at_points))), 0.0
    for t in range(steps):
        lap = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        old[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - old[1:-1, 1:-1] + dt**2 * c[1:-1, 1:-1] * lap
        old[2, 2] += source[t] * math.sin(clock)
        old, u, clock = u, old, clock + dt
        traces[t] = u[3, at_points] ** 2
    return traces, clock


@at.kernel
def ragged(start, columns, values, x, y, extremes):
    for row in at.grid(y):
        total, state = 0.0, x[row]
        for k in range(start[row], start[row + 1]):
            if values[k] < -1.5:
                break
            if values[k] > 1.5:
                continue
            total += values[k] * x[columns[k]]
            state = math.sin(state) + total
        while abs(state) > 0.3:
            state *= 0.6 + 0.1 * math.cos(state)
        y[row] *= state
        extremes[0] = max(extremes[0], state)
        extremes[1] += total


@at.kernel
def thomas(a, b, d):
    c = np.empty_like(a)
    for i in at.grid(len(a)):
        c[i, 0] = 0.3
        for k in range(1, a.shape[1]):
            pivot = 5 + b[i, k] - a[i, k] * c[i, k - 1]
            c[i, k] = 1 / pivot
            d[i, k] = (d[i, k] - a[i, k] * d[i, k - 1]) / pivot
        for k in range(a.shape[1] - 2, -1, -1):
            d[i, k] -= c[i, k] * d[i, k + 1]


@at.kernel
def statements(x, w, where):
    y = np.roll(x, 2, 0) * w[::-1] + x.mean(axis=0)
    for i, j in at.grid(4, 3):
        y[where[i], j] = x[i, j] ** 2  # the last of two stores to a row counts
    y[y > 1] = 0
    x[1:] += np.tanh(x[:-1])
    return (y.reshape(-1)[::3].prod(), y.max(axis=1)), np.linalg.norm(y.T @ x[:, 0]) * x.std()


def ragged_arguments():
    start, columns = np.array([0, 3, 3, 12, 20]), np.arange(20) * 7 % 4
    return start, columns, *arrays(20, 4, 4), np.array([-9.0, 0.0])


CASES = {
    "wave": (wave, *arrays((6, 7), (6, 7), (6, 7), 9), np.array([1, 4, 4]), 0.3, 9),
    "ragged": (ragged, *ragged_arguments()),
    "thomas": (thomas, *arrays((3, 20), (3, 20), (3, 20))),
    "statements": (statements, *arrays((20, 3), 3), np.array([5, 1, 5, 2])),
}


@pytest.mark.parametrize("name", ["wave", "ragged", "thomas"])
def test_on_each_back_end(device, name):
    check(*CASES[name])


def test_random_kernels_on_each_back_end(device, tmp_path):
    for seed in (0, 3):
        (found := GradientCheck(seed)).run(device, tmp_path)
        assert found.cases


@pytest.mark.parametrize("seed", range(8, 8 + len(KINDS)))
def test_random_kernels_in_the_interpreter(seed, tmp_path):
    (found := GradientCheck(seed)).run("interpreter", tmp_path)
    assert found.cases


@pytest.mark.parametrize("library", ["cuda"])
def test_cupys_arrays_get_cupys_gradients(cupy, library):
    kernel, *arguments = CASES["wave"]
    outputs, pullback = at.vjp(kernel, *arguments)
    wanted = pullback(*outputs)
    outputs, pullback = at.vjp(kernel, *(cupy.asarray(x) if np.ndim(x) else x for x in arguments))
    for got, expected in zip(pullback(*outputs), wanted, strict=True):
        if expected is not None:
            np.testing.assert_allclose(got.get(), expected, rtol=1e-9, atol=1e-9)


def test_array_statements():
    check(*CASES["statements"], run=interpreted)


def test_a_long_inner_loop_is_reversed_in_windows(monkeypatch):
    monkeypatch.setattr(logs, "WINDOW", 2)
    check(*CASES["ragged"], run=interpreted)


def test_a_ragged_recurrence_through_memory(device, monkeypatch):
    monkeypatch.setattr(logs, "WINDOW", 4)

    @at.kernel
    def scan(start, x, y):
        for row in at.grid(len(start) - 1):
            for k in range(start[row] + 1, start[row + 1]):
                y[k] = math.sin(y[k - 1] * y[k]) + x[k]

    check(scan, np.array([0, 3, 3, 14]), *arrays(14, 14))


def test_small_and_local_arrays():
    @at.kernel
    def solve(a, b, out, n):
        for p in at.grid(len(a)):
            v = np.linalg.solve(a[p] + 5 * np.eye(3), np.cross(b[p], a[p, 0]))
            powers = at.local(20, "float64")
            powers[0] = np.linalg.norm(v)
            for k in range(1, n):
                powers[k] = math.cos(powers[k - 1]) * powers[k // 2]
            out[p] = powers[n - 1] * v

    check(solve, *arrays((2, 3, 3), (2, 3), (2, 3)), 7, run=interpreted)


def test_values_that_the_host_reads():
    @at.kernel
    def iterate(x, y, tolerance):
        passes = 0
        while np.abs(x - y).max() > tolerance:
            scale = float(y[0]) if passes % 2 else 0.5
            y[...] = 0.6 * x + 0.4 * y * (1 + 0.1 * np.sin(scale * (x - y)))
            if y[1] > x[1]:
                x, y = y, x
            passes += 1
        return x * y[2]

    check(iterate, *arrays(4, 4), 1e-2, run=interpreted)


def test_a_while_loop_of_more_passes_than_checkpoints(monkeypatch):
    monkeypatch.setattr("autotune.transform.adjoint.tapes._OPEN_WINDOW", 2)
    monkeypatch.setattr("autotune.transform.adjoint.tapes._OPEN_CHECKPOINTS", 2)

    @at.kernel
    def decay(x):
        while x.max() > 0.1:
            x[0] *= 0.9
            x = 0.8 * np.sin(x)
        return x

    check(decay, np.array([1.0, 2.0, 0.5]), run=interpreted)


def test_a_coefficient_that_is_overwritten_after_its_loop():
    @at.kernel
    def grow(x, c, steps):
        for _ in range(steps):
            for _ in range(steps):
                x[...] = np.sin(c * x)
        y = c * x
        c[...] = 0
        return y

    x, c = arrays(8, 8)
    check(grow, x[::2], c[::2], 3, run=interpreted)


def test_a_branch_that_writes_an_argument_and_then_reads_it():
    @at.kernel
    def square(x, y):
        if y[0] < 9:
            x += y
            y[...] = x * x

    check(square, *arrays(3, 3), run=interpreted)


def test_the_edges_of_a_large_gather(device):
    """A CPU has nests of their own for them."""

    @at.kernel
    def blur(src, weight, dst):
        dst[2:-1, 1:-1] = weight[2:-1, 1:-1] * (src[:-3, 2:] - src[3:, :-2])

    check(blur, *arrays(*[(190, 180)] * 3))


def test_a_conditional_store_leaves_its_neighbours_element_alone():
    @at.kernel
    def spill(x, y):
        for i in at.grid(2):
            if i == 0:
                y[i], y[i + 1] = x[0] ** 2, x[1] ** 2

    check(spill, *arrays(2, 3), run=interpreted)


def test_arguments_that_overlap():
    @at.kernel
    def mix(a, b):
        a[...] = a * b
        b[1:] += np.sin(a[:-1])

    (x,) = arrays(9)
    for pair in ((x, x), (x[1:], x[:-1]), (x[:5], x[::-2])):
        check(mix, *pair, run=interpreted)
        check(mix, *pair, run=interpreted, in_place=True)


UNARY = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos"
UNARY += " arctan arcsinh arctanh absolute negative floor sign"
BINARY = "divide power remainder fmod hypot arctan2 copysign minimum maximum fmin fmax nextafter"


def above_one(x):
    return np.arccosh(x + 1)


def times_eight(x):
    return math.ldexp(x, 3)


def test_each_rule():
    unary = tuple(getattr(np, name) for name in UNARY.split())
    unary += math.erf, math.erfc, above_one, times_eight
    binary = (*(getattr(np, name) for name in BINARY.split()), math.remainder)

    @at.kernel
    def each(x, y, z, out):
        for i in at.grid(1):
            for k, function in enumerate(unary):
                out[k, i] = function(x[k])
            for k, function in enumerate(binary):
                out[len(unary) + k, i] = function(y[k], z[k])

    x, y, z = (0.5 + each / 5 for each in arrays(len(unary), len(binary), len(binary)))
    check(each, x, 3 * y, z, np.zeros((len(unary) + len(binary), 1)), run=interpreted)
    smooth = {name for name, kinds in ir.OPERATIONS.items() if "f" in kinds}
    x = ir.Var("x", ir.FLOAT64)
    tests = {x for x in smooth if x.startswith(("is", "less", "greater")) or "equal" in x}
    without = smooth - tests - rules._STEPS - rules._FACTORS.keys()
    assert {
        name
        for name in without
        if not rules.pulled(ir.Op(name, (x,) * 3, x.type), 1, x, x, is_wary=False)
    } == {"gamma", "lgamma", "complex", "signbit"}


def test_a_value_that_is_not_chosen_gives_no_nan(device):
    @at.kernel
    def guarded(x, w, y):
        logs = w * np.log(x)
        for i in at.grid(x):
            root = w[i] * math.sqrt(x[i])
            if x[i] > 0:
                y[i] = root
        return np.where(x > 0, logs + w / x, 2 * x)

    x, w, ones = np.array([4.0, 0.0, -1.0, np.nan]), np.array([3.0, 1, np.inf, 1]), np.ones(4)
    for_x, for_w, for_y = at.vjp(guarded, x, w, ones)[1](ones, ones)
    np.testing.assert_allclose(for_x, [3 / 4 + 3 / 4 - 3 / 16, 2, 2, 2])
    np.testing.assert_allclose(for_w, [2 + np.log(4) + 1 / 4, 0, 0, 0])
    assert_same(for_y, np.array([0.0, 1, 1, 1]))


def test_ties_share_and_zeros_multiply():
    @at.kernel
    def reduce(x):
        return x.max(), x.prod(axis=1)

    x, adjoint = np.zeros((3, 20)) + 1, derivative(reduce, [0]).adjoint
    x[0, :2], x[1, 0], x[2, :2] = 2, 0, 0
    assert_same(interpreted(adjoint, x, (1.0, None))[0], (x == 2) / 2)
    others = [[np.delete(row, k).prod() for k in range(20)] for row in x]
    assert_same(interpreted(adjoint, x, (None, np.ones(3)))[0], np.array(others))


def test_stencil_notation_and_half_precision():
    @at.stencil
    def blur(src, dst, weight):
        dst[0, 0] = weight * src[1, 0] * src[0, -1]

    src, dst, g = arrays((5, 6), (5, 6), (5, 6))
    check(blur, src, dst, 0.5, run=interpreted)
    wanted = interpreted(derivative(blur, range(3)).adjoint, src, dst, 0.5, (g,))
    got = at.vjp(blur, src.astype("f2"), dst.astype("f2"), np.float32(0.5))[1](g.astype("f2"))
    assert [each.dtype for each in got] == ["float16", "float16", "float32"]
    for pair in zip(got, wanted, strict=True):
        np.testing.assert_allclose(*pair, atol=0.01)


def test_pystencils_assignments():
    ps = pytest.importorskip("pystencils")
    src, dst = ps.fields("src, dst: [2D]")
    kernel = at.from_pystencils([ps.Assignment(dst[0, 0], src[1, 0] ** 2 * src[0, -1])])
    check(kernel, *arrays((5, 6), (5, 6)), run=interpreted)


@dataclasses.dataclass
class State:
    u: np.ndarray
    count: np.ndarray
    more: dict


@at.kernel
def advance(state, particles, *, rate=2.0):
    state.u[...] = rate * state.u**2 * state.more["k"] * particles["mass"]
    state.count[...] += 1
    return (state.u.sum(), None), rate * 3


def test_gradients_have_the_structure_of_their_arguments():
    state = State(np.array([1.0, 2.0]), np.zeros(2, int), {"k": 3.0, "none": None})
    particles = np.array([(1.0, 5), (0.5, 6)], [("mass", "f8"), ("id", "i8")])
    outputs, pullback = at.vjp(advance, state, particles)
    assert_same(outputs, (np.array([6.0, 12]), np.ones(2, int), (18.0, None), 6.0))
    state.u[:], state.more["k"], particles["mass"], outputs[0][:] = 9, 9.0, 9, 9
    for _ in range(2):
        for_state, for_particles, for_rate = pullback(None, None, (1, None), 10.0)
        assert_same(for_state.u, np.array([12.0, 12]))
        assert (for_state.count, for_state.more) == (None, {"k": 6, "none": None})
        assert_same(list(for_particles.values()), [np.array([6.0, 24]), None])
        assert for_rate == 9 + 30


def test_a_pullback_refuses_what_it_cannot_serve():
    weights = [2.0]

    @at.kernel
    def scale(x):
        return weights[0] * x

    pullback = at.vjp(scale, x := np.ones(3))[1]
    with pytest.raises(TypeError, match="a cotangent for each of 1 outputs, got 2"):
        pullback(x, x)
    with pytest.raises(ValueError, match=r"expected the shape \(3,\), got \(2,\)"):
        pullback(x[1:])
    with pytest.raises(TypeError, match="expected real numbers"):
        pullback(x * 1j)
    weights[0] = 3.0
    with pytest.raises(RuntimeError, match="captures has changed"):
        pullback(x)
    assert_same(at.vjp(scale, x)[1](x), (3 * x,))
    with pytest.raises(at.KernelError, match="no second derivatives"):
        at.vjp(derivative(scale, [0]).adjoint, x, (x,))


def gamma(x, y):
    for i in at.grid(x):
        value = math.gamma(x[i])  # here
        y[i] = value


def through_complex(x, y):
    y[...] = np.abs(np.exp(1j * x) + 1)  # here


def exchange(x, y):
    for i in at.grid(x):
        x[i] = at.atomic_exchange(y, 0, x[i])  # here


def compact(x, y):
    count = np.zeros(1, "int32")
    for i in at.grid(x):
        y[at.atomic_add(count, 0, 1)] = x[i]  # here


@pytest.mark.parametrize("function", [gamma, through_complex, exchange, compact])
def test_what_has_no_derivative_is_refused_with_its_line(function):
    with pytest.raises(at.KernelError, match=r"no derivative of .*\n.*line \d+\n.*# here"):
        at.vjp(at.kernel(function), *arrays(3, 3))


def test_what_no_wanted_gradient_passes_through_is_not_refused():
    x, y = arrays(3, 3)
    assert_same(interpreted(derivative(at.kernel(gamma), [1]).adjoint, x, y, (y,)), (0 * y,))


def test_the_example_recovers_a_velocity_model(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    inversion = importlib.import_module("inversion")
    truth, guess, survey = inversion.experiment(48, 4)
    found, losses = inversion.invert(guess, survey, inversion.record(truth, survey), 12)
    assert losses[-1] < 0.1 * losses[0]
    assert np.linalg.norm(found - truth) < 0.6 * np.linalg.norm(guess - truth)
