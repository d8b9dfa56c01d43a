"""Costly operations and loads are made once, as long as nothing has changed their values."""

import numpy as np
from lowering import Lowering, arrays, operations
from oracle import agree, noise, tile

import autotune as at
from autotune import ir


def numbered(kernel, *arguments):
    body = Lowering(kernel, *arguments, config=tile()).after("number_values").body
    return len(ir.find(body, ir.Read)), operations(body)["remainder"]


@at.kernel
def twice(x, y, n):
    for i in at.grid(x):
        y[i, 0] = int(x[i]) % n
        y[i, 1] = int(x[i]) % n
        x[i] += 2.5
        y[i, 2] = int(x[i]) % n + int(x[i]) % n


def test_a_load_and_what_follows_from_it_are_made_once_for_each_value(device):
    assert numbered(twice, np.zeros(64), np.zeros((64, 3)), 5) == (1, 2)
    agree(twice, 20 * noise(64), np.zeros((64, 3), "float32"), 5)


def test_a_store_to_an_array_that_may_overlap_is_seen(device):
    y = np.zeros((64, 3))
    assert numbered(twice, y[:, 0], y, 5)[0] > 1
    y = 20 * noise((64, 3))
    agree(twice, y[:, 0], y, 5)


@at.kernel
def changing(x, y, n):
    for i in at.grid(x):
        k = x[i]
        total = k % n
        for _ in range(n):
            total += k % n + x[i] % n
            k += 3
            if k % 2:
                x[i] += 1
        y[i] = total + k % n + x[i] % n


def test_nothing_is_kept_that_a_loop_or_a_branch_changes(device):
    agree(changing, *noise((2, 64), "int32"), 7)


@at.kernel
def signed_zeros(x, y):
    for i in at.grid(x):
        y[i] = np.copysign(x[i], 0.0) % 3 + 10 * (np.copysign(x[i], -0.0) % 3)


def test_the_two_zeros_are_different_operands(device):
    assert numbered(signed_zeros, *arrays(2, 64)) == (1, 2)
    agree(signed_zeros, *noise((2, 64), "float64"), tolerance=1e-12)


@at.kernel
def rounded_by_its_store(x, y):
    for i in at.grid(x):
        x[i] = y[i]
        y[i] = x[i] % 7


def test_a_value_is_loaded_again_if_its_store_rounds_it(device):
    agree(rounded_by_its_store, np.zeros(64, "float16"), 5 + noise(64), tolerance=1e-2)
    x, y = np.zeros(1, "float16"), np.float32([1.0001])
    rounded_by_its_store(x, y)
    assert y[0] == 1
