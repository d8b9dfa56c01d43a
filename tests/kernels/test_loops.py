"""The statements of the language, compiled, and the calls that are refused."""

import math

import numpy as np
import pytest
from oracle import TILED, agree, load, noise

import autotune as at
from autotune import _core
from autotune.runtime import devices

VELOCITIES = ((0, 0), (0, 1), (1, 0), (-1, -1))
WEIGHTS = np.array([[0.5, np.inf], [-0.25, np.nan]], "float32")
PHASES = (1 + 0j, 1j, -0.5 - 2j)
ENDS = np.array([-(2**63), 2**63 - 1])


@at.kernel
def scale(x, y, factor=2):
    for i, j in at.grid(y):
        y[i, j] = factor * x[i, j]


@at.func
def collatz(n, most):
    steps = 0
    while n != 1:
        if steps == most:
            return -1, n
        n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
    return steps, n


def test_control_flow(device):
    @at.kernel
    def wander(x, y):
        for i, j in at.grid(x):
            if x[i, j] % 5 == 0:
                continue
            steps, last = collatz(int(x[i, j]), most=20)
            for k in range(j, -3, -2):
                if k == i:
                    break
                elif k % 3 and i:
                    continue
                steps += k
            for k in range(i, j, i - 3 or 5):
                last += k
            y[i, j] = 1000 * steps + last

    agree(wander, noise((7, 19), "uint8"), np.zeros((7, 19), "int64"), configs=[None, TILED])


def test_tables(device):
    @at.kernel
    def look_up(f, y, z, ends):
        for i, j in at.grid(y, halo=1):
            total = 0
            for q, (di, dj) in enumerate(VELOCITIES):
                total += f[i - di, j - dj, q]
            y[i, j] = total * WEIGHTS[i % 2, j % 2] + VELOCITIES[j % 4][i % 2]
            z[i, j], ends[i, j] = PHASES[j % 3], ENDS[j % 2]

    outputs = (np.zeros((6, 21), dtype) for dtype in ("float32", "complex64", "int64"))
    agree(look_up, noise((6, 21, 4)), *outputs, configs=[TILED], tolerance=1e-6)


def test_local_arrays_start_as_zeros(device):
    @at.kernel
    def most_common(x, y):
        n = x.shape[1]
        for i in at.grid(len(x)):
            counts, halves, seen = at.local(n, np.int8), at.local(2, np.float16), at.local(3, bool)
            for k in range(n):
                counts[x[i, k] % n] += 1
                halves[k % 2] += 1
                seen[x[i, k] % 3] = True
            y[i] = counts[i % n] + halves[i % 2] + seen[2]

    agree(most_common, noise((23, 40), "uint8"), np.zeros(23), configs=[None, TILED])


def test_the_largest_local_array(device):
    @at.kernel
    def spread(y):
        for i in at.grid(y):
            work = at.local(4096, np.float64)
            for k in range(i % 7):
                work[k * i % 4096] += k
            y[i] = work[i] + work[0]

    agree(spread, np.zeros(3000))


def test_a_range_that_ends_at_the_last_integer(device):
    @at.kernel
    def count(ranges, y):
        for i in at.grid(y):
            for _ in range(ranges[i, 0], ranges[i, 1], ranges[i, 2]):
                y[i] += 1

    low, high = ENDS.tolist()
    ranges = [(high - 8, high, 3), (low + 6, low, -3), (low + 7, low, -3), (9, low, low), (1, 7, 2)]
    agree(count, np.array(ranges), np.zeros(5))


def test_long_and_deep_expressions(device, tmp_path):
    terms = " + ".join(f"x[i + {n}]" for n in range(343))
    horner = "1 + x[i] * (" * 90 + "1" + ")" * 90
    source = f"def kernel(x, y):\n    for i in at.grid(y):\n        y[i] = {terms} + {horner}\n"
    agree(load(tmp_path, source), noise(350, "int32"), np.zeros(8, "int32"))


def test_several_loops_and_the_code_around_them(device):
    @at.kernel
    def normalise(x, total, passes):
        n = len(x)
        for _ in range(passes):
            total[0] = 0
            for i in at.grid(n):
                total[0] += x[i] ** 2
            total[0] = math.sqrt(total[0] / n)
            if passes > 1:
                for i in at.grid(n):
                    x[i] = x[i] / total[0] + 1 / n

    for passes in (1, 3):
        agree(normalise, noise(50, "float64"), np.ones(1), passes, tolerance=1e-13)


def test_names_that_c_reserves(device):
    @at.kernel
    def kernel(float, p0, fault, π):
        for int, x0 in at.grid(float):
            local, done1, float64 = float[int, x0], p0[int, x0], π
            fault[int, x0] = local * float64 - done1

    agree(kernel, noise((3, 9)), noise((3, 9)), np.zeros((3, 9), "float32"), 2, configs=[TILED])


