"""A search that is spread over an executor's workers."""

import itertools
import multiprocessing
import os
import pickle
import signal
import time
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from ctypes import c_int

import numpy as np
import pytest
from clusters import local_client
from dialects import Dialect, floats, statuses
from fake_cuda import run_apart
from fake_cuda.driver import Driver
from test_isolation import ALSO_GOOD, GOOD, HALF, NO_COMPILE, TRAPS, copy_reference, zoo

import autotune as at
from autotune.runtime import devices
from autotune.tuning import bench
from autotune.tuning.remote import worker

SPAWN = multiprocessing.get_context("spawn")


class Tap(Executor):
    """Shows each request to `meddle`, and notes which workers were sent the arguments."""

    def __init__(self, inner, meddle=lambda request: None):
        self.inner, self.meddle, self.sent = inner, meddle, []

    def submit(self, function, message, ticket):
        request = pickle.loads(message)
        instead = self.meddle(request)
        future = self.inner.submit(*instead or (function, message, ticket))
        self.sent.append((request, future))
        return future

    def workers(self, wanted):
        return [pickle.loads(f.result()).worker for request, f in self.sent if wanted(request)]


def copy_with(raw, faults, executor, **keywords):
    x, y = floats(64), np.zeros(64, "f")
    kernel = zoo(raw, faults, executor=executor, **keywords)
    kernel(x, y)
    assert np.array_equal(x, y)
    return kernel.reports[0]


@pytest.fixture
def client():
    with local_client() as client:
        yield client


def test_dask(faulty, client, spent):
    tap = Tap(client.get_executor())
    faults = [GOOD, TRAPS, NO_COMPILE, HALF, ALSO_GOOD]
    report = copy_with(faulty, faults, tap, reference=copy_reference)
    expected = ["ok", "crash", "compile", "wrong", "ok"]
    assert statuses(report, "FAULT") == dict(zip(faults, expected, strict=True))
    receivers = tap.workers(lambda request: request.cargo)
    assert len(receivers) == len(set(receivers)) == 2
    assert set(tap.workers(lambda request: request.action == "compile")) == set(receivers)
    assert spent().compiles == 5


def test_dask_loses_a_worker(opencl, client):
    victims = list(client.run(os.getpid).values())[:1]

    def kill_one(request):
        if request.action == "measure" and request.arguments[2] and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    tap = Tap(client.get_executor(), kill_one)
    with pytest.warns(UserWarning, match="disagree"):
        report = copy_with(Dialect("opencl"), [GOOD, HALF, ALSO_GOOD], tap, isolate=False)
    assert not victims
    assert statuses(report, "FAULT") == {GOOD: "ok", HALF: "wrong", ALSO_GOOD: "ok"}


def test_a_broken_pool_costs_only_the_trial_in_flight(opencl):
    def die(request):
        if request.action == "measure" and request.arguments[2]:
            return os._exit, 1

    with ProcessPoolExecutor(1, SPAWN) as pool, pytest.warns(UserWarning, match="executor broke"):
        report = copy_with(Dialect("opencl"), [GOOD, ALSO_GOOD, 8], Tap(pool, die), isolate=False)
    assert [trial.status for trial in report.trials] == ["ok", "crash", "ok"]
    assert "worker was lost" in report.trials[1].reason


def pretend_to_be_another_model():
    target = devices.open_place(("opencl", 0))
    for index in range(at._core.count_devices("opencl")):
        devices._machines["opencl", index] = target._replace(model="Abacus 9000")


def test_another_model_is_refused_by_name(opencl):
    with ProcessPoolExecutor(1, SPAWN, pretend_to_be_another_model) as pool:
        pid = pool.submit(os.getpid).result()
        with pytest.raises(at.DeviceError, match=rf"worker .*:{pid} is refused.*'Abacus 9000'"):
            copy_with(Dialect("opencl"), [GOOD, ALSO_GOOD], pool)


def log_timings(path):
    def logged(method):
        def timed(*arguments):
            start = time.monotonic()
            time.sleep(0.1)
            result = method(*arguments)
            with open(path, "a") as log:
                print(start, time.monotonic(), method.__name__, os.getpid(), file=log)
            return result

        return timed

    bench.Bench.measure, bench.Bench.race = logged(bench.Bench.measure), logged(bench.Bench.race)


def test_workers_take_turns_on_a_device_and_finalists_race_on_one(opencl, tmp_path, monkeypatch):
    path = tmp_path / "timings"
    for name in ("measure", "race"):  # to be put back
        monkeypatch.setattr(bench.Bench, name, getattr(bench.Bench, name))
    log_timings(path)
    with ProcessPoolExecutor(2, SPAWN, log_timings, (path,)) as pool:
        copy_with(Dialect("opencl"), list(range(7, 13)), pool, isolate=False)
    rows = sorted(
        (line.split() for line in path.read_text().splitlines()), key=lambda r: float(r[0])
    )
    assert [row[2] for row in rows] == ["measure"] * 6 + ["race"]
    assert len({row[3] for row in rows}) == 3
    assert all(float(a[1]) <= float(b[0]) for a, b in itertools.pairwise(rows))


@at.kernel
def two_loops(x, y, z):
    for i, j in at.grid(x):
        y[i, j] = x[i, j] + 1
    for i, j in at.grid(x, halo=1):
        z[i, j] += y[i - 1, j] + y[i, j + 1]


@pytest.mark.parametrize("way", ["executor", "isolate"])
def test_loop_kernels(device, way):
    x, y, z = floats(300, 400), np.zeros((400, 300), "f").T, np.ones((300, 800), "f")[::-1, ::2]
    with ThreadPoolExecutor(2) as pool:
        options = {"executor": pool} if way == "executor" else {"isolate": True}
        kernel = two_loops.with_options(budget=0.5, **options)
        report = kernel.tune(x, y, z)
    assert {(trial.loop, trial.status) for trial in report.trials} == {(0, "ok"), (1, "ok")}
    assert not y.any()
    kernel(x, y, z)
    np.testing.assert_allclose(z[1:-1, 1:-1], 3 + x[:-2, 1:-1] + x[1:-1, 2:], rtol=1e-6)
    assert all(is_over.is_set() for _, is_over in list(worker._stations.values()))


def print_lock_name(hidden_gpus):
    Driver().set("hidden_gpus", hidden_gpus, c_int)
    with open(os.environ["NAMES"], "a") as names:
        for index in range(2 - hidden_gpus):
            print(worker._device_name(devices.open_place(("cuda", index))), file=names)


def test_a_gpu_has_one_lock_whatever_its_number(fake_driver_folder, tmp_path):
    path = tmp_path / "names"
    variables = {"LD_LIBRARY_PATH": fake_driver_folder, "CUDA_VISIBLE_DEVICES": "0,1"}
    for hidden in (0, 1):
        run_apart(print_lock_name, {"hidden_gpus": hidden}, NAMES=path, **variables)
    first, second, second_as_first = path.read_text().split()
    assert second == second_as_first != first
