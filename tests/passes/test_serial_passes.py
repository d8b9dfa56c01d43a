"""The passes for serial loops, on small IR."""

import numpy as np
import pytest
from lowering import OPENCL, Lowering, accesses, arrays, only, operations
from random_columns import with_few_columns

import autotune as at
from autotune import ir
from autotune.passes import pipeline
from autotune.runtime.options import Options
from benchmarks.gpu import serial_kernels as kernels

MATRIX = *arrays(2, 900, "int32"), *arrays(3, 899, "float64")


def sparse(**config):
    return Lowering(kernels.sparse_product, *MATRIX, config=config, fastmath="lanes" in config)


def in_loops(kernel, kind):
    """The statements of a kind within the loops as they were written."""
    return [each for loop in kernel.collective_loops for each in ir.find(loop.body, kind)]


def in_space(body, space):
    found = (each for each in ir.walk(body) if isinstance(each, ir.Read | ir.Write))
    return [each for each in found if each.address.buffer.space is space]


def test_only_the_check_of_a_gather_stays_in_a_clipped_loop():
    lowering = sparse(segment=64)
    assert len(in_loops(lowering.before("clip_loops"), ir.Check)) == 3
    assert len(in_loops(lowering.after("clip_loops"), ir.Check)) == 1


def test_a_deferred_check_masks_the_loads_after_it():
    kernel = sparse(lanes=8).after("defer_checks")
    assert not in_loops(kernel, ir.Check) and len(ir.find(kernel.body, ir.Check)) == 3
    assert [bool(each.mask) for each in in_loops(kernel, ir.Read)] == [False, False, True]


def test_a_segment_holds_the_operands_and_not_their_product():
    body = sparse(segment=64).after("stage_segments").body
    staged = [each for each in in_space(body, ir.Space.SHARED) if isinstance(each, ir.Write)]
    assert [each.values[0].name.split("_")[0] for each in staged] == ["value", "x"]


def test_a_segment_is_checked_as_it_is_staged_and_its_passes_only_if_that_fails():
    body = sparse(segment=64).after("stage_segments").body
    (choice,) = (each for each in ir.find(body, ir.If) if each.orelse)
    assert [len(ir.find(each, ir.Check)) for each in choice.bodies] == [0, 1]
    assert [len(in_space(each, ir.Space.GLOBAL)) for each in choice.bodies] == [0, 3]


@at.kernel
def running_sums(x):
    for i in at.grid(len(x)):
        for k in range(1, x.shape[1]):
            x[i, k] += x[i, k - 1]


def copies(body):
    return [each.to.buffer.space for each in ir.find(body, ir.Copy)]


def test_a_window_is_loaded_with_its_halo_and_stored_back():
    body = (
        Lowering(running_sums, *arrays(1, (90, 70)), config={"window": 8})
        .after("stage_windows")
        .body
    )
    assert not in_space(body, ir.Space.GLOBAL)
    assert copies(body) == [ir.Space.SHARED, ir.Space.SHARED, ir.Space.GLOBAL]
    assert all(each.orders_arguments and each.is_for_warp for each in ir.find(body, ir.Barrier))


def test_an_output_is_not_loaded_and_takes_the_slots_of_an_input():
    kernel = Lowering(kernels.moving_average, *arrays(2, (90, 70)), config={"window": 8}).kernel
    assert copies(kernel.body) == [ir.Space.SHARED, ir.Space.GLOBAL]
    assert sum(each.name.startswith("stage") for each in kernel.buffers) == 1


def test_without_shuffles_a_block_is_one_warp():
    lowering = Lowering(running_sums, *arrays(1, (90, 70)), config={"window": 8}, target=OPENCL)
    assert lowering.schedule.block == (32, 1, 1)
    assert not any(each.is_for_warp for each in ir.find(lowering.kernel.body, ir.Barrier))


def test_a_team_combines_its_sum_and_the_warp_and_the_block_help_with_long_rows():
    def exchanges(**config):
        body = sparse(**config).after("share_passes").body
        values = (x for each in ir.find(body, ir.Shuffle) for x in each.values)
        meets = any(not each.is_for_warp for each in ir.find(body, ir.Barrier))
        return sum(getattr(each, "name", "").startswith("total") for each in values), meets

    assert exchanges(lanes=32, block_x=32) == (1, False)
    assert exchanges(lanes=8, block_x=32) == exchanges(lanes=8, block_x=96) == (2, False)
    assert exchanges(lanes=8, block_x=128) == (4, True)


def test_a_lane_makes_its_passes_in_whole_batches():
    body = sparse(lanes=32, block_x=32).after("share_passes").body
    loading = [each for each in ir.find(body, ir.Loop) if in_space(each.body, ir.Space.GLOBAL)]
    assert [each.hint for each in loading] == ["rolled", "unrolled"]


def test_a_segment_leaves_long_rows_to_the_warp_only_if_their_order_is_free():
    def exchanged(fastmath):
        lowering = Lowering(
            kernels.sparse_product, *MATRIX, config={"segment": 64}, fastmath=fastmath
        )
        shuffles = ir.find(lowering.after("stage_segments").body, ir.Shuffle)
        return any(var.type.kind == "f" for each in shuffles for var in each.vars)

    assert exchanged(True) and not exchanged(False)


