"""What is known of serial loops: their streams, their free orders, and their local arrays."""

import textwrap

import numpy as np
import pytest
from lowering import Lowering, arrays, only
from oracle import load

from autotune import ir
from autotune.analysis.induction import Neighbours
from autotune.analysis.reductions import reductions
from autotune.analysis.streams import scattered, streams


def flat_nest(folder, lines, dtype="float32", order="C", **settings):
    body = textwrap.indent(textwrap.dedent(lines), " " * 8)
    source = f"def kernel(x, y, z):\n    n = x.shape[1]\n    for i in at.grid(z):\n{body}\n"
    x, y = (np.zeros((90, 70), dtype, order) for _ in "xy")
    return Lowering(load(folder, source), x, y, *arrays(1, 90, dtype), **settings).flat.nest


def loop_of(statement):
    return f"s = x[i, 0]\nfor k in range(1, n - 1):\n    {statement}\nz[i] = s"


@pytest.mark.parametrize(
    "statement, dtype, operations",
    [
        ("s += x[i, k]", "int32", ["add"]),
        ("s = s - x[i, k] + y[i, k]", "int32", ["add"]),
        ("if x[i, k] > 0: s ^= y[i, k]", "int32", ["bitwise_xor"]),
        ("s = max(s, x[i, k])", "float32", ["maximum"]),
        ("v = x[i, k]\n    if v < s: s = v", "float32", ["minimum"]),
        ("s = max(x[i, k], s)", "int32", ["maximum"]),
        ("y[i, k] = 2 * y[i, k] + x[i, k - 1]", "float32", []),
        ("s += x[i, k]", "float32", None),
        ("s = max(x[i, k], s)", "float32", None),  # a NaN wins only if it comes last
        ("s = x[i, k] - s", "int32", None),
        ("s = s + s + x[i, k]", "int32", None),
        ("s = (s + x[i, k]) * y[i, k]", "int32", None),
        ("s = x[i, k]", "int32", None),
        ("s += x[i, k]; y[i, k] = s", "int32", None),
        ("if s < 9: s += x[i, k]", "int32", None),
        ("s += x[i, k]\n    if x[i, k] > 0: break", "int32", None),
        ("y[i, k] = y[i, k - 1]", "float32", None),
        ("y[i, 0] = x[i, k]", "float32", None),
    ],
)
def test_passes_are_free_in_their_order_only_for_true_reductions(
    tmp_path, statement, dtype, operations
):
    nest = flat_nest(tmp_path, loop_of(statement), dtype)
    found = reductions(only(nest.body, ir.For), nest)
    assert (found if found is None else list(found.values())) == operations


def test_fastmath_frees_a_floating_sum(tmp_path):
    nest = flat_nest(tmp_path, loop_of("s += x[i, k] * y[i, k]"), fastmath=True)
    assert list(reductions(only(nest.body, ir.For), nest).values()) == ["add"]


@pytest.mark.parametrize(
    "statement, order, expected",
    [
        ("s += x[i, k - 1] * x[i, k + 1]", "C", [(1, (2, 0), False)]),
        ("y[i, k] = y[i, k - 1] + s", "C", [(1, (1, 0), True)]),
        ("y[i, k] = y[i, k + 1]", "C", [(1, (0, 1), False)]),
        ("if s > 0: y[i, k] = y[i, k - 1]", "C", [(1, (1, 0), False)]),
        ("s += x[i, n - 1 - k]", "C", [(-1, (0, 0), False)]),
        ("s += x[i, k]", "F", []),  # it is coalesced
        ("s += x[3, k]", "C", []),  # all threads read one element
        ("y[i, k] = y[i, 0]", "C", []),
        ("y[i, k] = 1; y[i, k - 1] = 2", "C", []),
    ],
)
def test_a_stream_is_uncoalesced_and_meets_no_other_access(tmp_path, statement, order, expected):
    nest = flat_nest(tmp_path, loop_of(statement), order=order)
    loop = only(nest.body, ir.For)
    found = streams(loop, scattered(loop, Neighbours(nest), nest.index_type), nest.index_type)
    assert [(each.direction, each.halo, each.is_overwritten) for each in found] == expected


@pytest.mark.parametrize(
    "lines, is_undefined",
    [
        ("for k in range(n): c[k] = x[i, k]", True),
        ("for k in range(n): c[k] = c[k - 1] + 1 if k > 0 else x[i, 0]", True),
        ("c[n - 1] = 1\nfor k in range(n - 2, -1, -1): c[k] = c[k + 1]", True),
        ("for k in range(n): c[k] += x[i, k]", False),
        ("for k in range(1, n): c[k] = c[k - 1]", False),
        ("for k in range(n - 1): c[k] = x[i, k]", False),
        ("for k in range(0, n, 2): c[k] = x[i, k]", False),
        ("for k in range(n):\n    if x[i, k] > 0: c[k] = 1", False),
        ("for k in range(n):\n    if x[i, k] > 0: break\n    c[k] = 1", False),
        ("for k in range(n): c[k] = c[k + 1] if k < n - 1 else 1", False),
        ("if x[i, 0] > 0:\n    for k in range(n): c[k] = 1", False),
    ],
)
def test_a_local_array_is_zeroed_unless_it_is_filled_first(tmp_path, lines, is_undefined):
    source = f"c = at.local(n, x.dtype)\n{lines}\nfor k in range(n): y[i, k] = c[k]"
    assert only(flat_nest(tmp_path, source).body, ir.Clear).is_undefined == is_undefined