def test_a_new_scalar_or_size_compiles_nothing(device, spent):
    @at.kernel
    def affine(x, y, slope, count, start):
        for i in at.grid(range(start, len(y) - start)):
            y[i] = slope * x[i + start] + count

    agree(affine, noise(64), np.zeros(64, "float32"), 2.0, 1, 1)
    assert spent().compiles == 1
    for size, *scalars in [(64, 0.5, 2**40, 1), (64, -4.0, -1, 3), (90, 0.0, 7, 2)]:
        agree(affine, noise(size), np.zeros(size, "float32"), *scalars)
    assert spent().compiles == 0


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"x": np.ones(4)}, (TypeError, ValueError), "'x'"),
        ({"x": np.ones((4, 4), "U1")}, TypeError, "'x': expected one of the dtypes"),
        ({"x": np.ones((4, 4), ">f8")}, ValueError, "'x': expected native byte order"),
        ({"y": np.ones(129, "uint8")[1:].view(float).reshape(4, 4)}, ValueError, "(?s)'y'.*align"),
        ({"x": np.ones((4, 3))}, IndexError, "'x'"),
        ({"x": [[1.0]]}, TypeError, "'x': expected an array or a number, got list"),
        ({"x": 1.0}, TypeError, "'x'"),
        ({"x": np.ones((4, 4), complex)}, (TypeError, at.KernelError), "'y'"),
        ({"factor": np.ones(4)}, TypeError, "'factor'"),
        ({"factor": "2"}, TypeError, "'factor'"),
        ({"factor": 2**70}, OverflowError, "'factor'"),
        ({"y": np.broadcast_to(0.0, (4, 4))}, ValueError, "'y' is read-only"),
        ({"z": 1}, TypeError, "'z'"),
    ],
)
def test_an_error_names_the_argument_and_changes_nothing(device, change, error, message):
    y = np.zeros((4, 4))
    with pytest.raises(error, match=message):
        scale(**{"x": np.ones((4, 4)), "y": y} | change)
    assert not y.any()


@pytest.mark.parametrize(
    "options",
    [
        {"block": (4096, 4096)},
        {"block": 0},
        {"config": {"block_x": 4096, "block_y": 4096}},
        {"config": {"tile_x": 3}},
        {"config": {"tile_y": 1000}},
        {"config": {"tiles": 1}},
    ],
    ids=str,
)
def test_a_wrong_block_or_configuration_is_refused(options, spent):
    with pytest.raises(ValueError, match=r"block|config"):
        scale.with_options(device="sm_90", **options).explain(np.ones((4, 4)), np.ones((4, 4)))
    assert spent().compiles == 0


def test_limits_are_refused_before_compiling(tmp_path, spent):
    @at.kernel
    def buffered(x):
        for i in at.grid(len(x)):
            row = at.local(x.shape[1], x.dtype)
            x[i, 0] = row[i]

    with pytest.raises(at.KernelError, match="may have 4096 elements, got 4097"):
        buffered(np.zeros((2, 4097)))

    count = 60
    names = [f"x{n}" for n in range(count)]
    terms = " + ".join(f"{name}[p]" for name in names)
    source = (
        f"def kernel(y, {', '.join(names)}):\n    for p in at.grid(y):\n        y[p] = {terms}\n"
    )
    arrays = [np.zeros((2,) * 7 + (n + 3,))[..., :2] for n in range(count + 1)]
    with pytest.raises(at.KernelError, match=f"at most {_core.MAX_SLOTS} pointers"):
        load(tmp_path, source)(*(x[::-1, :, ::-1, :, ::-1, :, ::-1] for x in arrays))
    assert spent().compiles == 0


@pytest.fixture
def modest_opencl(opencl, monkeypatch):
    """The OpenCL device, as if it lacked its optional features."""
    target = devices.open_place(("opencl", 0))._replace(has_float64=False, has_atomics64=False)
    monkeypatch.setitem(devices._machines, ("opencl", 0), target)
    with at.configure(device="opencl"):
        yield


def test_without_float64_python_floats_are_float32(modest_opencl):
    @at.kernel
    def wave(y, z, half, step):
        for i in at.grid(y):
            float64 = math.sin(i * step) + i / len(y)
            y[i], z[i], half[i] = float64, float64 * 1j, np.float16(i) + np.float16(step)
            y[i] += int(i * 0.5) + (1e-300, 0.5, 2.0)[i % 3]

    arguments = np.zeros(9, "float32"), np.zeros(9, "complex64"), np.zeros(9, "float16"), 0.25
    assert "double" not in wave.explain(*arguments)[0].source
    agree(wave, *arguments, tolerance=1e-6)


def test_a_missing_feature_is_named(modest_opencl):
    @at.kernel
    def count(total):
        for _ in at.grid(5):
            total[0] += 1

    with pytest.raises(at.DeviceError, match=r"lacks float64 \(cl_khr_fp64\)"):
        scale(np.ones((2, 2)), np.ones((2, 2), "float32"))
    with pytest.raises(at.DeviceError, match="lacks 64-bit atomics"):
        count(np.zeros(1, "int64"))
