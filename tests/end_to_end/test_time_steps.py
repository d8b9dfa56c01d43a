"""Several passes of a time loop in one launch give the bits of one launch for each statement."""

import numpy as np
import pytest
from oracle import agree, noise, ordered
from random_time_loops import TimeLoopCheck, assert_same_bits
from time_loops import CASES, arguments_of, five_points, pressure, seven_points, wave

import autotune as at
from autotune.kernels.derived import derivative
from autotune.kernels.loop import time_loops
from autotune.runtime import devices
from autotune.runtime.options import Options

SHAPE = (12, 70, 200)  # some of the small blocks below lie clear of every edge
ON_POCL = ("wave", "made_anew", "driven", "seven_points")
SEEDS = {"cpu": (0, 2, 5), "opencl": (2,), "cuda": range(7)}


def small_blocks(device, steps=3):
    tile = {"tile_x": 32 if device == "cpu" else 2, "tile_y": 3}
    return {"steps": steps, "chunk": 8, "block_x": 32, "block_y": 8, **tile}


@pytest.mark.parametrize("name", CASES)
def test_the_ways_that_solvers_are_written(device, name):
    if device == "opencl" and name not in ON_POCL:
        pytest.skip("PoCL is slow to compile barriers, so it takes a few")
    kernel, arrays = at.kernel(CASES[name][0], tune=False), arguments_of(name, SHAPE)
    marching = kernel.with_options(config=small_blocks(device))
    assert {(plan.launch, plan.steps) for plan in marching.explain(*arrays, 9)[:1]} == {(0, 3)}
    for steps in (2, 7, 12):
        assert_same_bits(marching, kernel.with_options(fuse=False), *arrays, steps)


def test_random_time_loops(device, tmp_path):
    for seed in SEEDS[device]:
        print(check := TimeLoopCheck(seed))
        check.run(device, tmp_path)
        assert check.cases


@pytest.mark.parametrize("steps", [2, 5])
def test_any_count_of_steps_leaves_both_buffers_as_numpy_does(device, steps):
    kernel, (a, b) = at.kernel(five_points, fuse_steps=steps), noise((2, 21, 37))
    kernel(a.copy(), b.copy(), 30)
    for count in range(2, 23):
        before = at.stats().launches
        agree(kernel, a, b, count, tolerance=1e-5)
        assert at.stats().launches - before == 2 * -(-count // (2 * steps))
    agree(kernel, a, b, 1, tolerance=1e-5)
    assert_same_bits(kernel, five_points, a, b, 0)


@pytest.mark.parametrize("name", ["staggered", "driven"])
def test_at_a_depth_of_one_the_stages_share_a_launch(device, name):
    kernel, arrays = at.kernel(CASES[name][0], tune=False), arguments_of(name, SHAPE)
    marching = kernel.with_options(config=small_blocks(device, steps=1))
    assert {plan.launch for plan in marching.explain(*arrays, 9)} == {0}
    for steps in (4, 7):
        assert_same_bits(marching, kernel.with_options(fuse=False), *arrays, steps)


def test_a_new_count_of_steps_plans_nothing(monkeypatch):
    kernel, arrays = at.kernel(five_points, fuse_steps=4), noise((2, 20, 20))
    kernel(*arrays, 9)
    monkeypatch.setattr(type(kernel), "_prepare", lambda *_: pytest.fail("it planned again"))
    for count in (2, 10, 1001):
        kernel(*arrays, count)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0)])
def test_it_marches_along_the_slowest_axis(order):
    arrays = [ordered((13, 14, 15), order, seed=seed) for seed in (0, 1)]
    kernel = at.kernel(seven_points, fuse_steps=2)
    assert kernel.explain(*arrays, 5)[0].order == order
    agree(kernel, *arrays, 5, tolerance=1e-5)


def test_buffers_in_thread_local_memory_are_aligned():
    """GCC 11 and 12 copied these rows as if they were."""

    def skewed(a, b, c, series, steps):
        for t in range(steps):
            b[:-1, 1:] = (a[1:, 1:] - a[:-1, :-1] - a[:-1, 1:] - c[1:, :-1]) * 0.75 / 4
            b[2, 8] += series[t]
            a, b = b, a

    arrays = [ordered((9, 10), (0, 1), seed=seed) for seed in range(3)]
    config = {"steps": 5, "chunk": 3, "tile_x": 512}
    agree(at.kernel(skewed), *arrays, noise(9), 2, configs=[config], tolerance=1e-5)


def test_one_loop_marches_and_stores_only_its_own_points(device):
    def star(u, old, new):
        for i, j, k in at.grid(u, halo=2):
            ends = u[i - 2, j, k] + u[i + 2, j + 1, k] + u[i, j - 2, k - 1] + u[i, j, k + 2]
            new[i, j, k] += ends / 3 - old[i, j, k]

    config = {"chunk": 4, "tile_x": 4, "tile_y": 2, "block_x": 32, "block_y": 2, "ahead": 1}
    kernel, arrays = at.kernel(star), noise((3, 13, 11, 140))
    (plan,) = kernel.with_options(config=config).explain(*arrays)
    assert (plan.config == config) == (device != "cpu")
    assert_same_bits(kernel.with_options(config=config), kernel, *arrays)


