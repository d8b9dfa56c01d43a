"""Writes docs/reference.md from the docstrings of the public names."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import autotune as at
from autotune.runtime.counters import Stats
from autotune.runtime.layouts import Layout

PAGE = Path(__file__).with_name("reference.md")
INTRODUCTION = """\
<!-- Made by `python docs/make_reference.py`. Edit the docstrings, not this page. -->
# API reference

Every public name, after `import autotune as at`. The keywords that `**options` and `**settings`
take are in [options](options.md).
"""
SECTIONS = {
    "Making kernels": ["kernel", "stencil", "from_pystencils", "cuda", "opencl", "Launch"],
    "Inside a kernel": [
        "grid",
        "func",
        "local",
        "rng",
        "atomic_add",
        "atomic_min",
        "atomic_max",
        "atomic_exchange",
        "atomic_cas",
    ],
    "Running": ["Kernel", "configure", "synchronize", "stats", "layout", "permute_block"],
    "Gradients": ["vjp"],
    "Tuning": ["Plan", "reports", "Report", "Trial", "search"],
    "Measuring": ["benchmark", "compare_layouts", "Benchmark"],
    "Errors": ["Error", "KernelError", "CompileError", "DeviceError", "TuningError"],
}
RESULTS = {"stats": Stats, "layout": Layout}  # not exported, so their fields show with the function
CONSTRUCTED = ("Launch", "configure")  # the classes that users call


def described(name: str, docstring: str | None) -> str:
    if not docstring:
        raise ValueError(f"{name} is public, but has no docstring")
    return inspect.cleandoc(docstring)


def call(name: str, function: Callable[..., Any]) -> str:
    """As a user writes it: without `self` and annotations."""
    parameters = [*inspect.signature(function).parameters.values()]
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return f"{name}{inspect.Signature(bare)}"


def members(kind: type) -> Iterator[tuple[str, str | None]]:
    """Fields, properties and methods. A field's docstring is only in the source."""
    for base in reversed(kind.__mro__):
        if not base.__module__.startswith("autotune.") or base.__module__ == "autotune._core":
            continue
        (definition,) = ast.parse(inspect.getsource(base)).body
        for node, after in pairwise([*definition.body, None]):
            match node, after:
                case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(docstring))):
                    yield name, docstring
                case ast.AnnAssign(ast.Name(name)), _:
                    yield name, None
                case ast.FunctionDef(name), _ if not name.startswith("_"):
                    member = getattr(base, name)
                    yield call(name, member) if callable(member) else name, member.__doc__


def entry(name: str) -> Iterator[str]:
    value = getattr(at, name)
    yield f"### `at.{name}`"
    if not inspect.isclass(value) or name in CONSTRUCTED:
        lines = textwrap.wrap(call(f"at.{name}", value), 100, subsequent_indent="    ")
        yield "\n".join(["```text", *lines, "```"])
    yield described(f"at.{name}", value.__doc__)
    if inspect.isclass(kind := RESULTS.get(name, value)):
        rows = [
            f"| `.{member}` | {' '.join(described(f'{name}.{member}', docstring).split())} |"
            for member, docstring in members(kind)
            if not member.startswith("_")
        ]
        if rows:
            heading = "Member" if kind is value else "Member of the result"
            yield "\n".join([f"| {heading} | Meaning |", "| --- | --- |", *rows])


def page() -> str:
    if odd := {name for names in SECTIONS.values() for name in names} ^ {*at.__all__}:
        raise ValueError(f"SECTIONS must list the public names, but differs in {sorted(odd)}")
    parts = [INTRODUCTION.rstrip()]
    for title, names in SECTIONS.items():
        parts += [f"## {title}", *(part for name in names for part in entry(name))]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
