"""The notebooks run, on whichever device is present."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

nbformat = pytest.importorskip("nbformat")
for needed in ("IPython", "matplotlib", "pandas"):
    pytest.importorskip(needed)

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def execute(notebook, folder):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "IPYTHONDIR": str(folder / "ipython")}
    command = [sys.executable, ROOT / "notebooks/execute.py", "--into", folder / "done", notebook]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def check_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    kinds = [kind for output in outputs for kind in output.get("data", {})]
    assert kinds.count("text/html") >= 3 and kinds.count("image/png") == 1
    assert [output for output in outputs if output.get("name") == "stderr"] == []


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_shows_tables_and_one_plot(path, opencl, tmp_path):
    done = execute(path, tmp_path)
    assert done.returncode == 0, done.stderr
    check_outputs(tmp_path / "done" / path.name)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_is_saved_with_its_tables_and_plot(path):
    check_outputs(path)


def test_a_failing_cell_is_named_and_nothing_is_saved(tmp_path):
    cells = [nbformat.v4.new_code_cell(source) for source in ("x = 0", "1 / x")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "bad.ipynb")
    done = execute(tmp_path / "bad.ipynb", tmp_path)
    assert done.returncode == 1 and "cell 2" in done.stderr and "ZeroDivisionError" in done.stderr
    assert not (tmp_path / "done").exists()
