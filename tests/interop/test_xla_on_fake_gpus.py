"""What the handler for CUDA does with XLA's stream, buffers and allocator, under stand-ins for the
driver and for XLA. JAX itself only traces."""

import ctypes
import functools
import os
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_char, c_int, c_int64, c_long, c_size_t, c_void_p
from pathlib import Path

import fake_cuda
import numpy as np
import pytest
from fake_cuda import with_fake_driver

import autotune as at
from autotune import _core
from autotune.runtime import devices

pytestmark = pytest.mark.usefixtures("jax")
XLA_TYPES = {"<i4": 4, "<i8": 5, "<f4": 11, "<f8": 12}
RESOURCE_EXHAUSTED = 8


@functools.cache
def stand_in():
    with tempfile.TemporaryDirectory() as folder:
        return ctypes.CDLL(fake_cuda.build("xla.c", Path(folder, "xla.so")))


class Xla:
    def __init__(self, driver, gpu):
        os.environ.update(JAX_PLATFORMS="cpu", JAX_SKIP_CUDA_CONSTRAINTS_CHECK="1")
        import jax

        self.library = stand_in()
        self.jax, self.driver, self.gpu, self.stream = jax, driver, gpu, driver.stream(gpu)
        self.variable("stream", c_void_p).value = self.stream

    def variable(self, name, kind=c_long):
        return kind.in_dll(self.library, f"fake_{name}")

    def array(self, *shape, dtype="float32"):
        return self.driver.array(*shape, dtype=dtype, gpu=self.gpu)

    def site_of(self, function, *arguments):
        return int(
            re.search(r"site = (\d+)", self.jax.jit(function).lower(*arguments).as_text())[1]
        )

    def execute(self, site, operands, results, numbers=()):
        """On a thread that has no context, and is left with none. Gives the error's text."""
        pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_void_p)
        handler = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(
            _core.xla_handlers()["CUDA"], None
        )
        fields = []
        for each in (*operands, *results):
            shape, dtype = map(each.__cuda_array_interface__.get, ("shape", "typestr"))
            fields += [each.address, XLA_TYPES[dtype], len(shape), *(shape or [0])]
        packed = np.array(numbers, complex).tobytes()
        given = c_void_p(handler), c_int64(site), packed, c_size_t(len(packed) // 8)
        buffers = (c_int64 * len(fields))(*fields), len(operands), len(results)

        def run():
            return self.library.fake_execute(*given, *buffers), self.driver.current

        self.driver.log()
        with ThreadPoolExecutor(1) as thread:
            has_failed, current = thread.submit(run).result()
        assert current == -1
        return self.variable("message", c_char * 1024).value.decode() if has_failed else ""


@at.kernel
def scale(x, factor):
    for i in at.grid(x):
        x[i] *= factor


def calls_tune_once_and_then_only_launch_on_the_stream(driver):
    for gpu in (1, 0):
        xla = Xla(driver, gpu)
        x = xla.array(1 << 22)
        site = xla.site_of(lambda x: scale.pure(x, 2.0), np.zeros(1 << 22, "float32"))
        assert xla.execute(site, [x], [x], [2.0]) == ""
        assert at.stats().searches == 1
        live = driver.live
        assert xla.execute(site, [x], [x], [3.0]) == ""
        assert [each[:4] for each in driver.log()] == [("launch", gpu, xla.stream, x.address)]
        assert driver.live == live


def calls_run_untuned_if_jax_has_left_no_room(driver):
    xla = Xla(driver, 0)
    x = xla.array(1 << 24)
    driver.set("capacity", 0)
    site = xla.site_of(lambda x: scale.pure(x, 2.0), np.zeros(1 << 24, "float32"))
    with pytest.warns(Warning, match="no room"):
        assert xla.execute(site, [x], [x], [2.0]) == ""
    assert driver.log("launch")[-1][:4] == ("launch", 0, xla.stream, x.address)


def temporaries_come_from_xla(driver):
    @at.kernel(tune=False)
    def shift(x):
        x[1:] = x[:-1]

    xla = Xla(driver, 1)
    x, pool = xla.array(1000), xla.array(4000)
    site = xla.site_of(shift.pure, np.zeros(1000, "float32"))
    assert re.match("MemoryError: .*temporaries", xla.execute(site, [x], [x]))
    assert xla.variable("code", c_int).value == RESOURCE_EXHAUSTED
    xla.variable("pool", c_void_p).value = pool.address + 16
    driver.fail(1, "cuMemAlloc_v2")
    assert xla.execute(site, [x], [x]) == ""
    assert [each.what for each in driver.log()] == ["launch", "launch"]
    assert xla.variable("lent").value == 0 and xla.variable("most_lent").value >= 4 * 999
    driver.fail(1, "cuLaunchKernel")
    assert "DeviceError: cuLaunchKernel failed" in xla.execute(site, [x], [x])
    assert xla.variable("lent").value == 0


def numbers_are_copied_on_the_stream(driver):
    @at.kernel(tune=False)
    def repeat(x, count):
        for _ in range(count):
            x *= 2
            x[::2] += x[1::2].sum()
        return 3 * count

    xla = Xla(driver, 1)
    x, count, tripled = xla.array(8), xla.array(dtype="int32"), xla.array(dtype="int64")
    xla.variable("pool", c_void_p).value = xla.array(4000).address
    site = xla.site_of(repeat.pure, np.zeros(8, "float32"), 1)
    launches = []
    for value in (1, 2):
        c_int.from_address(count.address).value = value
        before = at.stats().launches
        assert xla.execute(site, [x, count], [x, tripled]) == ""
        launches.append(at.stats().launches - before)
        assert c_int64.from_address(tripled.address).value == 3 * value
        assert {each[1:3] for each in driver.log("copy", "finish")} == {(1, xla.stream)}
    assert launches[1] == 2 * launches[0] > 0


def calls_that_may_fault_are_waited_for(driver):
    @at.kernel(tune=False)
    def gather(x, index):
        return x[index]

    xla = Xla(driver, 0)
    x, index, out = xla.array(8), xla.array(4, dtype="int32"), xla.array(4)
    site = xla.site_of(gather, np.zeros(8, "float32"), np.zeros(4, "int32"))
    last_word = np.frombuffer(devices.open_place(("cuda", 0)).device.fault_word(), "uint32")
    assert xla.execute(site, [x, index], [out]) == ""
    assert [each.what for each in driver.log()] == ["launch", "finish"]
    c_int.from_address(last_word.ctypes.data + 4).value = 1  # as its kernel would
    assert xla.execute(site, [x, index], [out]).startswith("IndexError: argument 'x'")
    assert xla.execute(site, [x, index], [out]) == ""
    assert "has not traced in this process" in xla.execute(site + 1, [x, index], [out])


@with_fake_driver
def test_the_handler_for_cuda(driver):
    """In one process, since JAX takes seconds to start."""
    calls_tune_once_and_then_only_launch_on_the_stream(driver)
    temporaries_come_from_xla(driver)
    numbers_are_copied_on_the_stream(driver)
    calls_that_may_fault_are_waited_for(driver)
    calls_run_untuned_if_jax_has_left_no_room(driver)
