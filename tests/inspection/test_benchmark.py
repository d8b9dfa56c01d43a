"""at.benchmark, at.compare_layouts and at.reports."""

import itertools

import numpy as np
import pytest

import autotune as at
from autotune import _core
from autotune.inspection import orders
from autotune.runtime.views import as_numpy
from benchmarks.gpu.serial_kernels import segment_sums


@at.kernel(tune=False)
def copy_field(x, y):
    for i, j in at.grid(x.shape[:2]):
        y[i, j, 2] = x[i, j, 0]


@at.kernel(tune=False)
def add_twice(x, y):
    for _ in range(2):
        for p in at.grid(x):
            y[p] += x[p]


def noise(*shape, order="C"):
    return np.random.default_rng(0).random(shape, np.float32).copy(order)


def test_only_the_elements_touched_count(device):
    x, y = noise(60, 50, 4), noise(60, 50, 4)
    result = at.benchmark(copy_field, x, y=y)
    assert (result.bytes, result.reads_writes) == (2 * 60 * 50 * 4, 2)
    assert result.gbps == pytest.approx(result.bytes / result.time_us / 1e3)
    assert result.percent_of_peak == pytest.approx(100 * result.gbps / result.peak_gbps)
    assert result.reps >= 3 and result.fits_cache
    assert result.is_peak_rated == (device == "cuda")
    assert np.array_equal(y, noise(60, 50, 4))


def test_ragged_ranges_count_as_covering_their_array():
    arguments = np.arange(0, 5001, 100), np.ones(5000), np.zeros(50)
    result = at.benchmark(segment_sums.with_options(tune=False), *arguments)
    assert result.bytes == sum(each.nbytes for each in arguments)


def test_every_launch_of_a_call_counts_and_in_place_arguments_stay(device):
    x, y = noise(1000), np.ones(1000, np.float32)
    result = at.benchmark(add_twice.with_options(fuse=False), x, y)
    assert (result.bytes, result.reads_writes) == (2 * 3 * x.nbytes, 6)
    assert at.benchmark(add_twice, x, y).bytes == 3 * x.nbytes
    assert (y == 1).all()


def test_the_table_states_the_conditions():
    result = at.benchmark(copy_field, noise(60, 50, 4), noise(60, 50, 4, order="F"))
    for form in (repr(result), result._repr_html_()):
        for part in ("y: float32[60, 50, 4] F", "measured copy", "fits in cache", "repetitions"):
            assert part in form


def test_the_measured_copy_ignores_options_and_leaves_no_report(capsys):
    with at.configure(verbose=True, block=(1, 1, 1)):
        at.benchmark(copy_field, noise(6, 5, 4), noise(6, 5, 4))
    assert at.reports() == [] and capsys.readouterr().out == ""


def test_a_benchmark_tunes_as_a_call_would(spent):
    kernel = copy_field.with_options(tune=True, budget=0.2)
    x, y = noise(600, 500, 4), noise(600, 500, 4)
    at.benchmark(kernel, x, y)
    assert spent().searches == 1
    kernel(x, y)
    assert spent().searches == 0
    assert at.reports() == kernel.reports[-1:]


def test_reports_follow_the_cache_dir(tmp_path):
    with at.configure(cache_dir=tmp_path / "other", budget=0.2):
        report = add_twice.tune(noise(100), noise(100))
        assert at.reports() == [report]
    assert at.reports() == []


SCALE = {
    "opencl": "__kernel void scale(__global float* x, long rows, long columns) {"
    "  long i = get_global_id(0), j = get_global_id(1);",
    "cuda": 'extern "C" __global__ void scale(float* x, long rows, long columns) {'
    "  long i = blockIdx.x * blockDim.x + threadIdx.x, j = blockIdx.y * blockDim.y + threadIdx.y;",
}


def raw_scale(raw, pointer):
    source = SCALE[raw.platform] + "if (i < 40 && j < 30) x[i * rows + j * columns] *= 2; }"

    @getattr(at, raw.platform)(source)
    def scale(x):
        return at.Launch(over=x, args=(pointer(x), *x.strides), bytes=2 * x.nbytes)

    return scale


def test_raw_kernels(raw):
    x, scale = noise(40, 30), raw_scale(raw, lambda x: x.ptr)
    result = at.benchmark(scale, x)
    assert (result.bytes, result.reads_writes) == (2 * x.nbytes, None)
    assert {row.order for row in at.compare_layouts(scale, x)} == {(0, 1), (1, 0)}
    assert np.array_equal(x, noise(40, 30))


def test_a_kernel_that_takes_one_layout_says_so(raw):
    with pytest.raises(ValueError, match=r"(?s)C-contiguous.*trying the axis order \(0, 1\)"):
        at.compare_layouts(raw_scale(raw, lambda x: x), noise(40, 30))


