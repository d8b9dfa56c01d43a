"""Runs the Python blocks of each page of the manual, in order, as one script.

A comment on the line before a block can say what it needs: `<!-- needs: cuda -->` (or `opencl`,
or `nvrtc`), or `<!-- needs: nothing runs this -->`.
"""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from conftest import absence, require

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("README.md"), *ROOT.glob("CONTRIBUTING.md"), *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(?:<!-- needs: ([^\n]*) -->\n)?```python\n(.*?)^```$", re.M | re.S)
LIBRARIES = "cupy|torch|jax|triton|pystencils|lbmpy|numba|dask|xarray"
OPTIONAL = re.compile(rf"^(?:import|from) ({LIBRARIES})\b", re.M)


def can_run(need, code):
    if need == "nothing runs this":
        return False
    assert need in (None, "cuda", "opencl", "nvrtc"), f"a block needs {need!r}, which is unknown"
    if need and need != "cuda" and os.environ.get("CI"):
        require(need)
    return not (need and absence(need)) and all(map(find_spec, OPTIONAL.findall(code)))


def script_of(text):
    """Each line of code keeps its number, so that a traceback points into the page."""
    script = ""
    for block in BLOCK.finditer(text):
        if can_run(block[1], block[2]):
            script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    return script


def test_blocks_keep_their_lines_and_can_be_left_out():
    page = "Text\n```python\na\n```\n<!-- needs: nothing runs this -->\n```python\nb\n```\n"
    assert script_of(page + "```sh\nc\n```\n```python\nd\n```\n") == "\n\na\n" + "\n" * 9 + "d\n"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_the_code_runs(page, tmp_path):
    code = script_of(page.read_text())
    if not code:
        pytest.skip("none of its blocks can run here")
    script = tmp_path / f"page_{page.stem}.py"
    script.write_text(code)
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "MPLBACKEND": "agg"}
    command = [sys.executable, "-W", "error::UserWarning:__main__", script]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([\w-]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
