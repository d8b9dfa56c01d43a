"""Executes the notebooks and saves them with their outputs. It needs IPython, but no Jupyter.

    python notebooks/execute.py [--into FOLDER] [NOTEBOOK ...]

Each starts with an empty cache, so that it shows its searches.
"""

import argparse
import base64
import contextlib
import io
import json
import os
import sys
import time
from pathlib import Path

from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from autotune.cli.scratch import scratch_cache

outputs = []  # of the cell that is running


def bundle(data, metadata):
    def stored(value):
        return base64.b64encode(value).decode() if isinstance(value, bytes) else value

    return {"data": {kind: stored(each) for kind, each in data.items()}, "metadata": metadata or {}}


class Stream(io.TextIOBase):
    def __init__(self, name):
        self.name = name

    def write(self, text):
        if outputs and outputs[-1].get("name") == self.name:
            outputs[-1]["text"] += text
        elif text:
            outputs.append({"output_type": "stream", "name": self.name, "text": text})
        return len(text)


class Publisher(DisplayPublisher):
    def publish(self, data, metadata=None, **_):
        outputs.append({"output_type": "display_data", **bundle(data, metadata)})


class Hook(DisplayHook):
    def write_output_prompt(self):
        """The notebook shows the prompt."""

    def write_format_data(self, data, metadata=None):
        result = {"output_type": "execute_result", "execution_count": None}
        outputs.append(result | bundle(data, metadata))


class Shell(InteractiveShell):
    def enable_gui(self, gui=None):
        """Inline figures need no event loop."""


def execute(shell, path):
    """The notebook with new outputs. An error in a cell ends the program."""
    notebook = json.loads(path.read_text(encoding="utf-8"))
    cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    shell.reset()
    for count, cell in enumerate(cells, 1):
        outputs.clear()
        with (
            contextlib.redirect_stdout(Stream("stdout")),
            contextlib.redirect_stderr(Stream("stderr")),
        ):
            result = shell.run_cell("".join(cell["source"]), store_history=True)
        if not result.success:
            printed = "".join(output.get("text", "") for output in outputs)
            sys.exit(f"{path}, cell {count}:\n{printed}")
        cell["execution_count"], cell["outputs"] = count, list(outputs)
        for output in outputs:
            if "execution_count" in output:
                output["execution_count"] = count
    return notebook


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("notebooks", nargs="*", type=Path, help="default: all beside this script")
    parser.add_argument("--into", type=Path, metavar="FOLDER", help="default: in place")
    arguments = parser.parse_args()
    os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
    config = Config(HistoryManager={"enabled": False})
    shell = Shell.instance(config=config, displayhook_class=Hook, display_pub_class=Publisher)
    for path in arguments.notebooks or sorted(Path(__file__).parent.glob("*.ipynb")):
        start = time.monotonic()
        os.environ["AUTOTUNE_CACHE_DIR"] = scratch_cache()
        notebook = execute(shell, path)
        saved = (arguments.into or path.parent) / path.name
        saved.parent.mkdir(parents=True, exist_ok=True)
        text = json.dumps(notebook, indent=1, sort_keys=True, ensure_ascii=False)
        saved.write_text(f"{text}\n", encoding="utf-8")
        print(f"{saved}: {time.monotonic() - start:.1f} s")


if __name__ == "__main__":
    main()
