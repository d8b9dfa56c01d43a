"""A kernel's adjoint as its derivative in JAX."""

import numpy as np
import pytest
from jax_devices import xla  # noqa: F401
from numpy.testing import assert_allclose, assert_array_equal

import autotune as at

# ruff: noqa: F811


@pytest.fixture
def x64(xla):
    with xla.enable_x64(True):
        yield xla


def reals(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape)


@at.kernel
def wave(fields, speed, dt, steps):
    old, u = fields
    for _ in range(steps):
        old[1:-1] = 2 * u[1:-1] - old[1:-1] + (dt * speed[1:-1]) ** 2 * (u[2:] - u[:-2])
        old, u = u, old
    return (u * u).sum()


@at.kernel
def blur(u):
    u[1:-1] = 0.5 * (u[2:] + u[:-2])


@at.kernel
def weighted(x, index, weight):
    picked = weight * np.sin(x[index])
    return picked, (None, picked, index + 1), 3 * weight


def test_check_grads_passes(x64):
    from jax.test_util import check_grads

    def solve(old, u, speed, dt):
        return wave.pure((old, u), speed, dt, 5)

    def pick(x, weight):
        picked, (_, again, _), tripled = weighted(x, np.array([2, 0, 2]), weight)
        return picked, again, tripled

    arrays = [x64.numpy.asarray(reals(9, seed=seed)) for seed in range(3)]
    for function, arguments in ((solve, (*arrays, 0.3)), (pick, (arrays[0], 0.7))):
        for each in (function, x64.jit(function)):
            check_grads(each, tuple(map(x64.numpy.asarray, arguments)), order=1, modes=["rev"])


def test_gradients_equal_those_of_jax_under_scan_checkpoint_and_vmap(xla):
    @at.kernel
    def react(u, rate):
        u[1:] += rate * u[:-1] ** 2

    def loss(step, u, rate):
        step = xla.checkpoint(step)
        return xla.lax.scan(lambda u, _: (step(u, rate), u[-1]), u, length=4)[1].sum()

    def gradients(step):
        of_one = xla.grad(lambda *xs: loss(step, *xs), (0, 1))
        return xla.jit(xla.vmap(of_one, (0, None)))(reals(3, 6), 0.1)

    ours = gradients(lambda u, rate: react.pure(u, rate)[0])
    theirs = gradients(lambda u, rate: u.at[1:].add(rate * u[:-1] ** 2))
    xla.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-5, strict=True), ours, theirs)


def test_results_in_wider_types_than_jax_has(xla):
    @at.kernel
    def energy(x):
        return (x.astype(np.float64) ** 2).sum()

    x = xla.numpy.arange(4.0)
    assert_array_equal(xla.grad(energy)(x), 2 * x, strict=True)
    assert_array_equal(xla.vjp(energy, x)[1](0.5), [x])
    assert_array_equal(xla.jacrev(lambda x: blur.pure(x)[0])(x)[1], [0.5, 0, 0.5, 0])


def test_only_what_the_adjoint_reads_is_kept(xla):
    @at.kernel
    def product(x, y, shift):
        return x * y + shift

    def kept(function, *arguments):
        pullback = xla.vjp(function, *arguments)[1]
        return [each.tolist() for each in xla.tree.leaves(pullback)]

    x, y, shift = (xla.numpy.full(2, each) for each in (2.0, 3.0, 4.0))
    assert kept(blur.pure, xla.numpy.ones(5)) == []
    assert kept(lambda x: product(x, y, shift), x) == [[3, 3]]
    assert_array_equal(xla.grad(lambda x: product(x, y, shift).sum())(x), y)


def test_an_array_that_is_not_kept_still_has_its_layout(xla):
    @at.kernel
    def merged(a, b, flat):
        flat.ravel()[::2] *= 3
        a[:] = 1
        if b[-1] > 0:
            a[:] = b[::-1]
        else:
            a = a * 2
        return a.sum()

    x, flat = xla.numpy.ones(2), xla.numpy.ones((2, 2))
    pullback = xla.vjp(merged.pure, x, x, flat)[1]
    gradients = [each.tolist() for each in pullback((x, flat, 1.0))]
    assert gradients == [[0, 0], [2, 2], [[3, 1], [3, 1]]]


def test_a_traced_count_may_be_zero(xla):
    @at.kernel
    def square(x, count):
        for _ in range(2, count):
            x *= x

    gradient = xla.jit(xla.grad(lambda x, count: square.pure(x, count)[0].sum()))
    assert [gradient(np.array([2.0]), count)[0] for count in (0, 3, 4)] == [1, 4, 32]


def test_a_pullback_keeps_the_captured_values_of_its_call(xla):
    @at.kernel
    def scaled(x):
        return factor * x

    x, pullbacks = xla.numpy.ones(2), []
    for factor in (2.0, 3.0):  # noqa: B007
        pullbacks.append(xla.vjp(scaled, x)[1])
    factor = 4.0
    assert [each(x)[0][0] for each in pullbacks] == [2, 3]


def test_what_has_no_derivative_is_refused(xla):
    @at.kernel
    def cube(x):
        return (x * x * x).sum()

    @at.kernel
    def turned(x):
        return 1j * x

    x = xla.numpy.ones(3)
    with pytest.raises(at.KernelError, match="second derivative"):
        xla.grad(lambda x: xla.grad(cube)(x).sum())(x)
    with pytest.raises(TypeError, match="forward-mode"):
        xla.jvp(cube, (x,), (x,))
    with pytest.raises(at.KernelError, match="complex"):
        xla.grad(lambda x: turned(x).imag.sum())(x)
    with pytest.raises(at.KernelError, match="complex"):
        xla.grad(lambda x: abs(cube(x * 1j)))(x)