def test_the_element_that_the_last_pass_stored_is_loaded_only_in_the_first():
    fields = [np.zeros((63, 2, 2, 30), order="F") for _ in range(8)]
    lowering = Lowering(kernels.column_physics, *fields, fields[0][0], 1.0, config={"window": 8})
    accesses = in_space(lowering.after("carry_locals").body, ir.Space.PRIVATE)
    reads = [each for each in accesses if isinstance(each, ir.Read)]
    assert [bool(each.mask) for each in reads] == [True, True, False, False]


def test_local_arrays_are_skewed_so_that_each_thread_aligns_its_own_windows():
    def shuffled(kernel, *arguments):
        body = Lowering(kernel, *arguments, config={"window": 8}).after("stage_windows").body
        return {var.name for each in ir.find(body, ir.Shuffle) for var in each.vars}

    fields = [np.zeros((63, 2, 2, 30), order="F") for _ in range(8)]
    assert "lead" not in shuffled(kernels.column_physics, *fields, fields[0][0], 1.0)
    assert "lead" in shuffled(reversed_rows, *arrays(2, (90, 40)))


def steps_of(kernel, *arguments, config):
    steps = {}
    with with_few_columns():
        (problem,) = kernel._open(arguments, Options(device="sm_90", config=config)).call.problems
    with pipeline.observed(steps.__setitem__):
        choices = problem._schedules.complete(config)
        pipeline.lower(problem._schedules.schedule(choices), problem._target)
    return steps


def test_a_row_that_several_loops_read_is_kept_by_its_lanes():
    steps = steps_of(kernels.softmax, *arrays(2, (90, 200)), config={"lanes": 32})
    reads = [accesses(steps[name].body) for name in ("defer_checks", "keep_rows")]
    assert [sum(" p0[" in x or " x_0[" in x for x in each) for each in reads] == [2, 1]
    sizes = [each.buffer.size.value for each in ir.find(steps["share_passes"].body, ir.Clear)]
    assert sizes == [7, 7]


def test_what_all_passes_share_is_computed_once():
    steps = steps_of(kernels.normalise, *arrays(2, (90, 200)), config={"lanes": 32})
    last = [steps[name].collective_loops[-1] for name in ("defer_checks", "hoist_invariants")]
    assert [operations(each.body)["sqrt"] for each in last] == [1, 0]


def test_one_thread_unrolls_the_points_of_an_element():
    steps = steps_of(kernels.spectral_laplacian, *element(), config={"unroll": 0})
    assert [each.hint for each in ir.find(steps["unroll_blocks"].body, ir.Loop)] == ["unrolled"] * 4


def element():
    u, metric = np.zeros((63, 4, 4, 9), "float32"), np.zeros((4, 4, 3, 9), "float32")
    return u, metric, np.zeros((4, 4), "float32"), np.zeros_like(u)


def test_what_the_points_of_an_element_share_is_in_shared_memory():
    body = steps_of(kernels.spectral_laplacian, *element(), config={"lanes": 16})[
        "share_locals"
    ].body
    assert not ir.find(body, ir.Clear) and len(in_space(body, ir.Space.SHARED)) == 10


@at.kernel
def reversed_rows(x, y):
    for i in at.grid(len(x)):
        row = at.local(x.shape[1], x.dtype)
        for k in range(x.shape[1]):
            row[k] = x[i, k]
        for k in range(x.shape[1]):
            y[i, k] = row[x.shape[1] - 1 - k]


def test_a_loop_is_unrolled_over_the_elements_of_its_local_array():
    lowering = Lowering(reversed_rows, *arrays(2, (90, 40)), config={"unroll": 1})
    loop = only(lowering.after("unroll_over_locals").body, ir.Loop)
    assert loop.hint == "unrolled" and loop.test == (loop.var < 40)


@pytest.mark.parametrize(
    "config, message",
    [
        ({"window": 3}, "window is one of"),
        ({"window": 8, "carveout": 101}, "carveout is a percentage"),
        ({"window": 8, "lanes": 4}, "at most one of"),
        ({"window": 8, "block_x": 48}, "a multiple of 32 threads"),
        ({"window": 32, "block_x": 1024}, "bytes of shared memory"),
        ({"lanes": 8, "block_x": 4, "block_y": 8}, "a multiple of lanes"),
    ],
)
def test_a_configuration_that_cannot_run_says_why(config, message):
    with pytest.raises(ValueError, match=message):
        Lowering(reversed_rows, *arrays(2, (90, 40)), config=config)


@at.kernel
def up_and_down(x):
    for i in at.grid(len(x)):
        row = at.local(x.shape[1], x.dtype)
        for k in range(1, x.shape[1]):
            row[k] = row[k - 1] / 2 + x[i, k]
        for k in range(x.shape[1] - 2, -1, -1):
            x[i, k] = x[i, k + 1] / 2 + row[k]


@pytest.mark.parametrize("kernel, carveout", [(up_and_down, 70), (running_sums, 0)])
def test_by_default_a_window_leaves_cache_only_to_local_arrays(nvrtc, kernel, carveout):
    (plan,) = kernel.with_options(device="sm_90").explain(*arrays(1, (20_000, 300)))
    assert plan.config["window"] and plan.config.get("carveout", 0) == carveout
