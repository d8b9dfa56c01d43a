import ctypes
import functools
import importlib
import os

import fake_cuda
import pytest
from dialects import Dialect

import autotune as at
from autotune import _core
from autotune.ir.verify import verify
from autotune.passes import pipeline
from autotune.runtime import devices
from autotune.targets.cuda import compiler
from autotune.targets.cuda.whole import nvcc

BACK_ENDS = ("cpu", "opencl", "cuda")
IN_CI = bool(os.environ.get("CI"))

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # else JAX takes most of the GPU


@functools.cache
def absence(need):
    """Why a platform, or NVRTC, cannot be used here; None if it can."""
    try:
        if need != "nvrtc":
            _core.count_devices(need)
        if need in ("nvrtc", "cuda"):
            compiler.load_nvrtc()
    except at.Error as error:
        return str(error)
    return None


def require(need):
    """Skips the test without "cpu", "opencl", "cuda" or "nvrtc". CI must have all but a GPU."""
    if reason := absence(need):
        (pytest.fail if IN_CI and need != "cuda" else pytest.skip)(reason)


def import_framework(name):
    """A large library, such as PyTorch or Dask, which only CI must have."""
    return importlib.import_module(name) if IN_CI else pytest.importorskip(name)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    """Loading a library built with -ffast-math, as pystencils' are, flushes subnormals from then
    on. This is no fixture, since those of a wider scope would run before it."""
    libm, saved = ctypes.CDLL("libm.so.6"), ctypes.create_string_buffer(256)
    libm.fegetenv(saved)
    try:
        return (yield)
    finally:
        libm.fesetenv(saved)


@pytest.fixture(autouse=True, scope="session")
def every_step_is_verified():
    with pipeline.observed(lambda step, level: verify(level)):
        yield


@pytest.fixture(autouse=True)
def cache_dir(tmp_path, monkeypatch):
    """Every test starts with a cold cache and no options."""
    for name in [name for name in os.environ if name.startswith("AUTOTUNE_")]:
        monkeypatch.delenv(name)
    directory = tmp_path / "autotune-cache"
    monkeypatch.setenv("AUTOTUNE_CACHE_DIR", str(directory))
    return directory


@pytest.fixture(params=BACK_ENDS)
def device(request):
    """Runs the test once on each back end, which NumPy arrays are then sent to."""
    require(request.param)
    with at.configure(device=request.param):
        yield request.param


@pytest.fixture(params=["opencl", "cuda"])
def raw(request):
    """Runs the test once with each decorator of raw kernels."""
    require(request.param)
    return Dialect(request.param)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A GPU that many processes use takes seconds to report a trap, which is then a timeout."""
    for item in items:
        if "faulty" in item.fixturenames and item.callspec.params["raw"] == "cuda":
            item.add_marker("exclusive")


@pytest.fixture
def faulty(raw):
    """Like `raw`, for kernels that trap or never end: OpenCL runs those only on a CPU."""
    place = "cuda"
    if raw.platform == "opencl":
        indices = range(_core.count_devices("opencl"))
        on_cpu = [each for each in indices if devices.open_place(("opencl", each)).is_cpu]
        place = f"opencl:{on_cpu[0]}" if on_cpu else pytest.skip("OpenCL has no CPU device")
    with at.configure(device=place):
        yield raw


@pytest.fixture
def nvrtc():
    require("nvrtc")


@pytest.fixture
def has_nvcc(nvrtc):
    """It comes with the CUDA toolkit, which only CI must have."""
    if nvcc.find() is None:
        (pytest.fail if IN_CI else pytest.skip)("nvcc is not on PATH or in CUDA_HOME")


@pytest.fixture
def opencl():
    require("opencl")


@pytest.fixture
def cuda():
    require("cuda")


@pytest.fixture
def cupy(cuda):
    return pytest.importorskip("cupy")


@pytest.fixture
def torch(cuda):
    """For tensors on a GPU. The fixture `tensors` of test_pytorch.py serves the CPU too."""
    return import_framework("torch")


@pytest.fixture(params=["cpu", "cuda"])
def pytorch(request, cache_dir, tmp_path_factory, monkeypatch):
    """Runs the test once on each kind of tensor. These tests share their compiled kernels."""
    from torch_devices import Compiling

    monkeypatch.setenv("AUTOTUNE_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "pytorch"))
    return Compiling(request.param)


@pytest.fixture
def jax():
    return import_framework("jax")


@pytest.fixture
def spent():
    """A function that gives the growth of at.stats() since the test began, or since it last ran."""
    last = [at.stats()]

    def since():
        before, last[0] = last[0], at.stats()
        return type(before)(*(new - old for new, old in zip(last[0], before, strict=True)))

    return since


@pytest.fixture(scope="session")
def fake_driver_folder(tmp_path_factory):
    """A folder that holds the fake libcuda.so.1."""
    require("nvrtc")
    return fake_cuda.build("driver.c", tmp_path_factory.mktemp("driver") / "libcuda.so.1").parent
