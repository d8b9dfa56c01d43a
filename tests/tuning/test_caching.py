"""Whole programs and the cache: what hits, what must miss, and a cache that is broken."""

import json
import subprocess
import sys
import time
import warnings

import numpy as np
import pytest
from fake_cuda import environment
from lowering import problem_of
from numpy.testing import assert_array_equal
from oracle import load
from plain_kernels import TUNED, fresh, increment

import autotune as at
from autotune.cache.keys import digest
from autotune.targets import builder

SCRIPT = """
import json
import numpy as np
import autotune as at

WEIGHTS = (1, 2, 1)

@at.func
def clamp(value):
    return min(value, 1000)

@at.kernel(budget=0.2)
def blur(src, dst, gain):
    for i, j in at.grid(dst, halo=1):
        across = down = 0
        for k in range(3):
            across += WEIGHTS[k] * src[i, j + k - 1]
            down += WEIGHTS[k] * src[i + k - 1, j]
        dst[i, j] = clamp(gain * (across + down))

src, dst = np.ones((2, 512, 512), "float32")
blur(src, dst, 2)
print(json.dumps({"value": float(dst[5, 5])} | at.stats()._asdict()))
"""


def start(script, **variables):
    command = [sys.executable, "-W", "error::UserWarning", script]
    return subprocess.Popen(command, env=environment(**variables), stdout=subprocess.PIPE)


def result(process):
    output = process.communicate(timeout=200)[0]
    assert process.returncode == 0
    return json.loads(output)


@pytest.fixture
def script(tmp_path):
    path = tmp_path / "first.py"
    path.write_text(SCRIPT)
    return path


def test_a_moved_script_with_another_hash_seed_spends_nothing(device, script, tmp_path):
    cold = result(start(script, AUTOTUNE_DEVICE=device, PYTHONHASHSEED=1))
    assert (cold["value"], cold["searches"], cold["cache_hits"]) == (16, 1, 0)
    moved = tmp_path / "elsewhere" / "second.py"
    moved.parent.mkdir()
    moved.write_text("# Every line has moved.\n" + SCRIPT)
    for seed in (2, 3):
        warm = result(start(moved, AUTOTUNE_DEVICE=device, PYTHONHASHSEED=seed))
        assert warm == {"value": 16, "compiles": 0, "searches": 0, "trials": 0, "cache_hits": 1}


def test_an_edited_script_never_runs_the_old_code(script):
    assert result(start(script))["value"] == 16
    for old, new, value in [
        ("1000", "10", 10),
        ("(1, 2, 1)", "(1, 3, 1)", 20),
        ("float32", "i2", 16),
    ]:
        script.write_text(SCRIPT.replace(old, new))
        edited = result(start(script))
        assert (edited["value"], edited["searches"]) == (value, 1)


def test_sixteen_cold_processes_and_a_killed_one(script, cache_dir):
    victim = start(script, CC=slow_compiler(script.parent))
    while not (script.parent / "compiling").exists():  # and so it holds the lock
        assert victim.poll() is None
        time.sleep(0.01)
    others = [start(script) for _ in range(15)]
    victim.kill()
    victim.communicate()
    results = [result(process) for process in others]
    assert {each["value"] for each in results} == {16}
    assert sum(each["searches"] for each in results) == 1


def slow_compiler(folder):
    """Says what cc says of its version; asked to compile, it waits until its caller has gone."""
    path = folder / "slow-cc"
    wait = "while kill -0 $PPID 2>/dev/null; do sleep 0.1; done"
    path.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && exec cc "$1"\n: >"${{0%/*}}/compiling"\n{wait}\n'
    )
    path.chmod(0o700)
    return path


def test_rebinding_what_a_warm_kernel_captured(device):
    offset, table = 1, np.array([10, 20])

    @at.func
    def shifted(value):
        return value + offset

    @at.func
    def negated(value):
        return -value

    helper = shifted

    @at.kernel
    def fill(out):
        for i in at.grid(out):
            out[i] = helper(table[i % 2])

    def values():
        out = np.zeros(2)
        fill(out)
        return out.tolist()

    assert values() == values() == [11, 21]
    offset = 2
    assert values() == [12, 22]
    table[0] = 30
    assert values() == [32, 22]
    helper = negated
    assert values() == [-30, -20]


def test_a_flag_that_changes_the_code_is_part_of_the_key(spent):
    @at.kernel
    def lookup(x, index, out):
        for i in at.grid(out):
            out[i] = x[index[i]] / 3

    whole, index, out = np.ones(8), np.array([5]), np.zeros(1)
    lookup.with_options(boundscheck=False)(whole[:4], index, out)
    with pytest.raises(IndexError, match="'x'"):
        lookup(whole[:4], index, out)
    spent()
    lookup.with_options(fastmath=True)(whole, index, out)
    assert spent().compiles == 1


def truncate(directory):
    for path in directory.glob("*/*"):
        path.write_bytes(path.read_bytes()[:20])


