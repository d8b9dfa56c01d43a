"""A notebook's kernels in Dask and xarray, on threads and on a cluster's processes."""

import itertools
import linecache
import os
from types import SimpleNamespace

import numpy as np
import pytest
from clusters import local_client
from conftest import import_framework
from numpy.testing import assert_allclose, assert_array_equal
from packaging.version import Version

import autotune as at
from autotune import _core

dask, da, xr = map(import_framework, ("dask", "dask.array", "xarray"))
cloudpickle = import_framework("cloudpickle")

CELLS = [
    """
import numpy as np
import autotune as at
""",
    """
def laplacian(u):
    return np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u
""",
    """
@at.kernel
def smooth(u, *, alpha=0.25):
    return u + alpha * laplacian(u)

@at.kernel
def numbered(u, offsets, block_id=None):
    return (u + offsets > 1) * (10 * block_id[0] + block_id[1] + 1)

@at.kernel(budget=0.2)
def twice(u):
    return 2 * u

@at.kernel
def integrals(f, z, scale=1):
    running = np.zeros_like(f)
    for i, j in at.grid(f.shape[:-1]):
        for k in range(1, len(z)):
            running[i, j, k] = running[i, j, k - 1] + scale * f[i, j, k] * (z[k] - z[k - 1])
    return running, running[..., -1]
""",
]
NUMBERS = itertools.count()


def run_cells(cells=CELLS, numbers=NUMBERS):
    """As IPython does: their source is in this process alone."""
    names = {"__name__": "__main__"}
    for cell in cells:
        name = f"<cell {next(numbers)}>"
        linecache.cache[name] = len(cell), None, cell.splitlines(keepends=True), name
        exec(compile(cell, name, "exec"), names)
    return SimpleNamespace(**names)


@pytest.fixture(scope="module")
def client():
    with local_client(threads_per_worker=2) as client:
        yield client


@pytest.fixture(params=["threads", "cluster"])
def total(request, cache_dir):
    """Picks the scheduler. Gives a function that sums a count over the processes that compute."""
    if request.param == "threads":
        with dask.config.set(scheduler="threads", num_workers=4):
            yield lambda count: count()
    else:
        client = request.getfixturevalue("client")
        client.run(lambda path: os.environ.update(AUTOTUNE_CACHE_DIR=path), str(cache_dir))
        with dask.config.set(scheduler=client):
            yield lambda count: sum(client.run(lambda: count()).values())


def field(*shape):
    values = np.random.default_rng(0).random(shape, np.float32)
    values.flags.writeable = False
    return values


def test_map_overlap_equals_one_call(device, total):
    smooth, u = run_cells().smooth.with_options(device=device), field(41, 30)
    chunks = da.from_array(u, chunks=((20, 15, 6), (15, 15)))
    result = chunks.map_overlap(smooth, depth=1, boundary="periodic", alpha=0.1)
    assert result.dtype == np.float32
    assert_array_equal(result.compute(), smooth(u, alpha=0.1), strict=True)


def test_chunks_stay_on_a_cuda_device(cupy):
    smooth, u = run_cells().smooth, cupy.asarray(field(41, 30))
    result = da.from_array(u, chunks=16, asarray=False).map_overlap(smooth, 1, "periodic")
    assert cupy.array_equal(result.compute(scheduler="threads"), smooth(u))


def test_map_blocks_with_misaligned_chunks_and_their_numbers(total):
    """A worker's arrays lie wherever they happen to in a message."""

    def misaligned(chunk):
        return np.frombuffer(b"." + chunk.tobytes(), chunk.dtype, offset=1).reshape(chunk.shape)

    numbered, u = run_cells().numbered, da.from_array(field(9, 8), chunks=5)
    got, expected = (
        da.map_blocks(each, u.map_blocks(misaligned), u[0], dtype=int).compute()
        for each in (numbered, numbered.py_func)
    )
    assert_array_equal(got, expected, strict=True)
    assert set(got.flat) == {0, 1, 2, 11, 12}


def test_workers_search_once_and_do_not_plan_for_each_task(total):
    counts = lambda: at.stats().searches, _core.count_plans
    rows = (500, 512, 513, 530) * 8  # on both sides of a power of two
    result = da.ones((sum(rows), 512), chunks=(rows, 512)).map_blocks(run_cells().twice)
    before = [total(count) for count in counts]
    assert result.sum().compute() == 2 * result.size
    searches, plans = np.subtract([total(count) for count in counts], before)
    assert searches == 1
    assert plans <= 16  # at worst, each of four threads meets each size when it is new


def test_a_token_follows_the_code_and_nothing_else():
    def token(kernel):
        return dask.tokenize.tokenize(kernel, ensure_deterministic=True)

    smooth, again = (run_cells(numbers=iter("abc")).smooth for _ in range(2))
    first = token(smooth)
    smooth(field(4, 4))
    assert token(smooth) == token(again) == first
    if Version(cloudpickle.__version__) >= Version("3.1.3"):  # older ones send a cell's name too
        assert token(run_cells().smooth) == first
    edited = run_cells([cell.replace("- 4 * u", "+ 4 * u") for cell in CELLS]).smooth
    assert len({first, token(edited), token(smooth.with_options(fastmath=True))}) == 3


def test_two_versions_of_a_helper_in_one_graph(total):
    u, edited = field(8, 8), [cell.replace("- 4 * u", "+ 4 * u") for cell in CELLS]
    kernels = run_cells().smooth, run_cells(edited).smooth
    results = dask.compute(*(da.from_array(u).map_blocks(each) for each in kernels))
    assert_allclose(results[1] - results[0], 2 * u, atol=1e-6)


@pytest.mark.parametrize("chunks", [None, {"y": 4}], ids=["numpy", "dask"])
def test_apply_ufunc_with_core_dimensions_and_two_results(total, chunks):
    integrals = run_cells().integrals
    f = xr.DataArray(field(7, 6, 5), dims=("z", "y", "x"), coords={"z": np.arange(7.0) ** 2})
    f = f.chunk(chunks) if chunks else f
    running, whole = xr.apply_ufunc(
        integrals,
        f,
        f.z,
        input_core_dims=[["z"], ["z"]],
        output_core_dims=[["z"], []],
        kwargs={"scale": 2},
        dask="parallelized",
    )
    expected = (2 * f * f.z.diff("z")).cumsum("z").transpose("y", "x", "z")
    assert running.dtype == whole.dtype == np.float32
    assert_allclose(running[..., 1:], expected, rtol=1e-6)
    assert_allclose(whole, expected[..., -1], rtol=1e-6)


@pytest.mark.parametrize("wrap", [da.from_array, xr.DataArray])
def test_a_direct_call_says_what_to_do(wrap):
    with pytest.raises(TypeError, match=r"map_blocks or xarray\.apply_ufunc"):
        run_cells().twice(wrap(field(3)))
