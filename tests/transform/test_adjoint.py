"""What an adjoint launches, reads and keeps."""

import numpy as np
import pytest
from gradient_checker import assert_gradients, interpreted
from oracle import noise

import autotune as at
from autotune import _core, ir
from autotune.analysis.dependences import Dependences
from autotune.analysis.facts import analyse
from autotune.ir.symbolic import hint
from autotune.kernels.derived import derivative
from autotune.runtime.options import Options


def planned(kernel, *arguments, outputs=1):
    """The call of the adjoint for all arguments, with cotangents like the last array."""
    like = [each for each in arguments if np.ndim(each)][-1]
    cotangents = tuple(np.empty_like(like) for _ in range(outputs))
    adjoint = derivative(kernel, range(len(arguments))).adjoint
    return adjoint._open((*arguments, cotangents), Options(device="sm_90")).call


def moved(nest):
    """The labels of the arrays that it loads, stores and updates."""
    kinds = (ir.Load, ir.Store, ir.Update)
    return [sorted(x.label for x in {*ir.arrays_in(ir.Run(nest), kind)}) for kind in kinds]


def fields(count, *shape):
    return [np.empty(shape, "float32") for _ in range(count)]


def halo(src, dst):
    for i, j in at.grid(dst, halo=1):
        dst[i, j] = (src[i - 1, j] + src[i + 1, j] + src[i, j - 1] + src[i, j + 1]) / 4


def slices(src, dst):
    dst[1:-1] = src[2:] - src[:-2]


def periodic(src, dst):
    for i, j in at.grid(dst):
        dst[i, j] = src[(i + 1) % len(src), j] - src[i, (j - 2) % src.shape[1]]


def rolled(src, dst):
    dst[...] = np.roll(src, 1, 0) + np.roll(src, -1, 1) + src.T[::-1]


def strided(src, dst):
    dst[:32] = src[::2] + src[1::2]


@pytest.mark.parametrize("function", [halo, slices, periodic, rolled, strided])
def test_one_launch_reads_the_cotangent_and_stores_each_gradient(function):
    (nest,) = planned(at.kernel(function), *fields(2, 64, 64)).program.nests
    assert moved(nest) == [["cotangents[0]"], ["grad dst", "grad src"], []]


def test_a_wide_stencil_is_two_gathers_that_can_march():
    @at.kernel
    def wave(u, old, c, new):
        for i, j, k in at.grid(u, halo=4):
            lap = -6 * u[i, j, k]
            for r in (-4, -3, -2, -1, 1, 2, 3, 4):
                lap += (u[i + r, j, k] + u[i, j + r, k] + u[i, j, k + r]) / r**2
            new[i, j, k] = 2 * u[i, j, k] - old[i, j, k] + c[i, j, k] * lap

    call = planned(wave, *fields(4, 256, 256, 256))
    assert [*map(moved, call.program.nests)] == [
        [["c", "cotangents[0]"], ["grad new", "grad old", "grad u"], []],
        [["cotangents[0]", "u"], ["grad c"], []],
    ]
    assert all(any("chunk" in config for config in x.promising) for x in call.problems)


def in_slices(u, old, c):
    lap = -4 * u[4:-4, 4:-4]
    for r in range(1, 5):
        lap += (u[4 - r : 20 - r, 4:-4] + u[4 + r : 20 + r, 4:-4]) / r
        lap += (u[4:-4, 4 - r : 20 - r] + u[4:-4, 4 + r : 20 + r]) / r
    old[4:-4, 4:-4] = c[4:-4, 4:-4] * lap / (3 + old[4:-4, 4:-4])


def test_a_wide_stencil_with_a_costly_factor_stores_that_once():
    kernel, given = at.kernel(in_slices), noise((3, 24, 24), "float64")
    *_, last = planned(kernel, *given).program.nests
    assert moved(last) == [["share"], ["grad u"], []]
    assert assert_gradients(kernel, *given, run=interpreted) == 3


def test_only_loads_through_an_index_array_need_atomics():
    @at.kernel
    def sample(index, table, x):
        return table[index] * x

    program = planned(sample, np.zeros(64, "int32"), *fields(2, 64)).program
    shared = (x for nest in program.nests for x in Dependences(analyse(nest, program)).shared)
    assert {each.array.label for each in shared} == {"grad table"}


def test_it_tells_which_old_values_it_reads():
    @at.kernel
    def update(x, y, z):
        y[...] = y * y + x
        z[...] = y

    for wanted, expected in (([0, 1, 2], (False, True, False)), ([0], (False, False, False))):
        assert interpreted(derivative(update, wanted).reads, *fields(3, 4)) == expected


def leapfrog(old, u, c, steps):
    for _ in range(steps):
        old[1:-1] = 2 * u[1:-1] - old[1:-1] + c[1:-1] * (u[2:] + u[:-2] - 2 * u[1:-1])
        old, u = u, old


def anew(old, u, c, steps):
    for _ in range(steps):
        old, u = u, 2 * u - old + c * (np.roll(u, 1, 0) + np.roll(u, -1, 0) - 2 * u)
    return old, u


@pytest.mark.parametrize("function", [leapfrog, anew])
def test_a_time_loop_keeps_about_the_root_of_its_count(function):
    """In fields, of which a state has two."""
    given = fields(3, 128, 128)
    for steps, most in ((1000, 100), (100_000, 920)):
        call = planned(at.kernel(function), *given, steps, outputs=2)
        assert hint(call.memory.placement.arena_bytes) <= most * given[0].nbytes
        assert not ir.find(call.program.body, ir.Fetch)


def test_a_linear_time_loop_keeps_nothing():
    @at.kernel
    def diffuse(u, steps):
        for _ in range(steps):
            u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])

    (u,) = fields(1, 128, 128)
    assert hint(planned(diffuse, u, 1000).memory.placement.arena_bytes) <= 3 * u.nbytes


def test_a_history_is_not_copied_in_each_pass():
    @at.kernel
    def evolve(history):
        for t in range(1, len(history)):
            history[t] = np.sin(history[t - 1])

    (history,) = fields(1, 400, 256)
    assert hint(planned(evolve, history).memory.placement.arena_bytes) <= 4 * history.nbytes


def test_another_count_needs_no_new_plan():
    kernel, given = at.kernel(leapfrog, tune=False), [*np.full((3, 8, 4), 0.25)]
    for steps in (20, 33):
        plans = _core.count_plans()
        at.vjp(kernel, *given, steps)[1](*given[:2])
    assert _core.count_plans() == plans
