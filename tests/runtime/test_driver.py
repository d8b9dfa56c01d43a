"""The CUDA back end against a fake driver: a second GPU, contexts, and everything going wrong."""

import gc
import itertools
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from fake_cuda import TESTS, environment, run_apart, with_fake_driver
from fake_cuda.driver import FASTEST_THREADS, OUT_OF_MEMORY, UNKNOWN_ERROR, Array
from numpy.testing import assert_array_equal
from plain_kernels import TUNED, fresh, gather, increment, scale

import autotune as at
from autotune import _core
from autotune.cli.survey import survey
from autotune.runtime import devices
from autotune.targets.cuda import compiler


@with_fake_driver
def test_importing_decorating_and_explaining_touch_no_driver(driver):
    plan, *_ = fresh(increment, device="sm_90").explain(np.zeros(8))
    assert ".entry" in plan.ptx
    assert driver.get("calls") == 0


@with_fake_driver
def test_a_search_finds_the_fastest_block_and_launches_once_on_the_arguments(driver):
    x = driver.array(TUNED)
    increment.with_options(strategy="exhaustive")(x)
    log = driver.log()
    assert [each for each in log if each.subject == x.address] == [log[-1]]
    assert log[-1] == ("launch", 0, 0, x.address, FASTEST_THREADS)
    (report,) = increment.reports
    assert {trial.status for trial in report.trials} == {"ok"}
    assert report.best.time_us == pytest.approx(10)
    assert report.peak_gbps == pytest.approx(3352.3, abs=0.1)
    assert driver.get("peak") <= 2 * 4 * TUNED + 1024
    left = {kind: count for kind, count in driver.live.items() if count}
    assert left == {"memory": 1, "module": 1, "stream": 1}


@with_fake_driver
def test_a_carveout_reaches_the_driver_and_needs_no_compiling(driver):
    @at.kernel
    def totals(x, y):
        for i in at.grid(y):
            for k in range(x.shape[1]):
                y[i] = y[i] / 2 + x[i, k]

    x, y = driver.array(4096, 300), driver.array(4096)
    for percent in (0, 40, 70):
        totals.with_options(config={"window": 8, "carveout": percent})(x, y)
        assert driver.get("carveout") == percent
    assert at.stats().compiles == 1
    report = totals.with_options(strategy="exhaustive").tune(x, y)
    assert len({each.config.get("carveout") for each in report.trials}) > 2


@with_fake_driver
def test_short_launches_are_timed_in_a_graph(driver):
    report = scale.with_options(strategy="exhaustive").tune(driver.array(512), driver.array(512))
    threads = report.best.config["block_x"]
    assert report.best.time_us == pytest.approx(10 + abs(threads - FASTEST_THREADS) / 16)
    assert driver.live["graph"] == driver.live["replay"] == 0


@with_fake_driver
def test_arrays_choose_the_gpu_and_the_current_one_stays(driver):
    kernel = increment.with_options(budget=0.01)
    first, second = driver.array(TUNED), driver.array(TUNED, gpu=1)
    with driver.on(0):
        for _ in ("cold", "warm"):
            kernel(second)
            assert {each.gpu for each in driver.log()} == {1}
            assert driver.current == 0
    with ThreadPoolExecutor(1) as thread:
        for x, gpu in [(first, 0), (second, 1)]:
            assert thread.submit(lambda x: (kernel(x), driver.current)[1], x).result() == -1
            assert [(each.gpu, each.subject) for each in driver.log()] == [(gpu, x.address)]
    assert at.stats().searches == 1, "GPUs of one model share a winner"

    with pytest.raises(ValueError, match=r"argument 'out'.*cuda:0, like 'x'.*cuda:1"):
        scale(first, second)
    scale(driver.array(0), driver.array(0))
    gather(driver.array(0), driver.array(4, dtype="int32", gpu=1), driver.array(4, gpu=1))
    assert [each.gpu for each in driver.log()] == [1]


@with_fake_driver
def test_each_gpu_has_its_uuid(driver):
    places = [("cuda", 0), ("cuda", 1), ("cpu", 0)]
    uuids = [devices.open_place(place).device.uuid for place in places]
    assert uuids == ["fa" * 15 + "00", "fa" * 15 + "01", ""]


@with_fake_driver
def test_numpy_arrays_go_to_the_gpu_that_is_named(driver):
    x, out = np.ones(100), np.arange(200.0)
    scale.with_options(device="cuda:1")(x, out[::2])
    log = driver.log("copy", "launch")
    assert [(each.what, each.gpu) for each in log] == [
        (what, 1) for what in ("copy", "copy", "launch", "copy")
    ]
    assert_array_equal(out, np.arange(200))  # the fake runs nothing
    assert (driver.live["memory"], driver.current) == (0, -1)
    with pytest.raises(at.DeviceError, match=r"'cuda:2' does not exist; 2"):
        scale.with_options(device="cuda:2")(x, x)
    with pytest.raises(ValueError, match=r"'x'.*not in any GPU's memory"):
        increment(Array(x.ctypes.data, (100,), "float64", None))