def test_what_cannot_be_timed_is_refused():
    @at.kernel
    def idle(x):
        if x.ndim == 5:
            x[0, 0, 0, 0, 0] = 0

    with pytest.raises(TypeError, match="expected a kernel, got function"):
        at.benchmark(copy_field.py_func, noise(2, 2, 4), noise(2, 2, 4))
    with pytest.raises(ValueError, match="idle launches nothing"):
        at.benchmark(idle, noise(2))
    with pytest.raises(ValueError, match="at least 2 axes"):
        at.compare_layouts(add_twice, noise(9), noise(9))


def test_an_empty_loop_moves_nothing(device):
    assert at.benchmark(add_twice, noise(0, 3), noise(0, 3)).gbps == 0


def test_all_orders_of_three_axes_best_first():
    x, y = noise(30, 20, 4), noise(30, 20, 4)
    rows = at.compare_layouts(copy_field, x, y)
    assert sorted(row.order for row in rows) == list(itertools.permutations(range(3)))
    assert [row.time_us for row in rows] == sorted(row.time_us for row in rows)
    assert len({(row.bytes, row.peak_gbps) for row in rows}) == 1
    assert "C, yours" in repr(rows) and rows.allocation in repr(rows)
    assert np.array_equal(y, x)
    while rows:
        allocated = eval(rows.allocation)
        assert (allocated.shape, allocated.dtype) == (x.shape, x.dtype)
        assert at.layout(allocated).order == rows.pop(0).order


@pytest.fixture
def seen(monkeypatch):
    """The values and strides of the arrays of each call that compare_layouts times."""
    calls, measure = [], orders.measure

    def spy(kernel, session, peak_gbps):
        views = tuple(session.arguments.values())
        mirror = _core.Mirror(session.builder.machine.device, views, 2**64 - 1, on_host=True)
        calls.append([as_numpy(view) for view in mirror.arguments])
        return measure(kernel, session, peak_gbps)

    monkeypatch.setattr(orders, "measure", spy)
    return calls


@at.kernel(tune=False)
def gather(table, index, row, out):
    for i, j in at.grid(out):
        out[i, j] = table[index[i, j]] + row[i, j]


def gather_arguments(send=np.asarray):
    index = np.random.default_rng(0).integers(0, 50, (20, 60))
    plain = noise(50), index, noise(30), noise(20, 30)
    table, index, row, out = map(send, plain)
    arguments = table, index[::-1, ::2], row, out
    return arguments, (plain[0], plain[1][::-1, ::2], *plain[2:])


def check_gathers(rows, seen, expected):
    assert [at.layout(call[1]).order for call in seen] == [(1, 0), (0, 1)]
    assert "yours" not in repr(rows)
    for call in seen:
        assert at.layout(call[1]).kind == at.layout(call[3]).kind != "strided"
        for got, wanted in zip(call, expected, strict=True):
            assert np.array_equal(got, np.broadcast_to(wanted, got.shape))


def test_every_order_has_the_real_values_and_broadcasts_stay(device, seen):
    (table, index, row, out), expected = gather_arguments()
    rows = at.compare_layouts(gather, table, index, np.broadcast_to(row, out.shape), out)
    check_gathers(rows, seen, expected)
    assert all(call[2].strides[0] == 0 for call in seen)


@pytest.fixture(params=["pyopencl", "cupy"])
def send(request):
    if request.param == "cupy":
        return request.getfixturevalue("cupy").asarray
    request.getfixturevalue("opencl")
    cl, cl_array = pytest.importorskip("pyopencl"), pytest.importorskip("pyopencl.array")
    queue = cl.CommandQueue(cl.create_some_context(interactive=False))
    return lambda x: cl_array.to_device(queue, x)


def test_device_arrays(send, seen):
    (table, index, _, out), expected = gather_arguments(send)
    rows = at.compare_layouts(gather, table, index, out, out)
    check_gathers(rows, seen, (*expected[:2], expected[3], expected[3]))
    assert all(np.shares_memory(call[2], call[3]) for call in seen)
    assert np.array_equal(out.get(), expected[3])


def test_axes_of_one_element_add_no_orders():
    assert len(at.compare_layouts(add_twice, noise(5, 1, 1, 6), noise(5, 1, 1, 6))) == 2


@pytest.mark.parametrize("rank", [4, 5, 6, 8])
def test_the_search_is_bounded_and_finds_the_places_that_matter(rank):
    wanted, tried = (2, 0, 3), []

    def time_of(order):
        tried.append(order)
        return 1 + sum(0.5**place for place, axis in enumerate(wanted) if order[place] != axis)

    orders.explore(tuple(reversed(range(rank))), time_of)
    assert len(set(tried)) == len(tried) <= min(orders.MOST_ORDERS, rank * (rank - 1) // 2 + 3)
    assert tuple(range(rank)) in tried
    assert wanted in [order[:3] for order in tried]
