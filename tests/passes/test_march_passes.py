"""The structure of a march's kernel."""

from dataclasses import replace

import numpy as np
import pytest
from lowering import CPU, CUDA, OPENCL, march_of, operations
from time_loops import CASES, arguments_of

import autotune as at
from autotune import ir
from autotune.ir.build import TRUE
from autotune.ir.verify import InvalidIR, verify
from autotune.passes import pipeline
from autotune.runtime.options import Options
from autotune.schedule.strips import strips_of


def schedule_of(name, steps, tile=(4, 1), block=(32, 1), ahead=1):
    march = march_of(at.kernel(CASES[name][0]), *arguments_of(name, (12, 20, 24)), 9)
    return ir.MarchSchedule(march.chained.chain, steps, tile, block, ahead)


def turns(schedule, target=CUDA):
    """One of the march in the core, and one of that at the edges."""
    choice = pipeline.lower_march(schedule, target).body[-1]
    return [ir.find(body, ir.Loop)[1].body for body in choice.bodies]


def transfers(turn, kind, space):
    found = (x for x in ir.find(turn, kind) if x.address.buffer.space is space)
    return sorted(len(x.vars if kind is ir.Read else x.values) for x in found)


def barriers(turn):
    return sum(not each.is_for_warp for each in ir.find(turn, ir.Barrier))


@pytest.mark.parametrize("steps", [2, 7])
def test_a_turn_loads_and_stores_one_row_however_many_passes_it_makes(steps):
    core, edge = turns(schedule_of("five_points", steps))
    assert transfers(core, ir.Read, ir.Space.GLOBAL) == [1, 1, 4]
    assert transfers(core, ir.Write, ir.Space.GLOBAL) == [4]
    assert len(ir.find(core, ir.Shuffle)) == 2 * (steps - 1) and not barriers(core)
    assert operations(core)["multiply_add"] == 4 * steps
    assert len(ir.find(core, ir.Prefetch)) == 1
    # The other buffer's ghost cells go along.
    assert transfers(edge, ir.Write, ir.Space.GLOBAL) == [4, 4]


def test_only_the_edges_test_their_points():
    def tested(turn):
        values = (each.value for each in ir.find(turn, ir.Assign))
        return sum(getattr(x, "name", "") == "select" and x.type.kind == "f" for x in values)

    assert [*map(tested, turns(schedule_of("five_points", 3)))] == [0, 3 * 4]


def test_corner_points_are_shuffled_once_and_kept():
    core, _ = turns(schedule_of("nine_points", 2))
    assert sum(len(each.values) for each in ir.find(core, ir.Shuffle)) == 2


def test_a_plane_takes_one_barrier():
    core, edge = turns(schedule_of("seven_points", 3, (4, 2), (32, 8)))
    assert barriers(core) == barriers(edge) == 1
    assert transfers(core, ir.Write, ir.Space.SHARED) == [4] * 4


@pytest.mark.parametrize(("order", "branches"), [("C", 1), ("F", 4)])
def test_a_row_takes_a_long_branch_once_unless_its_points_differ(order, branches):
    @at.kernel
    def smooth(u, new, steps):
        for _ in range(steps):
            for i, j in at.grid(u, halo=1):
                x = u[i, j]
                if i > 3:
                    for n in range(16):
                        x = x * u[i - 1, j] + n
                        x = x * u[i, j + 1] - n
                new[i, j] = x
            u, new = new, u

    march = march_of(smooth, *(np.zeros((24, 24), "float32", order) for _ in range(2)), 9)
    core, _ = turns(ir.MarchSchedule(march.chained.chain, 1, (4, 1), (32, 1), 1))
    long = [x for x in ir.find(core, ir.If) if x.test != TRUE and len(ir.walk(x.body)) > 16]
    assert len(long) == branches


def test_one_loop_fills_its_windows_without_computing():
    @at.kernel
    def ends(u, new):
        for i, j, k in at.grid(u, halo=3):
            new[i, j, k] = u[i - 3, j, k] * u[i + 3, j, k]

    arrays = np.zeros((2, 16, 16, 16), "float32")
    chain = ends._open(tuple(arrays), Options(device="sm_90")).call.problems[0]._chained.chain
    kernel = pipeline.lower_march(ir.MarchSchedule(chain, 1, (4, 1), (32, 4)), CUDA)
    filling, marching = (each for each in kernel.body if isinstance(each, ir.Loop))
    assert filling.test.args[1].value == 6
    assert transfers(filling.body, ir.Read, ir.Space.GLOBAL) == [4]
    assert not ir.find(filling.body, ir.Write) and ir.find(marching.body, ir.Write)


def test_without_shuffles_it_has_the_same_logic_in_shared_memory():
    core, _ = turns(schedule_of("five_points", 2), OPENCL)
    assert not ir.find(core, ir.Shuffle) and barriers(core) == 4


def test_a_division_by_an_invariant_is_tried_with_its_reciprocal():
    core, _ = turns(schedule_of("pressure", 2))
    assert sum(each.test == ir.RETRY for each in ir.find(core, ir.If)) == 2


def test_the_halo_grows_with_the_passes_but_the_first_loads_its_own():
    useful = [strips_of(schedule_of("five_points", n), CUDA).useful[0] for n in (2, 5, 6, 9)]
    assert useful == [120, 120, 112, 112]


def test_a_cpu_keeps_three_rows_of_each_pass_and_vectorises_along_them():
    kernel = pipeline.lower_march(schedule_of("five_points", 3, (64, 1), (1, 1)), CPU)
    sizes = [each.buffer.size.value for each in ir.find(kernel.body, ir.Clear)]
    assert sizes == [3 * 96, 96, 3 * 96, 3 * 96, 96]
    loops = [each for each in ir.find(kernel.body, ir.Loop) if each.hint == "vector"]
    assert len(loops) == 3 and not any(operations(each.body)["select"] for each in loops)


def test_the_verifier_rejects_a_broken_chain():
    schedule = schedule_of("in_place", 2)
    chain, (lap, update, edge) = schedule.chain, schedule.chain.sweeps
    broken = {
        "a version comes later": replace(chain, sweeps=(update, lap, edge)),
        "leaves a field undefined": replace(chain, sweeps=(lap, replace(update, before=None))),
        "a rotation loses a field": replace(chain, rotation={chain.fields[0]: lap}),
        "a march in place makes one pass": schedule._replace(chain=replace(chain, results=())),
    }
    for problem, level in broken.items():
        with pytest.raises(InvalidIR, match=problem):
            verify(level)
