"""Packages import in one direction: inside functions, and for type checkers, too."""

import ast
from pathlib import Path

import pytest

import autotune

ROOT = Path(autotune.__file__).parent

# Each may import only those before it. "" is the public interface.
LAYERS = [
    *("errors", "_core", "functions", "language", "philox", "ir", "frontend", "report", "cache"),
    *("runtime", "analysis", "transform", "schedule", "passes", "targets", "tuning", "kernels"),
    *("interop", "inspection", "", "cli", "__main__"),
]
_COMPILER = {"ir", "frontend", "analysis", "transform", "schedule", "passes"}
# And not even these. The tuner reaches the compiler only through a `Problem` and a `Builder`.
UNKNOWN = {
    **dict.fromkeys(("report", "cache", "runtime", "tuning"), _COMPILER),
    **dict.fromkeys(
        ("analysis", "transform", "schedule", "passes"), frozenset({"frontend", "cache"})
    ),
    "targets": {"frontend"},
}
# Dynamo traces a kernel's own methods, and follows nothing but an import statement out of them.
UPWARD = {"kernels/base.py": {"interop"}}


def imported(source):
    """The layers that some code names in an import."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            home = [node.module] if isinstance(node, ast.ImportFrom) else []
            for alias in node.names:
                top, layer, *_ = (*".".join([*home, alias.name]).split("."), "")
                if top == "autotune":
                    yield layer if layer in LAYERS else ""


def files_of(layer):
    return [
        *ROOT.glob(f"{layer or '__init__'}.py*"),
        *(ROOT.glob(f"{layer}/**/*.py") if layer else ()),
    ]


def test_every_form_of_import_is_seen():
    source = """
import numpy, autotune.ir.text as text
from autotune import _core, Kernel
if TYPE_CHECKING:
    from autotune.cache.keys import digest
def later():
    import autotune
    from autotune.tuning import tuner
"""
    assert list(imported(source)) == ["ir", "_core", "", "cache", "", "tuning"]


def test_every_file_has_a_layer():
    assert set(ROOT.rglob("*.py")) <= {path for layer in LAYERS for path in files_of(layer)}
    assert all(map(files_of, LAYERS))


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_knows_only_those_below_it(layer):
    known = set(LAYERS[: LAYERS.index(layer) + 1]) - UNKNOWN.get(layer, set())
    strays = {path: set(imported(path.read_text())) - known for path in files_of(layer)}
    found = {str(path.relative_to(ROOT)): names for path, names in strays.items() if names}
    assert found == {path: x for path, x in UPWARD.items() if path.startswith(f"{layer}/")}


def test_few_files_lie_directly_in_the_package():
    assert len([path for path in ROOT.iterdir() if path.is_file() and path.suffix != ".so"]) <= 8
