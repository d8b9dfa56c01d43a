"""Tuning for energy: the meter, the choice of whom to meter, a stand-in counter, and a real one."""

import math
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import fake_cuda
import numpy as np
import pytest
from conftest import import_framework
from dialects import Dialect, floats
from fake_cuda import with_fake_driver
from plain_kernels import TUNED, fresh, increment, scale

import autotune as at
from autotune.report import Trial
from autotune.runtime import devices, energy
from autotune.tuning import meter, shortlist

FILL = "KERNEL fill(GLOBAL float* x, int n) { if (THREAD_X < n) x[THREAD_X] = 1; }"
FAKE_JOULES = {512: 3e-3, 496: 1.1e-3, 480: 3.6e-3}  # for 10, 11 and 12 us; 64 threads take 38


def filler(**options):
    @Dialect("cuda")(FILL, params={"THREADS": [480, 64, 512, 496]}, verify=False, **options)
    def fill(x, *, THREADS):
        return at.Launch(threads=x.size, block=THREADS, args=(x, x.size))

    return fill


def energies(report):
    return {x.config["THREADS"]: x.energy_j for x in report.trials if x.energy_j is not None}


@pytest.fixture(scope="module")
def nvml(fake_driver_folder):
    import_framework("pynvml")
    fake_cuda.build("nvml.c", fake_driver_folder / "libnvidia-ml.so.1")


def test_only_the_runs_between_two_moves_count():
    runs = [(0, 0), (1, 10), (2, 110), (3, 210), (4, 220)]
    assert meter.slope([(1.5, 1000), (2, 1100), (2.75, 1250)], runs) == 2


@pytest.mark.parametrize(
    ("counter", "cause"),
    [(lambda: 5.0, "has not moved"), (lambda: -time.perf_counter(), "went backwards")],
)
def test_a_broken_counter_is_named(monkeypatch, counter, cause):
    monkeypatch.setattr(meter, "PATIENCE_S", 0.05)
    with pytest.raises(at.DeviceError, match=f"energy counter {cause}"):
        meter.joules_a_run(counter, lambda count: time.sleep(count / 1e3))


def test_a_fault_of_the_load_ends_the_metering():
    def load(count):
        if count > 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        meter.joules_a_run(lambda: 0.0, load)


def shortlisted(times, powers, cost=lambda trial: trial.energy_j, deadline=math.inf):
    timed = {key: Trial(config={}, time_us=time) for key, time in enumerate(times)}

    def joules(key):
        return powers[key] and powers[key] * times[key]

    return list(shortlist.meter_plausible(timed, cost, joules, deadline))


def test_only_those_that_might_win_are_metered():
    assert shortlisted([50, 12, 10, 13, 14], [1] * 5) == [2, 1, 3]
    assert shortlisted([50, 12, 10, 13, 14], [1, 0.5, 1, 1, 1]) == [2, 1, 3, 4]
    assert shortlisted([90, 10, 50], [1] * 3) == [1, 2]


def test_metering_has_limits_and_passes_over_a_failure():
    assert len(shortlisted([10] * 99, [1] * 99)) == shortlist.MOST
    assert len(shortlisted([10] * 99, [1] * 99, deadline=0)) == shortlist.LEAST
    assert shortlisted([10, 11, 12], [None, 1, 1]) == [1, 2]


def test_a_cost_may_make_slow_candidates_plausible():
    assert shortlisted([10, 11, 90], [1] * 3, lambda x: x.energy_j / x.time_us**2) == [0, 2]


