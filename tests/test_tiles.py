"""The fast paths that only long launches get, against the plain loop."""

import numpy as np
import pytest

import autotune as at
from autotune.loops import candidates


@pytest.fixture(autouse=True)
def every_launch_is_long(monkeypatch):
    monkeypatch.setattr(candidates, "_SHORT_ON_CPU", 0)
    monkeypatch.setattr(candidates, "_SHORT_ON_GPU", 0)


def pinned(kernel, tile, block=(8, 2, 2)):
    names = ("tile_x", "tile_y", "tile_z", "block_x", "block_y", "block_z")
    return kernel.with_options(config=dict(zip(names, (*tile, *block), strict=True)))


@at.kernel
def divide(x, c, by_argument, by_constant):
    for i in at.grid(x):
        by_argument[i] = x[i] / c
        by_constant[i] = x[i] / 6


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_division_in_a_tile_is_correctly_rounded(device, dtype):
    info, random = np.finfo(dtype), np.random.default_rng(0)
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, info.max, info.tiny, 1.0]
    x = np.concatenate(
        [
            np.repeat(np.array(edges, dtype), 8),
            np.arange(256, dtype=dtype) * info.smallest_subnormal,  # with ties, divided by 6
            random.standard_normal(20_000).astype(dtype),
            np.exp2(np.linspace(info.minexp - 20, info.maxexp - 1, 20_000)).astype(dtype),
        ]
    )
    bits = f"u{x.itemsize}"
    for c in (3.0, -7.3, 1e-30, 1e30, 0.0, np.inf, float(info.max), float(info.smallest_subnormal)):
        results = np.empty_like(x), np.empty_like(x)
        pinned(divide, (4, 1, 1))(x, c, *results)
        with np.errstate(all="ignore"):
            for result, expected in zip(results, (x / c, x / 6), strict=True):
                numbers = ~np.isnan(expected)
                np.testing.assert_array_equal(np.isnan(result), ~numbers)
                np.testing.assert_array_equal(
                    result[numbers].view(bits), expected[numbers].view(bits)
                )


@at.kernel
def cross(src, dst):
    for i, j, k in at.grid(dst, halo=1):
        dst[i, j, k] = (
            src[i - 1, j, k] + src[i, j + 1, k] + src[i, j, k - 1] + src[i, j, k + 1]
        ) / 3


@pytest.mark.parametrize("tile", [(1, 1, 1), (1, 1, 2), (4, 2, 2)])
def test_rows_that_start_anywhere_in_a_sector(device, tile):
    for start in (0, 3, 5):
        src = np.random.default_rng(start).random((7, 9, 43), np.float32)[:, :, start:]
        whole, expected = np.zeros((2, 7, 9, 43), np.float32)
        pinned(cross, tile)(src, whole[:, :, start:])
        cross.py_func(src, expected[:, :, start:])
        np.testing.assert_array_equal(whole, expected)


@at.kernel
def reverse_fields(src, dst):
    for p in at.grid(dst.shape[:-1], halo=1):
        for q in range(5):
            dst[*p, q] = src[*p, 4 - q] + q


@pytest.mark.parametrize("shape", [(4, 7, 21), (4, 3, 5, 11)])
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_structures_are_stored_through_shared_memory(device, shape, dtype):
    src = np.random.default_rng(0).integers(0, 100, (*shape, 5)).astype(dtype)
    dst, expected = np.zeros((2, *src.shape), dtype)
    kernel = pinned(reverse_fields, (1, 1, 1))
    kernel(src, dst)
    reverse_fields.py_func(src, expected)
    np.testing.assert_array_equal(dst, expected)
    assert ("stage[" in kernel.explain(src, dst)[0].source) == (device != "cpu")


@at.kernel
def add(a, b, out):
    for p in at.grid(out):
        out[p] = a[p] + b[p]


@pytest.mark.parametrize("shape", [(44, 52), (20, 3, 36), (12, 3, 5, 24)])
@pytest.mark.parametrize(("dtype", "width"), [(np.float32, 4), (np.float64, 2)])
def test_crossing_loads_are_exchanged_through_shared_memory(device, shape, dtype, width):
    random = np.random.default_rng(0)
    ragged = (slice(-1), ..., slice(-3))
    a, b = random.random(shape, dtype)[ragged], random.random(shape[::-1], dtype).T[ragged]
    for block in [(8, 4, 1), (3, 5, 2)]:
        whole, expected = np.zeros((2, *shape), dtype)
        kernel = pinned(add, (width, width, 1), block)
        kernel(a, b, whole[ragged])
        expected[ragged] = a + b
        np.testing.assert_array_equal(whole, expected)
    assert ("stage[" in kernel.explain(a, b, whole[ragged])[0].source) == (device != "cpu")


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float64])
def test_the_cpu_streams_whole_lines_and_stores_the_rest(dtype):
    random = np.random.default_rng(0)
    src = random.integers(0, 50, (4, 5, 333, 5)).astype(dtype)
    for source in (src, np.moveaxis(np.moveaxis(src, -1, 0).copy(), 0, -1)):
        dst, expected = np.zeros_like(source), np.zeros_like(source)
        kernel = reverse_fields.with_options(config={"repeat": 128, "block_x": 200, "block_y": 2})
        kernel(source, dst)
        reverse_fields.py_func(source, expected)
        np.testing.assert_array_equal(dst, expected)
        assert "at_stream(" in kernel.explain(source, dst)[0].source