def test_a_wide_stencils_adjoint_marches_with_the_same_bits(device):
    @at.kernel(tune=False)
    def wide(u, c, new):
        for i, j, k in at.grid(u, halo=2):
            lap = -6 * u[i, j, k]
            for r in (-2, -1, 1, 2):
                lap += (u[i + r, j, k] + u[i, j + r, k] + u[i, j, k + r]) / r**2
            new[i, j, k] = c[i, j, k] * lap

    *arrays, cotangent = noise((4, 15, 14, 72))
    adjoint = derivative(wide, [0]).adjoint
    config = {"chunk": 4, "tile_x": 2, "tile_y": 2, "block_x": 32, "block_y": 2}
    marching = adjoint.with_options(config=config)
    (plan,) = marching.explain(*arrays, (cotangent,))
    assert (plan.config == config) == (device != "cpu")
    got, wanted = (each(*arrays, (cotangent,))[0] for each in (marching, adjoint))
    assert wanted.any() and got.tobytes() == wanted.tobytes()


@pytest.fixture
def small_arrays_gain(monkeypatch):
    monkeypatch.setattr(time_loops, "_FEWEST_POINTS", 0)
    monkeypatch.setattr("autotune.kernels.loop.call._MARCH_TIE", 1e9)


@pytest.mark.parametrize("platform", ["cpu", "cuda"])
def test_the_tuner_picks_the_depth_and_times_a_pass(platform, request, small_arrays_gain, tmp_path):
    if platform == "cuda":
        request.getfixturevalue("cuda")
    kernel = at.kernel(wave, device=platform, budget=2.0)
    arrays, alone = arguments_of("wave", (300, 400)), kernel.with_options(fuse=False, tune=False)
    report = kernel.tune(*arrays, 20)
    (plan,) = kernel.explain(*arrays, 20)
    assert plan.steps == report.best.config["steps"]
    assert report.best.gbps == pytest.approx(4 * arrays[0].nbytes / report.best.time_us / 1e3)
    for trial in report.trials[: 3 if platform == "cpu" else None]:
        assert_same_bits(kernel.with_options(config=trial.config), alone, *arrays, 20)
    report.save(tmp_path / "report.json")
    assert at.Report.load(tmp_path / "report.json").best == report.best
    assert at.benchmark(kernel, *arrays, 20).bytes == 20 * 4 * arrays[0].nbytes
    assert "steps" in repr(kernel.explain(*arrays, 20))


def notes_of(kernel, *arguments):
    plans = kernel.explain(*arguments)
    assert {plan.steps for plan in plans} == {1}
    return " ".join(note for plan in plans for note in plan.notes)


def test_a_loop_that_could_march_says_why_it_does_not(monkeypatch):
    kernel = at.kernel(five_points, device="cpu")
    assert "too small" in notes_of(kernel, *noise((2, 20, 20)), 100)
    large = np.empty((2, 2048, 2048), "float32")
    assert kernel.explain(*large, 100)[0].steps > 1
    assert "too few" in notes_of(kernel, *large, 3)
    assert "`config`" in notes_of(kernel.with_options(config={"block_x": 64}), *large, 100)
    assert "`block`" in notes_of(kernel.with_options(block=64), *large, 100)
    assert not notes_of(kernel.with_options(fuse_steps=1), *large, 100)
    monkeypatch.setattr(time_loops, "free_host_bytes", lambda: large.nbytes)
    assert "memory is short" in notes_of(kernel, *large, 100)


def test_a_march_that_is_timed_as_slower_is_left_out(small_arrays_gain, monkeypatch):
    monkeypatch.setattr("autotune.kernels.loop.call._MARCH_TIE", 1e-9)
    kernel, arrays = at.kernel(five_points, device="cpu", budget=0.1), noise((2, 300, 400))
    before = at.stats().launches
    kernel(*arrays, 10)
    assert at.stats().launches - before == 10
    assert "timed as no faster" in notes_of(kernel, *arrays, 10)


def test_a_device_tells_whether_it_has_room(device):
    opened = devices.open_place((device, 0)).device
    opened.check_room(1 << 10)
    with pytest.raises(MemoryError):
        opened.check_room(1 << 60)


def test_a_loop_around_a_march_needs_no_more_spares():
    def nested(p, b, rounds, steps):
        for _ in range(rounds):
            b *= 0.5
            pressure(p, b, steps)

    kernel, arrays = at.kernel(nested, fuse_steps=3), noise((2, 64, 64))
    agree(kernel, *arrays, 3, 7, tolerance=1e-5)
    call = kernel._open((*arrays, 3, 7), Options(fuse_steps=3)).call
    assert call._memory.placement.arena_bytes == arrays[0].nbytes


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"fuse_steps": 0}, "a positive int"),
        ({"fuse_steps": 33}, "no room for so many passes"),
        ({"fuse_steps": 2, "fuse": False}, "`fuse` is off"),
        ({"fuse_steps": 2, "config": {"steps": 3}}, "expected 2 steps"),
        ({"config": {"steps": 2, "waves": 1}}, "a march takes positive ints"),
        ({"config": {"steps": 2, "block_x": 48}}, "a multiple of 32"),
        ({"config": {"steps": 2, "tile_x": 3}}, "a power of two"),
        ({"config": {"steps": 20, "tile_x": 1}}, "leaves it no points"),
    ],
)
def test_bad_options(options, error):
    with pytest.raises(ValueError, match=error):
        at.kernel(five_points, device="sm_90", **options).explain(*noise((2, 20, 20)), 50)
