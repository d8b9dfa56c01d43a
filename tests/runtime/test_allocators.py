"""A call's results and temporaries, in each library's memory."""

import gc
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from conftest import import_framework
from fake_cuda import with_fake_driver
from libraries import ROUTES
from numpy.testing import assert_array_equal
from whole_programs import doubled, halve_until_small, smooth

import autotune as at

OWN_RESULTS = ("numpy", "torch-cpu", "pyopencl", "cupy", "torch-cuda")
# A square of float64 that fills the address space, so that no system can overcommit it.
TOO_LONG = 2**22 - 1


@at.kernel(tune=False)
def several(x, n):
    return x + 1, (x.sum(), n + 1, None)


@at.kernel(tune=False)
def with_table(x, n):
    x[0] = 1
    table = np.zeros((n, n), x.dtype)
    for i in at.grid(x):
        table[int(x[i]), i] += 1  # no fusion can do without it
    x[1:] = table[0, 0]


@pytest.mark.parametrize("route", OWN_RESULTS)
def test_results_are_of_the_first_arrays_library(route):
    library, flat = ROUTES[route][0](), np.arange(6, dtype=np.float32)
    x = library.put(flat)
    y, (total, n, nothing) = several(x, 4)
    assert type(y) is type(x)
    assert type(total) is (np.float32 if route == "numpy" else type(x))
    assert (library.get(total), type(n), n, nothing) == (15, int, 5, None)
    assert_array_equal(library.get(y), flat + 1)
    assert tuple(doubled(library.put(flat[:0])).shape) == (0,)


@pytest.mark.parametrize("route", ROUTES)
def test_any_library_may_need_temporaries(route):
    make, wrap = ROUTES[route]
    library, expected = make(), np.arange(50.0) ** 2
    memory = library.put(expected)
    smooth(wrap(memory), 5)
    smooth.py_func(expected, 5)
    assert_array_equal(library.get(memory), expected)


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 2, 0), (2, 0, 1)])
def test_a_result_is_laid_out_like_its_operand(device, axes):
    x = np.arange(24.0).reshape(2, 3, 4).transpose(axes)
    y = doubled(x)
    assert y.strides == x.strides
    assert_array_equal(y, 2 * x)


def test_a_kernel_without_arrays_gives_numpys(device):
    @at.kernel(tune=False)
    def squares(n):
        return np.arange(n) ** 2

    for n in (5, 0, 70):
        assert_array_equal(squares(n), np.arange(n) ** 2, strict=True)


def test_jax_gets_its_own_arrays(jax):
    x = jax.numpy.arange(6.0).reshape(2, 3)
    first, second = doubled(x), doubled(x + 1)
    assert isinstance(first, jax.Array) and first.devices() == x.devices()
    assert_array_equal([first, second], [2 * x, 2 * x + 2])


@pytest.mark.parametrize("n", [TOO_LONG, 2**32])
@pytest.mark.parametrize("route", OWN_RESULTS)
def test_a_lack_of_memory_changes_nothing(route, n):
    library = ROUTES[route][0]()
    with_table(library.put(np.zeros(4)), 10)
    x = library.put(np.zeros(4))
    with pytest.raises(MemoryError):
        with_table(x, n)
    assert not library.get(x).any()


def test_pyopencl_is_not_asked_for_more_than_its_device_has():
    library, asked = ROUTES["pyopencl"][0](), []
    x = library.put(np.zeros(4))
    x.allocator = asked.append
    with pytest.raises(MemoryError, match=f"the device has {x.queue.device.global_mem_size}"):
        with_table(x, TOO_LONG)
    assert not asked


def test_pytorchs_lack_of_memory_is_still_its_own():
    @at.kernel(tune=False)
    def table(x, n):
        return np.zeros((n, n), x.dtype)

    with pytest.raises(MemoryError, match=rf"float64\[{TOO_LONG}, {TOO_LONG}\]") as raised:
        table(import_framework("torch").zeros(1, dtype=float), TOO_LONG)
    assert isinstance(raised.value, RuntimeError)


@pytest.mark.parametrize("route", ["numpy", "torch-cpu", "cupy", "torch-cuda"])
def test_a_warm_call_runs_no_python_of_ours(route):
    x, files = ROUTES[route][0]().put(np.ones(8)), []
    for _ in range(2):
        several(x, 1)
    sys.setprofile(lambda frame, *_: files.append(frame.f_code.co_filename))
    several(x, 1)
    sys.setprofile(None)
    assert not [file for file in files if file.startswith(at.__path__[0])]