@pytest.mark.parametrize("is_in_place", [False, True])
def test_every_back_end_can_be_metered(device, monkeypatch, is_in_place):
    monkeypatch.setattr(energy, "_open", lambda *_: lambda: time.perf_counter() // 0.01)
    monkeypatch.setattr(meter, "SETTLE_S", 0.01)
    monkeypatch.setattr(meter, "WINDOW_S", 0.05)
    x, y = floats(2, 1 << 16)
    kernel, arguments = (increment, (x,)) if is_in_place else (scale, (y, x))
    report = fresh(kernel, objective="energy", budget=0.1).tune(*arguments)
    joules = [trial.energy_j for trial in report.trials if trial.energy_j is not None]
    assert report.best.energy_j <= 1.01 * min(joules)
    assert is_in_place or min(joules) > 0
    assert (x == floats(2, 1 << 16)[0]).all()


@pytest.mark.parametrize("runner", ["here", "child", "executor"])
@pytest.mark.usefixtures("nvml")
@with_fake_driver
def test_the_fewest_joules_win(driver, runner):
    meter.SETTLE_S, meter.WINDOW_S = 0.02, 0.2
    executor = ThreadPoolExecutor(1) if runner == "executor" else None
    objective = (lambda trial: trial.energy_j * trial.time_us) if executor else "energy"
    fill = filler(objective=objective, isolate=runner == "child", executor=executor)
    x = driver.array(4096, gpu=1)
    report = fill.tune(x)
    assert report.best.config["THREADS"] == 496
    assert report.objective == ("<lambda>()" if executor else "energy")
    assert {496, 512} <= energies(report).keys() <= FAKE_JOULES.keys()
    for threads, joules in energies(report).items():
        assert joules == pytest.approx(FAKE_JOULES[threads], rel=0.5)
    assert len(report.trials) == 4 and "energy (mJ)" in repr(report)
    assert driver.live["graph"] == driver.live["replay"] == 0

    driver.log()  # metering may have filled it
    sys.modules["pynvml"] = None  # a stored winner needs no counter
    for each, threads in ((objective, 496), ("time", 512)):
        filler(objective=each, isolate=False)(x)
        assert driver.log("launch")[-1].size == threads
    assert at.stats().searches == 2


@pytest.mark.usefixtures("nvml")
@with_fake_driver
def test_restoring_an_array_is_no_part_of_a_launch(driver):
    kernel = fresh(increment, objective="energy", block=496, budget=0.1)
    joules = kernel.tune(driver.array(512)).best.energy_j
    assert 0.4e-3 < joules < 1.8e-3  # with the copy, 2.1e-3


@pytest.mark.usefixtures("nvml")
@with_fake_driver
def test_what_a_gpu_lacks_is_named(driver):
    fill, x = filler(objective="energy"), driver.array(4096)
    os.environ["FAKE_NO_COUNTER"] = "1"
    with pytest.raises(at.DeviceError, match=r"no energy counter.*Not Supported"):
        fill(x)
    sys.modules["pynvml"] = None
    with pytest.raises(at.DeviceError, match=r"pip install 'kernel-autotune\[energy\]'"):
        fill(x)
    assert at.stats().trials == 0


@pytest.mark.parametrize(
    ("objective", "size"), [("energy", 8), ("energy", TUNED), (lambda x: x.energy_j, TUNED)]
)
def test_a_cpu_has_no_counter(objective, size):
    kernel, x = fresh(increment, objective=objective), np.zeros(size, np.float32)
    with pytest.raises(at.DeviceError, match="there is no energy counter for"):
        kernel(x)
    assert not x.any()
    kernel.with_options(tune=False)(x)
    assert (x == 1).all()


@pytest.mark.exclusive
@pytest.mark.parametrize("kind", ["loop", "in place", "raw"])
def test_a_real_gpu_draws_a_gpus_power(device, kind):
    import_framework("pynvml")
    try:
        energy.counter_of(devices.open_place((device, 0)).device)
    except at.DeviceError as error:
        # The CUDA device of a machine that has NVML must be found, or this would never run.
        if device == "cuda" and "Not Supported" not in str(error):
            raise
        pytest.skip(str(error))
    x, y = floats(2, 1 << 25)
    kernel, arguments = {
        "loop": (fresh(scale), (x, y)),
        "in place": (fresh(increment), (x,)),
        "raw": (Dialect(device).saxpy(isolate=True), (2.0, x, y)),
    }[kind]
    budget = 12 if kind == "raw" else 4  # the process for its trials may take seconds to start
    report = kernel.with_options(objective="energy", budget=budget).tune(*arguments)
    metered = [trial for trial in report.trials if trial.energy_j is not None]
    assert len(metered) >= 2
    assert all(5 < trial.energy_j / (1e-6 * trial.time_us) < 2000 for trial in metered)
    assert report.best.energy_j <= 1.01 * min(trial.energy_j for trial in metered)
