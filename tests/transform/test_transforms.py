"""From a nest to a flat nest."""

import numpy as np
import pytest
from lowering import CPU, CUDA, Lowering, accesses, arrays, only, operations
from oracle import load
from small_kernels import cross, gather, roll

from autotune import ir
from autotune.ir.text import text
from autotune.transform.dead_code import without_dead_code
from benchmarks.gpu.vector_kernels import stress


def test_dead_code_goes_with_the_tests_that_only_it_needs():
    live, dead, test = ir.Var("live", ir.INT), ir.Var("dead", ir.INT), ir.Var("test", ir.BOOL)
    kept = ir.Let(live, ir.Param("n", ir.INT)), ir.Check(live, live, 0)
    unused = ir.Declare(dead), ir.Let(test, live > 0), ir.If(test, (ir.Assign(dead, live),))
    assert without_dead_code((kept[0], *unused, kept[1])) == kept


@pytest.mark.parametrize(
    ("body", "ops"),
    [
        ("t[0] = t[0] + x[i]", ["add"]),
        ("if x[i] < t[0]: t[0] = x[i]", ["minimum"]),
        ("t[i] = t[i] + x[i]", []),
    ],
)
def test_an_update_is_inferred_where_iterations_share_an_element(tmp_path, body, ops):
    kernel = load(tmp_path, f"def kernel(x, t):\n    for i in at.grid(x):\n        {body}\n")
    nest = Lowering(kernel, *arrays(2, 9)).after("infer_updates")
    assert [each.op for each in ir.find(nest.body, ir.Update)] == ops
    assert bool(ir.find(nest.body, ir.Store)) == (not ops)


def test_neighbours_share_a_pointer():
    nest = Lowering(cross, *arrays(2, (8, 64))).after("flatten")
    assert accesses(nest.body) == [
        *("read p0[-1 rows, 0]", "read p0[1 rows, 0]", "read p0[-1]", "read p0[1]"),
        "write p1[0]",
    ]
    assert nest.anchor is nest.pointers[1]


def test_a_flat_nest_holds_the_layout_but_no_size():
    def flattened(shape):
        return text(Lowering(cross, *arrays(2, shape)).after("flatten"))

    assert flattened((8, 64)) == flattened((100, 200)) != flattened((100, 201))


@pytest.mark.parametrize(("target", "index"), [(CUDA, ir.NARROW), (CPU, ir.INT)])
def test_indices_are_narrowed_for_threads_and_a_period_needs_no_division(target, index):
    nest = Lowering(roll, *arrays(2, (8, 64)), target=target).after("flatten")
    assert only(nest.body, ir.Read).address.index.type == nest.index_type == index
    assert "wrap" in operations(nest.body) and "remainder" not in operations(nest.body)


@pytest.mark.parametrize(
    ("dtype", "boundscheck", "checks"),
    [("int32", True, 1), ("int32", False, 0), ("uint8", True, 0)],
)
def test_only_a_subscript_that_may_stray_is_checked(dtype, boundscheck, checks):
    arguments = np.zeros(256), np.zeros(9, dtype), np.zeros(9)
    nest = Lowering(gather, *arguments, boundscheck=boundscheck).after("flatten")
    assert len(ir.find(nest.body, ir.Check)) == checks


def test_the_strides_within_a_small_structure_are_compiled_in():
    lowering = Lowering(stress, *arrays(2, (90, 3, 3)), 1.0, 2.0, config={"tile_x": 1})
    assert not any(each.address.offset.terms for each in lowering.schedule.nest.accesses)
    assert lowering.schedule.places.count(ir.Place.SHARED) == 9


def test_pointers_that_start_at_one_element_share_their_origin(tmp_path):
    body = "for i in at.grid(y):\n  for k in range(40): y[i] += x[i, k] * x[k, i] * x[i + 1, k]"
    kernel = load(tmp_path, f"def kernel(x, y):\n {body}")
    pointers = Lowering(kernel, np.zeros((41, 41)), np.zeros(40)).schedule.nest.pointers
    assert len(pointers) == 3 and len({each.origin for each in pointers}) == 2