def make_newer(directory):
    for path in directory.glob("*/*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))


def make_unwritable(directory):
    """In a way that stops root too."""
    for folder in list(directory.iterdir()):
        folder.rename(folder.with_suffix(".old"))
        folder.touch()


def break_locks(directory):
    for path in directory.glob("*/*.json"):
        path.unlink()
    for path in directory.glob("*/*.lock"):
        path.unlink()
    (directory / "autotune-locks").rmdir()
    (directory / "autotune-locks").touch()


@pytest.mark.parametrize("damage", [truncate, make_newer, make_unwritable, break_locks])
def test_a_broken_cache_costs_one_warning(cache_dir, monkeypatch, damage):
    x = np.zeros(TUNED, "float32")
    fresh(increment, budget=0.05)(x)
    damage(cache_dir)
    monkeypatch.setattr(builder, "_binaries", {})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            fresh(increment, budget=0.05)(x)
    (warning,) = caught
    assert "AUTOTUNE_CACHE_DIR" in str(warning.message)
    assert_array_equal(x, 3)


def test_a_full_disk_costs_one_warning_and_one_search(monkeypatch, spent):
    def no_space(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("autotune.cache.cache.write", no_space)
    x = np.zeros(TUNED, "float32")
    with pytest.warns(UserWarning, match="No space.*AUTOTUNE_CACHE_DIR") as caught:
        for _ in range(2):
            fresh(increment, budget=0.05)(x)
    assert (len(caught), spent().searches) == (1, 1)
    assert_array_equal(x, 2)


@pytest.mark.parametrize("config", [{"block_x": 2**30}, {"tile_x": 3}, {"colour": "red"}])
def test_a_stored_winner_that_cannot_run_is_searched_again(opencl, cache_dir, spent, config):
    x, settings = np.zeros(TUNED, "float32"), {"budget": 0.05, "device": "opencl"}
    fresh(increment, **settings)(x)
    (path,) = cache_dir.glob("*/*.json")
    record = json.loads(path.read_text())
    record["report"]["winners"][0]["config"] |= config
    path.write_text(json.dumps(record))
    fresh(increment, **settings)(x)
    assert spent().searches == 2
    assert_array_equal(x, 2)


@at.kernel
def blur(src, dst):
    for i, j in at.grid(dst, halo=1):
        dst[i, j] = (src[i - 1, j] + src[i + 1, j] + src[i, j - 1] + src[i, j + 1]) / 4


@at.kernel
def sum_of_squares(x, total):
    for p in at.grid(x):
        total[0] += x[p] ** 2


@pytest.mark.parametrize(
    ("kernel", "shapes", "key"),
    [
        (blur, [(40, 40), (40, 40)], "efb6a980a75aa5d58f5ad56808660cd8"),
        (sum_of_squares, [(40, 40), (1,)], "c8ae8a8f8362be762380d10a50fe74e7"),
    ],
)
def test_a_loop_keeps_the_key_that_its_shipped_winners_have(kernel, shapes, key):
    """A change to the flat nest's text, even of one word, would leave those winners unused."""
    arguments = tuple(np.zeros(shape, "float32") for shape in shapes)
    assert digest(problem_of(kernel, *arguments).identity) == key


NAMED = """
@at.func
def half({value}):
    return {value} / 2

def kernel({first}, {second}, {gain}):
    {width} = {src}.shape[1]
    for {i}, {j} in at.grid({dst}, halo=1):
        {sum} = {src}[{i} - 1, {j}] + {src}[{i}, ({j} + 2) % {width}]
        if {sum} < 0:
            continue
        {dst}[{i}, {j}] = {gain} * half({sum})
"""
NAMES = {each: each for each in ("value", "gain", "width", "i", "j", "sum", "src", "dst")}
# In the opposite alphabetical order, and like those that the compiler gives out.
OTHER_NAMES = dict(zip(NAMES, ("c0", "stride0a", "größe", "y", "x", "_", "n0", "p0"), strict=True))


def named(folder, names, order=("src", "dst")):
    return load(folder, NAMED.format(first=names[order[0]], second=names[order[1]], **names))


def test_renaming_locals_and_parameters_keeps_the_winner(tmp_path, spent):
    src, dst = np.ones((512, 512), "float32"), np.zeros((512, 512), "float32")
    named(tmp_path, NAMES).with_options(budget=0.05)(src, dst, 3)
    assert spent().searches == 1
    named(tmp_path, OTHER_NAMES)(src, dst, 5)
    assert_array_equal(dst[1:-1, 1:-1], 5)
    named(tmp_path, NAMES, order=("dst", "src"))(dst, src, 7)
    assert_array_equal(dst[1:-1, 1:-1], 7)
    assert_array_equal(src, 1)
    after = spent()
    assert (after.searches, after.cache_hits) == (0, 2)


def test_using_one_name_for_another_is_a_new_problem(tmp_path):
    source, arguments = NAMED.format(first="src", second="dst", **NAMES), np.zeros((2, 40, 40))
    sources = source, source.replace("(j + 2)", "(i + 2)"), source.replace("(sum)", "(gain)")
    assert (
        len({problem_of(load(tmp_path, each), *arguments, 2.0).identity for each in sources}) == 3
    )


def test_a_winner_serves_nearly_equal_sizes_across_a_power_of_two(spent):
    for size, searches in [(TUNED, 1), (TUNED + TUNED // 8, 0), (TUNED + TUNED // 4, 1)]:
        fresh(increment, budget=0.1)(x := np.zeros(size, "float32"))
        assert (x == 1).all() and spent().searches == searches
