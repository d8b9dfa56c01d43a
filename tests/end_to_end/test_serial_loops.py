"""Serial loops and columns give the results of py_func, however a warp runs them."""

import numpy as np
import pytest
from conftest import require
from oracle import agree, memories, noise, ordered, ptx, same_bits, twins
from random_columns import ColumnCheck, over_columns, with_few_columns
from random_serial_loops import SerialLoopCheck
from warp_emulator import WARPS, emulated_gpu, place_of, watch

import autotune as at
from benchmarks.gpu import serial_kernels as kernels
from benchmarks.gpu.serial_cases import Cases

CASES = Cases(np, is_small=True).all()
WAYS = [{"window": 4}, {"segment": 64}, {"lanes": 4}]


@pytest.fixture(params=[WARPS, "cuda"])
def warps(request):
    """Where warps are real. PoCL takes many seconds to compile a loop with barriers."""
    if request.param == WARPS:
        with emulated_gpu():
            yield WARPS
    else:
        require("cuda")
        with at.configure(device="cuda"):
            yield "cuda"


@pytest.mark.parametrize("seed", range(12))
def test_random_serial_loops_agree_with_py_func(warps, tmp_path, seed):
    print(check := SerialLoopCheck(seed))
    check.run(warps, tmp_path)


@pytest.mark.parametrize("seed", range(8))
def test_random_columns_keep_their_bits_by_warps(warps, tmp_path, seed):
    print(check := ColumnCheck(seed))
    check.run(warps, tmp_path)


@pytest.mark.parametrize("seed", [8, 9])
def test_so_they_do_on_the_cpu(tmp_path, seed):
    print(check := ColumnCheck(seed))
    check.run("cpu", tmp_path)


@pytest.mark.parametrize("name", CASES)
def test_each_benchmark_agrees_with_py_func_as_its_large_launch_would_run(warps, name):
    case = CASES[name]()
    expected = twins(case.arguments)
    case.kernel.py_func(*expected)
    for config in ({"window": 8, "shared_locals": 1}, {"segment": 128}, {"lanes": 8}):
        got = watch(twins(case.arguments))
        with with_few_columns():
            case.kernel.with_options(config=config)(*got)
        for a, b in zip(memories(got), memories(expected), strict=True):
            tolerance = 1e-4 if a.dtype == "float32" else 1e-11
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def matrix(lengths, dtype="float64"):
    start = np.cumsum([0, *lengths]).astype("int32")
    column = np.arange(start[-1], dtype="int32") * 7 % 11
    vectors = (noise(n, dtype, n) for n in (start[-1], 11, len(lengths)))
    return [start, column, *vectors]


@pytest.mark.parametrize("config", WAYS, ids=str)
def test_every_back_end_takes_the_keys(device, config):
    """A sum of integers is free in its order. The CPU has no warps, and leaves the keys aside."""
    arguments = matrix([3, 0, 70, 5, 1] * 8, "int32")
    agree(integer_product, *arguments, configs=[config])
    taken = integer_product.with_options(config=config).explain(*arguments)[0].config
    assert (taken.items() >= config.items()) == (device != "cpu")


@at.kernel
def integer_product(start, column, value, x, y):
    for row in at.grid(y):
        total = value.dtype.type(0)
        for e in range(start[row], start[row + 1]):
            total += value[e] * x[column[e]]
        y[row] = total


@pytest.mark.parametrize("config", [*WAYS, {"lanes": 32}], ids=str)
def test_rows_may_be_empty_or_very_long(warps, config):
    arguments = matrix([0] * 40 + [5000, 2, 0, 900, 1025] + [3] * 100 + [0, 0], "int32")
    agree(integer_product, *arguments, configs=[config])


@at.kernel
def smooth_both_ways(x, y):
    for e, i in at.grid(len(x), x.shape[2]):
        kept = at.local(x.shape[1], x.dtype)
        for k in range(1, x.shape[1] - 1):
            kept[k] = kept[k - 1] + x[e, k - 1, i] - 2 * x[e, k + 1, i]
        for k in range(x.shape[1] - 2, -1, -1):
            y[e, k, i] = kept[k] - y[e, k + 1, i]


