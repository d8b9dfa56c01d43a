"""Arrays of every library and layout give NumPy's result, or are refused by name."""

import gc
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from fake_cuda import with_fake_driver
from libraries import ROUTES, DLPackOnly, InterfaceOnly, Numba, NumPy, PyOpenCL, same_view
from numpy.testing import assert_array_equal
from plain_kernels import add, increment, scale

import autotune as at
from autotune import _core
from autotune.runtime.views import as_numpy

ROWS, COLUMNS = 12, 20
SIZE = 4 * ROWS * COLUMNS
LAYOUTS = {
    "C": lambda flat: flat[: ROWS * COLUMNS].reshape(ROWS, COLUMNS),
    "F": lambda flat: flat[: ROWS * COLUMNS].reshape(COLUMNS, ROWS).T,
    "reversed": lambda flat: flat[: ROWS * COLUMNS].reshape(ROWS, COLUMNS)[::-1, ::-1],
    "sliced": lambda flat: flat.reshape(2 * ROWS, 2 * COLUMNS)[1::2, 3 : 3 + COLUMNS],
    "broadcast": lambda flat: np.ndarray((ROWS, COLUMNS), flat.dtype, flat, 0, (0, flat.itemsize)),
}
OPERANDS = [("C", "F", "C"), ("reversed", "sliced", "reversed"), ("broadcast", "F", "sliced")]