def test_nothing_but_the_caller_holds_a_result(device):
    result = weakref.ref(doubled(np.ones(8)))
    assert result() is None


@with_fake_driver
def test_staging_copies_no_temporary_and_no_unfilled_result(driver):
    x = np.ones(1000)
    with at.configure(device="cuda"):
        for kernel, arguments in ((doubled, ()), (smooth, (5,))):
            kernel(x, *arguments)
            assert [each.size for each in driver.log("copy")] == [x.nbytes] * 2
    assert driver.live["memory"] == 0


@with_fake_driver
def test_an_array_of_no_known_library(driver):
    stream = driver.stream()
    x = driver.array(64, stream=stream)
    smooth(x, 5)
    assert driver.log()[-1][:3] == ("finish", 0, stream), "before the arena is freed"
    assert driver.live["memory"] == 1
    with pytest.raises(TypeError, match="cannot make a Array; pass a CuPy array"):
        doubled(x)


def imitate_cupy(driver, stream):
    """Its type of array, which notes those that are made and the GPU that was current then."""

    class Array:
        made = []  # noqa: RUF012
        transpose = None

        def __init__(self, shape, dtype):
            self.made.append((weakref.ref(self), driver.current))
            self.shape, self.dtype, self.strides = shape, dtype, (dtype.itemsize,)
            self.data = SimpleNamespace(ptr=pool.address + 4096 * len(self.made), device_id=0)

    pool, current = driver.array(2**16), SimpleNamespace(ptr=stream)
    runtime = SimpleNamespace(is_hip=False)
    cuda = SimpleNamespace(runtime=runtime, get_current_stream=lambda _: current)
    sys.modules["cupy"] = SimpleNamespace(ndarray=Array, cuda=cuda)
    return Array


@with_fake_driver
def test_a_librarys_arena_is_given_back_only_when_that_is_safe(driver):
    own, other = driver.stream(), driver.stream()
    array = imitate_cupy(driver, own)
    x = array((64,), np.dtype(float))
    with driver.on(1):
        smooth.with_options(stream=other)(x, 5)
    log = [
        (each.what, each.stream, each.subject) for each in driver.log("wait", "launch", "finish")
    ]
    assert (log[0], log[-1]) == (("wait", other, own), ("wait", own, other))
    arena, gpu = array.made[-1]
    assert (arena(), gpu) == (None, 0)
    with driver.capture(own):
        smooth(x, 5)
        with pytest.raises(at.DeviceError, match="cannot wait"):
            halve_until_small(x)
    gc.collect()
    assert array.made[2][0]() is not None


def test_temporaries_outlive_a_call_on_another_stream(cupy):
    expected, other = np.arange(2.0**20) % 7, cupy.cuda.Stream(non_blocking=True)
    u = cupy.asarray(expected)
    smooth.with_options(stream=other)(u, 50)
    for _ in range(20):
        cupy.full(u.nbytes, 255, np.uint8)  # would reuse the arena at once
    smooth.py_func(expected, 50)
    assert_array_equal(u.get(), expected)


def test_a_captured_call_keeps_its_temporaries(cupy):
    expected, stream = np.arange(1000.0) % 7, cupy.cuda.Stream(non_blocking=True)
    with stream:
        u = cupy.asarray(expected)
        smooth(u.copy(), 4)
        stream.begin_capture()
        smooth(u, 4)
        with pytest.raises(at.DeviceError, match="cannot wait"):
            halve_until_small(u)
        graph = stream.end_capture()
        gc.collect()
        bystanders = [cupy.ones(size) for size in range(1, 1200, 32)]
        graph.launch(stream)
        smooth.py_func(expected, 4)
        assert_array_equal(u.get(), expected)
        assert all(each.get().min() == each.get().max() == 1 for each in bystanders)


def test_a_result_that_pytorch_captures_is_filled_by_each_replay(torch):
    x, graph = torch.ones(100, device="cuda"), torch.cuda.CUDAGraph()
    doubled(x)
    with torch.cuda.graph(graph):
        y = doubled(x)
    x.fill_(4)
    graph.replay()
    assert y.tolist() == [8] * 100