@pytest.mark.parametrize("threads, window", [(1, 8), (2, 32), (3, 4), (4, 8), (8, 2)])
def test_windows_serve_the_interleaved_rows_of_a_few_threads(warps, threads, window):
    arguments = noise((2, 23, 37, threads), "int32")
    (plan,) = smooth_both_ways.with_options(config={"window": window}).explain(*arguments)
    assert plan.config["window"] == window
    agree(smooth_both_ways, *arguments, configs=[{"window": window}])


@pytest.mark.parametrize("config", WAYS, ids=str)
def test_a_plan_for_one_size_serves_others(warps, config):
    kernel = integer_product.with_options(config=config)
    for rows in (70, 90, 75, 101):
        expected = twins(got := watch(matrix(np.arange(rows) % 9, "int32")))
        with np.errstate(over="ignore"):
            kernel.py_func(*expected)
        kernel(*got)
        assert same_bits(got, expected)


@at.kernel
def overlapping_sums(low, high, value, y):
    for row in at.grid(y):
        total = 0.0
        for e in range(high[row], low[row], -1):
            total += value[e]
        y[row] = total


@pytest.mark.parametrize("config", WAYS[:2], ids=str)
def test_ranges_may_overlap_run_backwards_and_come_in_any_order(warps, config):
    low, high = np.random.default_rng(0).integers(-1, 700, (2, 90))
    agree(overlapping_sums, low, high, noise(700, "float64"), np.zeros(90), configs=[config])


def test_a_floating_sum_keeps_its_order_unless_fastmath_frees_it(warps):
    arguments = matrix([50] * 40)
    results = []
    for config in ({"tile_x": 1}, *WAYS):
        kernels.sparse_product.with_options(config=config)(*(got := twins(arguments)))
        results.append(got)
    assert all(same_bits(results[0], each) for each in results)
    shared = kernels.sparse_product.with_options(config={"lanes": 4}, fastmath=True)
    shared(*(got := twins(arguments)))
    assert not same_bits(got, results[0]) and np.allclose(got[-1], results[0][-1])


@pytest.mark.parametrize("config", WAYS, ids=str)
@pytest.mark.parametrize(
    "spoilt, value, name", [(0, 2**31 - 1, "value"), (0, -5, "value"), (1, 11, "x")]
)
def test_a_fault_in_one_row_is_raised_and_stalls_no_other(warps, config, spoilt, value, name):
    arguments = matrix([6] * 70, "int32")
    arguments[spoilt][33] = value
    with pytest.raises(IndexError, match=f"'{name}'|'column'"):
        integer_product.with_options(config=config)(*watch(arguments))
        at.synchronize()


def test_the_product_of_two_slices_may_be_shared_without_fastmath(warps):
    @at.kernel(config={"lanes": 8})
    def product(start, column, value, x, y):
        for row in at.grid(y):
            a, b = start[row], start[row + 1]
            y[row] = value[a:b] @ x[column[a:b]]

    arguments = matrix([0, 300, 7] * 15)
    assert product.explain(*arguments)[0].config["lanes"] == 8
    agree(product, *arguments, configs=[{"lanes": 8}], tolerance=1e-12)


@at.kernel
def first_above(x, limit, found):
    for i in at.grid(found):
        for k in range(10**12):
            if x[i, k] > limit:
                found[i] = k
                break


def test_a_warp_leaves_a_loop_once_all_its_threads_have(warps):
    x = np.tile(np.arange(50.0), (45, 1)) + np.arange(45)[:, None]
    kernel = first_above.with_options(boundscheck=False)
    agree(kernel, x, 47.5, np.zeros(45, int), configs=[{"window": 8}])


@at.kernel
def extremes(x, least, most):
    for i in at.grid(least):
        low = high = x[i, 0]
        for k in range(1, x.shape[1]):
            low = min(low, x[i, k])
            high = np.maximum(high, x[i, k])
        least[i], most[i] = low, high


def test_lanes_treat_nan_as_each_spelling_of_an_extreme_does(warps):
    x = noise((40, 50))
    x[::3, 0] = x[1::3, 17] = np.nan
    agree(extremes, x, *noise((2, 40)), configs=[{"lanes": 8}])


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "complex64", "uint64"])
def test_windows_hold_any_type(warps, dtype):
    @at.kernel
    def delay(x, y):
        for i in at.grid(len(x)):
            for k in range(x.shape[1] - 1, 0, -1):
                y[i, k] = x[i, k - 1]
                x[i, k] = y[i, k - 1]

    agree(delay, noise((37, 21), dtype), noise((37, 21), dtype, 1), configs=[{"window": 8}])


