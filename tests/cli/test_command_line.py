"""`python -m autotune`."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from autotune.__main__ import main
from autotune.cli import demo, survey

ROOT = Path(__file__).parents[2]
JOB = """
import json, sys
import numpy as np
import autotune as at

@at.kernel(budget=0.3)
def smooth(src, dst):
    for i, j in at.grid(dst, halo=1):
        dst[i, j] = src[i - 1, j] + src[i, j + 1]

src = np.ones((int(sys.argv[1]), 512))
dst = np.zeros_like(src)
smooth(src, dst)
assert (dst[1:-1, 1:-1] == 2).all()
winners = [report.best.config for report in smooth.reports]
print(json.dumps([at.stats().trials, winners]))
"""


def python(*words, status=0, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | {k: str(v) for k, v in variables.items()}
    done = subprocess.run([sys.executable, *words], env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr


@pytest.fixture
def small_demo(monkeypatch):
    monkeypatch.setattr(demo, "SIDE_ON_CPU", 40)
    monkeypatch.setattr(demo, "SIDE_ON_GPU", 40)
    monkeypatch.setenv("AUTOTUNE_BUDGET", "0.3")


def test_the_demo_runs_where_it_is_told_and_leaves_no_cache(device, small_demo, cache_dir, capsys):
    assert main(["demo"]) == 0
    output = capsys.readouterr().out
    assert f"float32, on {device}\n" in output
    assert "axis 2 is the fastest" in output and "axis 0 is the fastest" in output
    assert output.count("agrees with NumPy") == output.count("tuned ") == 2
    assert not cache_dir.exists()


def test_the_demo_notices_a_wrong_result(small_demo, monkeypatch, capsys):
    monkeypatch.setattr(demo, "diffuse_in_numpy", lambda u, new, rate: None)
    assert main(["demo"]) == 1
    assert "DIFFERS from NumPy" in capsys.readouterr().out


def test_gpus_come_first_and_the_cpu_before_pocl(opencl):
    usable = [each for each in survey.survey() if not each.fault]
    place = [each.name for each in usable].index("cpu")
    assert not any(each.machine.is_cpu for each in usable[:place])
    assert all(each.machine.is_cpu for each in usable[place:])


def test_the_doctor_tries_each_device(opencl, cache_dir):
    output = python("-m", "autotune", "doctor")
    assert "\ncpu: " in output and "\nopencl:0: " in output
    assert output.count("ok: a test kernel ran") >= 2
    assert f"cache: {cache_dir}\n  ok" in output


@pytest.mark.parametrize("command", ["doctor", "demo"])
def test_with_nothing_usable_each_lack_has_a_cure(command, tmp_path, monkeypatch):
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    nothing = {"CC": "no-such-compiler", "CUDA_VISIBLE_DEVICES": "", "OCL_ICD_VENDORS": tmp_path}
    output = python("-m", "autotune", command, status=1, **nothing)
    assert "install gcc or clang" in output and "driver" in output and "pocl" in output.lower()


def test_the_doctor_names_a_bad_cache_and_a_bad_option(tmp_path):
    (tmp_path / "file").touch()
    output = python("-m", "autotune", "doctor", AUTOTUNE_CACHE_DIR=tmp_path / "file" / "cache")
    assert "set AUTOTUNE_CACHE_DIR to" in output
    output = python("-m", "autotune", "doctor", status=1, AUTOTUNE_BLOCK="wide")
    assert "AUTOTUNE_BLOCK: expected" in output


def test_shipped_winners_serve_a_job_that_must_not_tune(device, tmp_path):
    job, export = tmp_path / "job.py", tmp_path / "winners.json"
    job.write_text(JOB)
    here = {"AUTOTUNE_CACHE_DIR": tmp_path / "here", "AUTOTUNE_DEVICE": device}
    there = here | {"AUTOTUNE_CACHE_DIR": tmp_path / "there", "AUTOTUNE_TUNE": 0}

    trials, winners = json.loads(python(job, "1024", **here))
    assert trials > 0 and len(winners) == 1
    assert "Exported 1 winner" in python("-m", "autotune", "cache", "export", export, **here)
    assert "Imported 1 winner" in python("-m", "autotune", "cache", "import", export, **there)

    damaged = tmp_path / "damaged.json"
    damaged.write_bytes(export.read_bytes()[:-20])
    assert "refused" in python("-m", "autotune", "cache", "import", damaged, status=1, **there)
    for rows in ("1024", "5000"):
        assert json.loads(python(job, rows, **there)) == [0, winners]


def test_sources_that_are_not_built_say_so(tmp_path):
    shutil.copytree(ROOT / "autotune", tmp_path / "autotune", ignore=shutil.ignore_patterns("*.so"))
    words = ("-S", "-P", "-m", "autotune", "doctor")  # with no installed core to fall back on
    output = python(*words, status=1, PYTHONPATH=tmp_path)
    assert f"from the folder {tmp_path / 'autotune'}, whose C core is not built" in output


def test_a_scratch_cache_outlasts_the_compilers_and_no_more():
    program = """if True:
        import pathlib, time
        from concurrent.futures import ThreadPoolExecutor
        from autotune.cli.scratch import scratch_cache

        print(folder := scratch_cache())
        late = lambda: (time.sleep(0.2), pathlib.Path(folder, "binaries").mkdir(parents=True))
        (threads := ThreadPoolExecutor()).submit(late)
        threads.shutdown(wait=False)
    """
    folder = python("-c", program).strip()
    assert "autotune-" in folder and not os.path.exists(folder)