def check_add(library, wrap, layouts):
    flats = [np.arange(SIZE, dtype="float32") * factor for factor in (1, 1000, -1)]
    memories = [library.put(flat) for flat in flats]
    x, y, out = views = [LAYOUTS[name](flat) for name, flat in zip(layouts, flats, strict=True)]
    theirs = [wrap(same_view(library, *pair)) for pair in zip(memories, views, strict=True)]
    out[...] = x + y
    for _ in range(3):  # cold; then through the core's own reader, where it has one; then warm
        add(*theirs)
        for memory, flat in zip(memories, flats, strict=True):
            assert_array_equal(library.get(memory), flat)


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def compile_once(cache_dir, shared_cache, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_CACHE_DIR", str(shared_cache))


@pytest.mark.parametrize("layouts", OPERANDS, ids="-".join)
@pytest.mark.parametrize("route", ROUTES)
def test_every_route_takes_every_layout(route, layouts):
    make_library, wrap = ROUTES[route]
    library = make_library()
    if not library.has_negative_strides:
        layouts = ["F" if name == "reversed" else name for name in layouts]
    check_add(library, wrap, layouts)


@pytest.mark.parametrize("layouts", OPERANDS, ids="-".join)
def test_numpy_arrays_are_staged_with_their_layout(device, layouts):
    check_add(NumPy(), np.asarray, layouts)


def test_staging_keeps_overlap_and_brings_back_only_what_is_written(device):
    @at.kernel
    def twice(first, second, out):
        for i in at.grid(first):
            first[i] = 7
        for i in at.grid(out):
            out[i] = second[i]

    flat = np.arange(24.0)
    second = flat[4:12]
    second.flags.writeable = False
    twice(flat[:8], second, flat[13:21])
    assert_array_equal(flat, [*[7] * 8, *range(8, 13), 7, 7, 7, 7, *range(8, 12), 21, 22, 23])


@pytest.mark.parametrize("route", ["numpy", "torch-cpu", "pyopencl", "cupy", "torch-cuda"])
def test_dtypes_and_empty_arrays(route):
    library = ROUTES[route][0]()
    for dtype in ("uint8", "int64", "float16", "complex64"):
        memory = library.put(np.arange(5).astype(dtype))
        increment(memory)
        increment(memory[:0])
        assert_array_equal(library.get(memory), np.arange(1, 6).astype(dtype), strict=True)


def test_a_new_array_at_an_old_address_is_read_afresh(device):
    memory, out = np.arange(64, dtype="int32"), np.zeros(64)
    identities = set()
    for dtype, step, length in [("int32", 1, 16), ("int32", 2, 16), ("uint8", 1, 16)] * 2:
        x = np.ndarray(length, dtype, memory, 0, (step * np.dtype(dtype).itemsize,))
        scale(x, out[:length])
        assert_array_equal(out[:length], 2 * x)
        identities.add(id(x))
        memory += 1
        del x
    assert len(identities) < 6, "no id came twice, so nothing was shown"


def test_an_array_that_changes_in_place_is_read_afresh():
    x = np.zeros(12)
    increment(x)
    x.resize(4000, refcheck=False)
    increment(x)
    assert_array_equal(x, [2] * 12 + [1] * 3988)
    x.flags.writeable = False
    with pytest.raises(ValueError, match=r"'x'.*read-only"):
        increment(x)


@pytest.mark.parametrize("wrap", [np.asarray, DLPackOnly, InterfaceOnly])
def test_a_call_keeps_no_array_alive(device, wrap):
    x = np.zeros(100)
    watch = weakref.ref(x)
    gc.disable()  # a cycle would hold a GPU's memory for who knows how long
    try:
        increment(wrap(x))
        del x
        assert watch() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("wrap", [np.asarray, DLPackOnly, InterfaceOnly])
def test_read_only_arrays_are_inputs_only(wrap):
    x, out = np.ones(8), np.zeros(8)
    x.flags.writeable = False
    scale(wrap(x), out)
    assert_array_equal(out, 2)
    with pytest.raises(ValueError, match=r"'out'.*read-only"):
        scale(out, wrap(x))
    assert_array_equal(x, 1)


def test_an_interface_whose_data_is_a_buffer():
    class Image:
        def __init__(self):
            self.__array_interface__ = {"version": 3, "shape": (3,), "typestr": "|u1"}
            self.__array_interface__["data"] = b"\x01\x02\x03"

    out = np.zeros(3)
    scale(Image(), out)
    assert_array_equal(out, [2, 4, 6])


def test_a_misaligned_array_can_only_be_read(device):
    @at.kernel
    def clear_and_sum(octets, x):
        octets[:] = 0
        return x.sum()

    octets, out = np.zeros(33, "u1"), np.zeros(4)
    for x in (octets[1:].view("f8"), np.zeros(4, "f8,u1")["f0"]):
        x[:] = range(4)
        scale(x, out)
        assert_array_equal(out, 2 * x)
        with pytest.raises(ValueError, match=r"(?s)read-only.*misaligned"):
            scale(out, x)
    with pytest.raises(ValueError, match=r"(?s)'octets'.*read-only.*overlaps"):
        clear_and_sum(octets, octets[1:].view("f8"))


REFUSED = {
    "masked": (np.ma.array(np.ones(4), mask=[0, 1, 0, 0]), TypeError, "mask"),
    "swapped": (np.ones(4, ">f8"), ValueError, "byte"),
    "object": (np.ones(4, object), TypeError, "object"),
    "long double": (np.ones(4, np.longdouble), TypeError, "float128"),
    "time": (np.ones(4, "m8[s]"), TypeError, "timedelta"),
    "list": ([1.0] * 4, TypeError, "list"),
    "class": (np.float32, TypeError, "got type"),
    "none": (None, TypeError, "NoneType"),
    "13 axes": (np.ones((1,) * 13), ValueError, "at most 12 axes"),
    "huge int": (2**64, OverflowError, "64 bits"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_read_is_refused_by_name(case):
    value, kind, cause = REFUSED[case]
    out = np.zeros(4)
    with pytest.raises(kind, match=f"argument 'x'.*{cause}"):
        scale(value, out)
    assert not out.any()


def test_a_wrong_rank_or_size_names_the_argument(device):
    out = np.zeros((4, 4))
    with pytest.raises((TypeError, ValueError, IndexError, at.KernelError), match="'x'"):
        scale(np.ones(4), out)
    with pytest.raises(IndexError, match="'x'"):
        scale(np.ones((4, 3)), out)
    assert not out.any()


def test_arguments_bind_as_in_python():
    x, out = np.ones(3), np.zeros(3)
    for arguments, keywords, expected in [((x, out), {}, 2), ((x,), {"factor": 5, "out": out}, 5)]:
        scale(*arguments, **keywords)
        assert_array_equal(out, expected)
    for keywords, cause in [({"x": x}, "multiple values"), ({"gain": 1}, "gain")]:
        with pytest.raises(TypeError, match=cause):
            scale(x, out, **keywords)
    with pytest.raises(TypeError, match="'out'"):
        scale(x)


@pytest.mark.parametrize("route", ["pyopencl", "cupy", "torch-cuda"])
def test_mixed_devices_are_refused(route):
    out = np.zeros(4)
    with pytest.raises(ValueError, match=r"argument 'out'.*like 'x'.*the CPU"):
        scale(ROUTES[route][0]().put(np.ones(4)), out)
    assert not out.any()


def test_pyopencl_sub_buffers_overlap_through_their_parent():
    library = PyOpenCL()
    whole = library.put(np.zeros(4096, "float32"))
    part = library.array.Array(library.queue, 1024, "float32", data=whole.data[4096:8192])
    with pytest.raises(ValueError, match="'out'"):
        scale(whole[1023:2047], part)
    increment(part)
    assert_array_equal(np.flatnonzero(whole.get()), np.arange(1024, 2048))
    with pytest.raises(ValueError, match=r"'x'.*no queue"):
        increment(whole.with_queue(None))


def test_the_core_reads_cupy_arrays_without_python(cupy, monkeypatch):
    x = cupy.empty((3, 5)).T[::-1]
    at.layout(x)
    monkeypatch.delattr("autotune.runtime.arrays._describe")
    with cupy.cuda.Stream() as stream:
        view = _core.read(x, "x")
    assert (view.offset, view.strides, view.stream) == (x.data.ptr, (-1, 5), stream.ptr)


def jax_device(jax, platform):
    try:
        return jax.devices(platform)[0]
    except RuntimeError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("route", ["numpy", "cupy"])
def test_jax_arrays_are_inputs(jax, route):
    library = ROUTES[route][0]()
    place = jax_device(jax, "cpu" if route == "numpy" else "gpu")
    values = np.arange(12, dtype="float32").reshape(3, 4)
    x, out = jax.device_put(values, place), library.put(np.zeros((3, 4), "float32"))
    scale(x, out)
    assert_array_equal(library.get(out), 2 * values)
    with pytest.raises(ValueError, match=r"'out'.*read-only"):
        scale(out, x)
    with pytest.raises(ValueError, match=r"'out'.*read-only.*scale\.pure"):
        jax.jit(lambda x: scale(x, out))(x)
    with pytest.raises(TypeError, match=r"'x'.*traced"):
        jax.jit(lambda x: scale.explain(x, out))(x)
    x.delete()
    with pytest.raises(ValueError, match=r"'x'.*deleted"):
        scale(x, out)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("route", ["numpy", "cupy"])
def test_jax_arrays_in_another_axis_order(jax, route, dtype):
    library = ROUTES[route][0]()
    values, x = permuted_jax_array(jax, "cpu" if route == "numpy" else "gpu", dtype)
    out = library.put(np.zeros(values.shape, "float32"))
    scale(x, out)
    assert_array_equal(library.get(out), 2 * values)


def permuted_jax_array(jax, platform, dtype):
    from jax.experimental.layout import Format, Layout

    sharding = jax.sharding.SingleDeviceSharding(jax_device(jax, platform))
    values = np.arange(24, dtype="float32").reshape(2, 3, 4)
    x = jax.device_put(values, sharding).astype(dtype)
    return values, jax.device_put(x, Format(Layout((1, 2, 0)), sharding))


def relabelled(jax, array, platform, version):
    """The same memory, which claims to be on another platform."""
    client = SimpleNamespace(platform_version=version)
    device = SimpleNamespace(platform=platform, client=client, local_hardware_id=3)

    class Relabelled:
        __class__ = type(array)

        def __getattr__(self, name):
            return getattr(array, name)

        def block_until_ready(self):
            return self

        def devices(self):
            return [device]

    assert isinstance(Relabelled(), jax.Array)
    return Relabelled()


def test_a_bfloat16_jax_array_on_a_gpu_is_read_as_it_lies(jax):
    values, x = permuted_jax_array(jax, "cpu", "bfloat16")
    view = _core.read(relabelled(jax, x, "gpu", "PJRT C API\ncuda 13000"), "x")
    assert (view.place, view.readonly, view.strides) == (("cuda", 3), True, (1, 8, 2))
    assert_array_equal(as_numpy(view).view(x.dtype).astype("float32"), values)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("platform", "version"), [("gpu", "rocm 60400"), ("tpu", "")])
def test_jax_arrays_of_other_platforms_are_refused(jax, platform, version, dtype):
    x = relabelled(jax, permuted_jax_array(jax, "cpu", dtype)[1], platform, version)
    with pytest.raises(ValueError, match=f"'x'.*CPU or a CUDA GPU.*{version or platform}"):
        scale(x, np.zeros(x.shape))


def test_cupy_for_rocm_is_refused(monkeypatch):
    cuda = SimpleNamespace(runtime=SimpleNamespace(is_hip=True))
    cupy = SimpleNamespace(ndarray=type("ndarray", (), {}), cuda=cuda)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    with pytest.raises(ValueError, match=r"'x'.*ROCm"):
        increment(cupy.ndarray())


class Managed(np.ndarray):
    """As in Numba, views have the type but not the interface."""

    @classmethod
    def mapped_to(cls, on_gpu):
        interface = on_gpu.__cuda_array_interface__
        array = np.zeros(interface["shape"], interface["typestr"]).view(cls)
        array.__cuda_array_interface__ = interface
        return array


@with_fake_driver
def test_managed_arrays_and_their_views_run_on_their_stream(driver):
    side = driver.stream(gpu=1)
    on_gpu = driver.array(64, gpu=1, stream=side)
    x, out = Managed.mapped_to(on_gpu), driver.array(16, gpu=1, stream=side)
    for view, skipped in [(x[:16], 0), (x[8:][8::2][:16], 16)] * 2:
        scale(view, out)
        *_, launch, finish = driver.log("launch", "finish")
        assert launch[:4] == ("launch", 1, side, on_gpu.address + 4 * skipped)
        assert finish[:3] == ("finish", 1, side), "the host may read it next"
    increment(x)
    assert [each.subject for each in driver.log("launch")] == [on_gpu.address]
    increment(copy := x.copy())
    assert (driver.log("launch"), copy.sum()) == ([], 64)


@with_fake_driver
def test_a_managed_array_beside_a_numpy_array_runs_on_the_cpu(driver):
    x = Managed.mapped_to(driver.array(8, stream=driver.stream()))
    for value in (1, 2):
        scale(np.full(8, value), x)
        assert (driver.log("launch"), x.tolist()) == ([], [2 * value] * 8)
    driver.fail(1, "cuCtxSynchronize")  # shows that it first waits for the GPU
    with pytest.raises(at.DeviceError, match="cuCtxSynchronize"):
        scale(np.zeros(8), x)
    assert x.all()


@pytest.mark.parametrize("kind", ["managed_array", "mapped_array"])
def test_numbas_own_managed_arrays(kind):
    library = Numba()
    x = getattr(library.cuda, kind)(64, "float32", stream=library.cuda.stream())
    np.asarray(x)[:] = 0
    scale(library.put(np.ones(32, "float32")), x[1::2])
    increment(x)
    scale(x, out := np.zeros(64))
    assert_array_equal(out, [2, 6] * 32)