@pytest.mark.parametrize("order", [(2, 1, 0), (0, 1, 2)])
def test_a_tridiagonal_solve_in_slices_is_one_launch(device, order):
    a, b, c, d, x = (ordered((5, 4, 30), order, "float64", seed) for seed in range(5))
    b += 8
    before = at.stats().launches
    kernels.tridiagonal(a, b, c, d, x)
    assert at.stats().launches == before + 1
    left = b * x
    left[..., 1:] += a[..., 1:] * x[..., :-1]
    left[..., :-1] += c[..., :-1] * x[..., 1:]
    np.testing.assert_allclose(left, d, atol=1e-13)


def test_a_deposit_is_merged_over_runs_of_any_length(warps):
    @at.kernel
    def deposit(cell, weight, density):
        for p in at.grid(cell):
            if weight[p] % 7:
                density[cell[p]] += weight[p]
                density[cell[p] + 1] -= 2 * weight[p]

    cell = np.repeat(np.arange(30) * 3000 % 7001, np.arange(30) * 5 % 41)
    arguments = cell, noise(len(cell), "int32"), np.zeros(20_000, "int32")
    agree(deposit, *arguments, configs=[{"block_x": 64}, {"block_x": 45}])


def large(*shape, dtype="float32", order="C"):
    """Planning touches no element."""
    return np.empty(shape, dtype, order)


def test_rows_that_are_reduced_and_then_used_are_loaded_once(nvrtc):
    text = ptx(kernels.normalise, large(50_000, 200), large(50_000, 200))
    assert text.count(".entry") and ".local" not in text
    assert text.count("ld.global") == text.count("st.global") == 7 * text.count(".entry")


def test_a_plan_calls_an_array_uncoalesced_only_if_no_warp_stages_it(nvrtc):
    def notes(**options):
        kernel = kernels.moving_average.with_options(device="sm_90", **options)
        return kernel.explain(large(50_000, 300), large(50_000, 300))[0].notes

    assert not notes() and len(notes(config={"tile_x": 1})) == 2


def test_a_spectral_element_keeps_its_temporaries_in_registers(nvrtc):
    u, metric = large(63, 4, 4, 5400, order="F"), large(4, 4, 3, 5400, order="F")
    arguments = u, metric, large(4, 4), np.empty_like(u)
    assert len(over_columns(kernels.spectral_laplacian, *arguments)) == 1
    first, second = kernels.spectral_laplacian.with_options(device="sm_90").explain(*arguments)
    assert first.launch == second.launch and ".local" not in first.ptx
    assert first.ptx.count("st.global") == 16


@at.kernel
def short_sweeps(x, y):
    for i in at.grid(y):
        c = at.local(len(x), x.dtype)
        for k in range(len(x)):
            c[k] = x[k, i] + (c[k - 1] if k else 0)
        for k in range(len(x) - 1, -1, -1):
            y[i] = y[i] / 2 + c[k]


def test_unrolling_takes_a_local_array_out_of_memory(nvrtc):
    arguments = large(40, 100_000), large(100_000)
    assert ".local" in ptx(short_sweeps, *arguments, config={"tile_x": 1})
    for config in ({"unroll": 1}, {"shared_locals": 1}):
        assert ".local" not in ptx(short_sweeps, *arguments, config=config)


@pytest.mark.parametrize("name", CASES)
def test_nvrtc_compiles_each_way(nvrtc, name):
    case = CASES[name]()
    for config in WAYS:
        with with_few_columns():
            plans = case.kernel.with_options(device="sm_90", config=config).explain(*case.arguments)
        assert ".entry" in plans[-1].ptx


def test_the_emulator_sees_an_access_outside_a_span():
    @at.kernel(boundscheck=False)
    def stray(x, index):
        for i in at.grid(index):
            x[index[i]] = 1

    with pytest.raises(AssertionError, match="leaves the span"), emulated_gpu():
        stray.with_options(device=place_of(WARPS))(*watch([np.zeros(9)[:5], np.array([2, 6])]))
