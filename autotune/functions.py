"""The source and the code objects of users' functions."""

from __future__ import annotations

import ast
import functools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

LINES = "_autotune_lines"  # the attribute that marks a helper, and holds the lines of its file
MISSING = object()  # in a guard: the name must stay absent

Guard = tuple[object, str | None, object]
"""What holds a captured name, the name, and the value that was compiled in."""


def source_lines(function: Any) -> list[str]:
    """The lines of the file or cell that defines a function, as it is now; empty if none."""
    while not hasattr(function, LINES) and hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    if hasattr(function, LINES):
        return list(getattr(function, LINES))
    if not hasattr(function, "__code__"):
        raise TypeError(f"expected a Python function, got {type(function).__name__}")
    linecache.checkcache(function.__code__.co_filename)
    return linecache.getlines(function.__code__.co_filename, function.__globals__)


@functools.lru_cache(maxsize=8)
def parse(text: str) -> ast.Module:
    """Empty if the file has been edited into something that is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    except SyntaxError:
        return ast.Module([], [])


def first_line(node: ast.FunctionDef | ast.AsyncFunctionDef) -> int:
    """As its code object has it."""
    return node.decorator_list[0].lineno if node.decorator_list else node.lineno


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for item in code.co_consts:
        if isinstance(item, CodeType):
            yield from nested_codes(item)