@with_fake_driver
def test_short_of_memory_a_slab_is_tuned(driver):
    driver.set("capacity", int(4 * 4 * TUNED / 0.6))
    x = driver.array(4, TUNED)
    increment.with_options(strategy="exhaustive")(x)
    log = driver.log()
    assert [each for each in log if each.subject == x.address] == [log[-1]]
    assert log[-1].size == FASTEST_THREADS
    assert {trial.status for trial in increment.reports[0].trials} == {"ok"}
    assert driver.live["memory"] == 1


@with_fake_driver
def test_with_no_room_for_a_slab_the_default_runs_and_warns(driver):
    x, index, out = (driver.array(TUNED, dtype="int32") for _ in range(3))
    for kernel, arguments, room in [(increment, [x], 1024), (gather, [x, index, out], TUNED * 2)]:
        driver.set("capacity", driver.get("used") + room)
        with pytest.warns(UserWarning, match="untuned.*no room") as caught:
            kernel(*arguments)
        assert [each.filename for each in caught] == [__file__]
        (launch,) = driver.log("launch")
        assert launch.subject in [each.address for each in arguments]
        assert (driver.live["memory"], kernel.reports) == (3, [])
    driver.set("capacity", 0)
    with pytest.raises(MemoryError, match="OUT_OF_MEMORY"):
        increment.with_options(device="cuda")(np.zeros(8))


def fail_each_call(driver, action, status):
    """Makes the first driver call of the action fail, then the second, and so on to its last."""
    action()
    gc.collect()
    before, failed = driver.live, set()
    for number in itertools.count(1):
        driver.fail(number, status=status)
        try:
            action()
        except ValueError:  # the driver seemed to be missing, and then it was there
            assert driver.failed in ("cuInit", "cuDeviceGetCount")
        except (at.DeviceError, at.TuningError, MemoryError) as error:
            assert driver.failed.removesuffix("_v2") in str(error) or "the kernel" in str(error)
        if not driver.failed:
            driver.fail(0)
            return failed
        failed.add(driver.failed)
        if driver.failed.startswith("cuCtx"):  # without its context, nothing can be given back
            before = driver.live
        assert driver.live == before, driver.failed
        assert (driver.current, driver.library.fake_capture_mode()) == (-1, 0), driver.failed


@pytest.mark.parametrize("status", [UNKNOWN_ERROR, OUT_OF_MEMORY])
@with_fake_driver
def test_any_failure_in_a_call_is_reported_and_leaks_nothing(driver, status):
    x, out = driver.array(64, stream=driver.stream()), driver.array(64)
    failed = fail_each_call(driver, lambda: scale(x, out), status)
    assert failed >= {"cuEventRecord", "cuStreamWaitEvent", "cuLaunchKernel"}
    host, staged = np.zeros(64, "int32"), gather.with_options(device="cuda")
    failed = fail_each_call(driver, lambda: staged(host, host, np.zeros(128)[::2]), status)
    assert failed >= {"cuMemAlloc_v2", "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2"}


@with_fake_driver
def test_any_failure_in_a_search_is_reported_and_leaks_nothing(driver):
    x, out = driver.array(1, stream=driver.stream()), driver.array(1)
    kernel = scale.with_options(block=512, strategy="exhaustive")
    failed = fail_each_call(driver, lambda: kernel.tune(x, out), UNKNOWN_ERROR)
    assert failed >= {"cuModuleGetFunction", "cuStreamEndCapture", "cuEventElapsedTime"}


@with_fake_driver
def test_a_failure_while_a_gpu_is_opened_is_not_remembered(driver):
    x, kernel = np.zeros(8), increment.with_options(device="cuda")
    for function in ("cuInit", "cuDeviceGetAttribute", "cuStreamCreate", "cuModuleLoadData"):
        driver.fail(1, function)
        with pytest.raises(at.DeviceError, match=function):
            kernel(x)
    kernel(x)
    assert (len(driver.log("launch")), driver.live["stream"], driver.current) == (1, 1, -1)


@with_fake_driver
def test_a_candidate_that_does_not_launch_is_recorded(driver):
    driver.fail(1, "cuLaunchKernel")
    first, *others = increment.with_options(budget=0.01).tune(driver.array(TUNED)).trials
    assert (first.status, others[0].status) == ("launch", "ok")
    assert "cuLaunchKernel" in first.reason


