"""Programs that run under MPI."""

import json
from pathlib import Path

import pytest
from clusters import mpirun

EXAMPLES = Path(__file__).parents[2] / "examples"
PREAMBLE = """
import json
import numpy as np
from mpi4py import MPI
import autotune as at
from dialects import Dialect

saxpy = Dialect(PLATFORM).saxpy(params={"UNUSED": [0, 1, 2]}, block=32)
x, y = np.ones(64, "f"), np.ones(64, "f")
"""
RANKS = """
MPI.COMM_WORLD.Barrier()
saxpy(2.0, x, y)
results = MPI.COMM_WORLD.gather([at.stats().searches, saxpy.reports[0].best.config, float(y.sum())])
if results:
    print(json.dumps(results))
"""
POOL = """
from mpi4py.futures import MPIPoolExecutor
from test_executor import Tap

if __name__ == "__main__":
    with MPIPoolExecutor() as pool:
        saxpy.with_options(executor=(tap := Tap(pool)))(2.0, x, y)
    trials = [trial.status for trial in saxpy.reports[0].trials]
    print(json.dumps([trials, tap.workers(lambda request: request.cargo), float(y.sum())]))
"""
HEAT = """
import json
import numpy as np
import autotune as at
from heat_mpi import MPI, diffuse, patches, solve

band = solve(MPI.COMM_WORLD, patches, SHAPE, STEPS)
gathered = MPI.COMM_WORLD.gather((band, at.stats().searches, at.stats().launches))
if gathered:
    bands, searches, launches = zip(*gathered)
    whole = patches(*map(np.arange, SHAPE))
    diffuse.with_options(fuse=False, fuse_steps=1, tune=False)(whole, STEPS)
    print(json.dumps([np.array_equal(np.vstack(bands), whole), searches, launches]))
"""


@pytest.fixture
def job(raw, tmp_path):
    def run(ranks, text, *options):
        (script := tmp_path / "job.py").write_text(f"PLATFORM = {raw.platform!r}{PREAMBLE}{text}")
        return json.loads(mpirun(ranks, *options, script))

    return run


@pytest.fixture(params=["cpu", "cuda"])
def heat(request, tmp_path, monkeypatch):
    """Runs the example's solver on three ranks, which take CuPy if they see a GPU."""
    monkeypatch.syspath_prepend(EXAMPLES)
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if request.param == "cpu" else {}

    def run(shape, steps, **variables):
        (script := tmp_path / "job.py").write_text(f"SHAPE, STEPS = {shape}, {steps}{HEAT}")
        return json.loads(mpirun(3, script, **hidden, **variables))

    return run


def test_one_rank_searches_and_all_use_its_winner(job):
    searches, winners, sums = zip(*job(4, RANKS), strict=True)
    assert sorted(searches) == [0, 0, 0, 1]
    assert all(winner == winners[0] for winner in winners)
    assert sums == (3 * 64,) * 4


def test_mpi_pool_executor(job):
    trials, receivers, total = job(3, POOL, "-m", "mpi4py.futures")
    assert trials == ["ok"] * 3
    assert len(receivers) == len(set(receivers)) == 2
    assert total == 3 * 64


def test_steps_fuse_between_exchanges_and_change_no_bit(heat):
    is_equal, _, launches = heat((151, 90), 40, AUTOTUNE_FUSE_STEPS="4")
    assert is_equal
    assert launches == [10] * 3


def test_ranks_with_uneven_bands_search_once_between_them(heat, cache_dir):
    """With their halos they have 1,016, 1,032 and 1,017 rows: on both sides of a power of two."""
    is_equal, searches, _ = heat((3001, 1024), 32, AUTOTUNE_BUDGET="0.3")
    keys = [path.name.partition("_")[0] for path in cache_dir.glob("*winners/*.json")]
    assert is_equal
    assert sum(searches) == len(keys) == len(set(keys)) > 0


def test_the_heat_example_runs(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    printed = mpirun(2, "-c", "import heat_mpi; heat_mpi.main((65, 80), 20)", AUTOTUNE_TUNE="0")
    assert printed.startswith("The same bits on 2 ranks")
