"""Which schedules a nest gets, and how configurations spell them."""

import numpy as np
import pytest
from lowering import CPU, CUDA, OPENCL, Lowering, arrays
from oracle import tile
from small_kernels import copy, cross, histogram, row_sums, total

from autotune import ir
from autotune.ir.verify import verify
from autotune.schedule.config import Choices
from autotune.schedule.tiles import MOST_VARIANTS


@pytest.mark.parametrize("target", [CUDA, OPENCL, CPU])
@pytest.mark.parametrize(("kernel", "shape"), [(cross, (64, 64)), (row_sums, 64)])
def test_every_candidate_is_valid_and_can_be_pinned(target, kernel, shape):
    space = Lowering(kernel, np.zeros((64, 64)), np.zeros(shape), target=target).space
    candidates = [each for best in space.promising() for each in space.with_tile(best.tile)]
    assert space.default() in candidates and len(set(candidates)) == len(candidates)
    assert len({each.tile for each in candidates}) <= MOST_VARIANTS
    for choices in candidates:
        verify(space.schedule(choices))
        assert space.complete(choices.config) == choices


@pytest.mark.parametrize(
    ("kernel", "arguments", "roles", "place"),
    [
        (total, (np.zeros(64), np.zeros(1)), ["THREAD"], "SHUFFLE"),
        (row_sums, (np.zeros((8, 64)), np.zeros(8)), ["STRIDE", "THREAD"], "REGISTER"),
        (row_sums, (np.zeros((64, 8)).T, np.zeros(8)), ["THREAD", "STRIDE"], "REGISTER"),
        (histogram, (np.zeros(64, "uint8"), np.zeros(9)), ["STRIDE"], "SHARED"),
    ],
)
def test_an_update_decides_its_place_and_where_threads_stride(kernel, arguments, roles, place):
    schedule = Lowering(kernel, *arguments).schedule
    assert [each.name for each in schedule.roles] == roles
    assert schedule.places[-1].name == place


@pytest.mark.parametrize(
    ("kernel", "arguments", "most"),
    [
        (row_sums, (np.zeros((8, 64)), np.zeros(8)), 16),
        (histogram, (np.zeros(64, "uint8"), np.zeros(9)), 4),
    ],
)
def test_blocks_with_bins_of_their_own_are_few_unless_pinned(kernel, arguments, most):
    space = Lowering(kernel, *arguments).space
    assert max(each.waves for each in space.alike(space.default())) == most
    assert space.complete({"waves": 16}).waves == 16


def test_a_configuration_loses_the_axes_that_a_loop_lacks():
    choices = Lowering(copy, *arrays(2, 64), config=tile(4, 2, 2, block=(8, 4, 2))).choices
    assert choices == Choices(ir.Tile(4), (64, 1, 1))


@pytest.mark.parametrize("config", [{"tile_x": 3}, {"tile_y": 0}, {"repeat": 512}, {"waves": 1.0}])
def test_a_configuration_is_checked(config):
    with pytest.raises(ValueError, match="config: expected"):
        Choices.checked(config)