@with_fake_driver
def test_a_block_that_the_gpu_cannot_run(driver):
    x = driver.array(200, 200, 200)
    for block in (2048, (32, 32, 2), (1, 1, 128)):
        with pytest.raises(ValueError, match="block"):
            increment.with_options(block=block)(x)
    assert not driver.log()


@with_fake_driver
def test_nvrtc_newer_than_the_driver(driver):
    major, minor = compiler.load_nvrtc()[0]
    driver.set_version(1000 * (major - 1) + 80)
    message = rf"NVRTC {major}\.{minor}.*CUDA {major - 1}\.8.*kernel-autotune\[cu{major - 1}\]"
    with pytest.raises(at.DeviceError, match=message):
        increment(driver.array(8))


@with_fake_driver
def test_without_nvrtc(driver):
    from cuda import pathfinder

    def find_nothing(name):
        raise pathfinder.DynamicLibNotFoundError(name)

    pathfinder.load_nvidia_dynamic_lib = find_nothing
    for version, extra in [(12040, "cu12"), (13000, "cu13"), (14000, "cu13")]:
        driver.set_version(version)
        with pytest.raises(at.CompileError, match=rf'pip install "kernel-autotune\[{extra}\]"'):
            increment(driver.array(8))
    os.environ["FAKE_CAPABILITY"] = "70"
    with pytest.raises(at.CompileError, match=r"kernel-autotune\[cu12\]"):
        increment(driver.array(8, gpu=1))


@pytest.mark.parametrize(
    ("capability", "advice"),
    [(35, "use OpenCL"), (70, r"older one.*\[cu12\]"), (990, "newer one with pip install")],
)
@with_fake_driver
def test_a_gpu_that_nvrtc_lacks(driver, capability, advice):
    compiler.load_nvrtc()
    known = [each for each in _core.nvrtc_capabilities() if each >= 75]  # as from version 13 on
    _core.nvrtc_capabilities = lambda: known
    os.environ["FAKE_CAPABILITY"] = str(capability)
    message = rf"NVRTC \d+\.\d+ .* does not compile for sm_{capability}: .*{advice}.*sm_80"
    with pytest.raises(at.CompileError, match=message):
        increment(driver.array(TUNED))
    (plan,) = increment.with_options(device=f"sm_{capability}").explain(np.zeros(8))
    with pytest.raises(at.CompileError, match=message):
        plan.ptx  # noqa: B018
    assert re.search(message, next(each for each in survey() if each.name == "cuda:0").fault)


@pytest.mark.parametrize(("capability", "major"), [(70, 12), (75, 13)])
def test_make_chooses_an_nvrtc_that_knows_the_gpu(fake_driver_folder, capability, major):
    command = ["make", "-s", "--eval=show: ; @echo $(CUDA)", "show", f"PYTHON={sys.executable}"]
    variables = environment(LD_LIBRARY_PATH=fake_driver_folder, FAKE_CAPABILITY=capability)
    assert int(subprocess.check_output(command, cwd=TESTS.parent, env=variables)) == major


def call_without_a_driver(cause):
    x = np.zeros(8)
    for kernel, array in [
        (increment.with_options(device="cuda"), x),
        (increment, Array(4096, (8,), "float64", None)),
    ]:
        with pytest.raises(at.DeviceError, match=f"install NVIDIA's driver.*{cause}"):
            kernel(array)
    with pytest.raises(at.DeviceError, match="pocl-opencl-icd"):
        increment.with_options(device="opencl")(x)
    increment(x)
    assert_array_equal(x, 1)


@pytest.mark.parametrize("cause", ["libcuda.so.1", "too old"])
def test_without_a_driver(tmp_path, cause):
    for name in ("libcuda.so.1", "libOpenCL.so.1"):
        (tmp_path / name).touch()
        if cause == "too old":
            command = ["cc", "-shared", "-x", "c", "-", "-o", tmp_path / name]
            subprocess.run(command, input=b"", check=True)
    run_apart(call_without_a_driver, {"cause": cause}, LD_LIBRARY_PATH=tmp_path)


def test_without_a_c_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(at.CompileError, match=r"no-such-compiler.*install gcc or clang"):
        fresh(increment)(np.zeros(8))


def test_a_fresh_thread_on_a_real_gpu(cupy):
    x = cupy.asarray(np.zeros(100, "float32"))
    interface = Array(x.data.ptr, x.shape, x.dtype, None)

    def call(array):
        increment(array)
        return cupy.cuda.driver.ctxGetCurrent()

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(call, interface).result() == 0
        thread.submit(call, x).result()
    assert_array_equal(x.get(), 2)
