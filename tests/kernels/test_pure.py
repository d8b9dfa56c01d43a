"""`kernel.pure` leaves its arguments alone, and returns what the kernel would have written."""

import pickle
from typing import NamedTuple

import cloudpickle
import numpy as np
import pytest
from interpreter import assert_same
from oracle import noise, ordered

import autotune as at
from autotune import _core, ir
from autotune.runtime.options import Options


@at.kernel(tune=False)
def relax(u, v, rate, steps):
    for _ in range(steps):
        v[1:-1] = u[1:-1] + rate * (u[2:] - u[:-2])
        u, v = v, u
    return u.max(), steps


@at.kernel(tune=False)
def smooth(src, dst):
    for i, j in at.grid(dst, halo=1):
        dst[i, j] = src[i - 1, j] + src[i, j + 1]


def test_it_returns_the_written_arrays_and_then_the_result(device):
    u, v = noise((2, 9, 4), "float64")
    u.flags.writeable, before = False, (u.copy(), v.copy())
    for steps in (3, 0):  # with none, nothing is written, but the tuple keeps its form
        expected = [u.copy(), v.copy()]
        expected += relax.py_func(*expected, 0.5, steps)
        assert_same(relax.pure(u, v, 0.5, steps), expected)
        assert_same(relax.pure.py_func(u, v, 0.5, steps), expected)
    assert_same((u, v), before)


def test_arguments_are_values_and_results_keep_their_order(device):
    u = ordered((6, 7), (0, 1))
    smooth.py_func(u, expected := u.copy())
    (got,) = smooth.pure(u, u)
    assert_same(got, expected)
    assert got.flags.f_contiguous


def test_written_members_come_in_the_order_of_the_leaves():
    class Fields(NamedTuple):
        a: np.ndarray
        b: np.ndarray

    @at.kernel(tune=False)
    def update(fields, more):
        more["c"][...] = fields.a
        fields.b[0] = 7

    a, b, c = noise((3, 2))
    assert_same(update.pure(Fields(a, b), {"c": c}), (np.float32([7, b[1]]), a))


def loaded_points(kernel, *arguments):
    """How many elements of its last argument the call loads."""
    program = kernel._open(arguments, Options(device="sm_90", fuse=False)).call.program
    loading = (x for x in program.nests if program.arguments[-1] in ir.arrays_in(ir.Run(x)))
    return sum(np.prod([len(axis.hint) for axis in nest.ranges]) for nest in loading)


def test_what_is_overwritten_is_not_copied():
    @at.kernel
    def double(src, dst):
        dst[...] = 2 * src

    large = [np.empty((4096, 4096), "float32") for _ in range(2)]
    assert loaded_points(double.pure, *large) == 0
    assert loaded_points(smooth.pure, *large) == 4096**2 - 4094**2


def test_only_the_edges_are_copied(monkeypatch):
    monkeypatch.setattr("autotune.transform.copies._LEAST_BYTES", 0)
    src, dst = noise((2, 50, 60))
    assert loaded_points(smooth.pure, src, dst) == 50 * 60 - 48 * 58
    assert_same(smooth.pure(src, dst), smooth.pure.py_func(src, dst))


def test_a_raw_kernel_works_on_copies(raw):
    source = """KERNEL add(GLOBAL const float *x, GLOBAL float *y, int n) {
        if (THREAD_X < n) y[THREAD_X] += x[THREAD_X];
    }"""

    @raw(source)
    def add(x, y):
        return at.Launch(args=(x, y, x.size), threads=x.size)

    x = np.arange(6, dtype="float32")
    x.flags.writeable = False
    assert_same(add.pure(x, x), (2 * x,))
    assert_same(add.pure(x[:3], x[::-2]), (x[:3] + x[::-2],))
    assert_same(x, np.arange(6, dtype="float32"))


def test_it_is_a_kernel_like_any_other():
    u = noise((4, 4))
    assert smooth.pure is smooth.pure.pure is pickle.loads(pickle.dumps(smooth.pure))
    assert smooth.with_options(fuse=False).pure._settings["fuse"] is False
    sent = cloudpickle.loads(cloudpickle.dumps(smooth.with_options(fuse=False).pure))
    assert_same(sent(u, u), smooth.pure(src=u, dst=u))
    plans = _core.count_plans()
    smooth.pure(u, u)
    assert _core.count_plans() == plans


def test_another_kernel_cannot_call_it():
    @at.kernel
    def outer(u):
        return smooth.pure(u, u)

    with pytest.raises(at.KernelError, match="cannot call another's `pure`"):
        outer(noise((4, 4)))
