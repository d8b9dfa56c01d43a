"""Atomic operations that return, `assert` and `print`, inside grid loops."""

import numpy as np
import pytest
from lowering import Lowering, arrays, only
from oracle import FLOATS, INTEGERS, TILED, agree, load, noise, ptx

import autotune as at
from autotune import ir

COUNT = 5000


@at.kernel
def fill_cells(cell, counts, members):
    for p in at.grid(cell):
        members[cell[p], at.atomic_add(counts, cell[p], 1)] = p


@pytest.mark.parametrize("config", [None, TILED])
def test_each_iteration_gets_a_slot_of_its_own(device, config):
    cell = np.arange(COUNT) * 7 % 13
    counts, members = np.zeros(13, "int32"), np.full((13, COUNT), -1)
    fill_cells.with_options(config=config)(cell, counts, members)
    assert counts.tolist() == np.bincount(cell).tolist()
    for number, row in enumerate(members):
        assert sorted(row[row >= 0]) == np.flatnonzero(cell == number).tolist()


def test_tuning_leaves_the_counters_alone(device):
    cell, counts = np.arange(COUNT) % 50, np.zeros(50, "int32")
    members = np.full((50, COUNT // 50), -1)
    fill_cells.with_options(budget=0.1).tune(cell, counts, members)
    assert not counts.any() and (members == -1).all()
    fill_cells(cell, counts, members)
    assert sorted(members.ravel()) == list(range(COUNT))


@at.kernel
def contend(values, shared, seen):
    for i in at.grid(values):
        seen[0, i] = at.atomic_exchange(shared, 0, values[i])
        seen[1, i] = at.atomic_cas(shared, 1, 0, values[i])
        seen[2, i] = at.atomic_max(shared, 2, values[i])
        seen[3, i] = at.atomic_add(shared, 3, 1)


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", *FLOATS])
def test_the_old_values_are_those_of_some_order(device, dtype):
    values = np.arange(1, 101).astype(dtype)
    shared, seen = np.zeros(4, dtype), np.zeros((4, 100), dtype)
    contend.with_options(config={"block_x": 8})(values, shared, seen)
    assert sorted([*seen[0], shared[0]]) == list(range(101))
    (winner,) = np.flatnonzero(seen[1] == 0)
    assert {*seen[1], shared[1]} == {0, values[winner]}
    raisers = seen[2] < values
    assert sorted(seen[2][raisers]) == [0, *values[raisers][:-1]] and shared[2] == 100
    assert sorted(seen[3]) == list(range(100)) and shared[3] == 100


@at.kernel
def own_elements(x, y):
    for i in at.grid(x):
        kept = at.local(1, x.dtype)
        y[i] = at.atomic_cas(x, i, y[i], 7)
        y[i] += at.atomic_min(x, i, 1) + at.atomic_exchange(kept, 0, 3)
        y[i] += at.atomic_add(x, i, kept[0])


@pytest.mark.parametrize("dtype", [INTEGERS[0], "float64"])
def test_an_element_of_its_own_needs_no_atomic(device, dtype):
    x, y = (np.arange(30) % each for each in (3, 2))
    agree(own_elements, x.astype(dtype), y.astype(dtype), configs=[None, TILED])
    assert not ir.find(Lowering(own_elements, *arrays(2, 64)).kernel.body, ir.Atomic)


def test_an_old_value_that_nothing_uses_leaves_a_reduction():
    @at.kernel
    def total(x, out):
        for i in at.grid(x):
            at.atomic_add(out, 0, x[i])

    assert only(Lowering(total, *arrays(2, 64)).flat.nest.body, ir.Atomic).is_uniform


def test_updates_do_not_wait_beside_one_that_returns(device):
    @at.kernel
    def tickets(counter, seen):
        for i in at.grid(seen):
            counter[0] += 1
            seen[i] = at.atomic_add(counter, 0, 0)

    counter, seen = np.zeros(1, "int32"), np.zeros(COUNT, "int32")
    tickets(counter, seen)
    assert seen.min() >= 1 and seen.max() == counter[0] == COUNT


def test_fusion_never_repeats_an_atomic(device):
    @at.kernel
    def twice(counter, out):
        slots = np.empty_like(out)
        for i in at.grid(out):
            slots[i] = at.atomic_add(counter, i, 1)
        out[1:] = slots[1:] + slots[:-1]

    agree(twice, noise(40, "int32"), noise(40, "int32", 1))


CHECKED = """
def positive(v):
    assert v > 0, "a density must be positive"
    return v

def kernel(x, y):
    for i in at.grid(y):
        assert i < len(x)
        y[i] = positive(x[i])
"""


@pytest.mark.parametrize("config", [None, TILED])
def test_a_failed_assert_is_raised_with_its_line(device, tmp_path, config):
    kernel = load(tmp_path, CHECKED).with_options(config=config)
    x, y = np.ones(100), np.zeros(100)
    agree(kernel, x, y)
    with pytest.raises(AssertionError, match=r"assert i < len\(x\)\n.*line 12"):
        kernel(x[:90], y)
    x[70], y[70] = 0, -1
    with pytest.raises(AssertionError, match=r"a density must be positive\n.*line 7"):
        kernel(x, y)
    assert y[70] == -1


@at.kernel
def report(x, z):
    for i in at.grid(x):
        if i == 2:
            print('100% "sure"\\n é', i, x[i], z[i], x[i] > 0, (i, x.dtype), sep="; ")
            print(f"{x[i]:8.3f}|{i:03d}|{i:.1e}|{np.uint64(0) - np.uint64(i)}", end="!\n")
            print(x[i] > 1)


def test_print_writes_text_and_numbers(device, capfd):
    report(np.full(5, 0.25, "float32"), np.full(5, 1 - 2j))
    at.synchronize()
    assert capfd.readouterr().out.splitlines() == [
        '100% "sure"\\n é; 2; 0.25; (1-2j); True; (2, float32)',
        f"   0.250|002|2.0e+00|{2**64 - 2}!",
        "False",
    ]


def test_trials_print_nothing(device, capfd):
    @at.kernel(budget=0.1)
    def count(n):
        for i in at.grid(n):
            if i == 0:
                print("once")

    count.tune(COUNT)
    count(COUNT)
    at.synchronize()
    assert capfd.readouterr().out == "once\n"


def test_nvrtc_compiles_them(nvrtc):
    assert "vprintf" in ptx(report, np.zeros(5, "float32"), np.zeros(5, complex))
    for dtype in ("int8", "int64", "float16", "float64"):
        assert "atom.global.cas" in ptx(contend, *arrays(2, 4, dtype), np.zeros((4, 4), dtype))
