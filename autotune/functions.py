"""Users' functions: their source, their wrappers, and guards on what they read from outside."""

from __future__ import annotations
import __future__

import ast
import contextlib
import enum
import functools
import inspect
import io
import linecache
import operator
import warnings
from collections.abc import Callable, Iterable, Iterator
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any, NamedTuple

from autotune import _core
from autotune.errors import KernelError

LINES = "_autotune_lines"  # the attribute that marks a helper, and holds the lines of its file
MISSING = object()  # what is read where there is nothing

# Source.

_received: dict[str, None] = {}  # the texts that have come with pickled kernels


def source_lines(function: Any) -> list[str]:
    """The lines of the file or cell that defines a function, as it is now; empty if none."""
    if not hasattr(function, "__code__"):
        raise TypeError(f"expected a Python function, got {type(function).__name__}")
    code = function.__code__
    linecache.checkcache(code.co_filename)
    return linecache.getlines(code.co_filename, function.__globals__) or _received_lines(code)


def receive_sources(texts: Iterable[str]) -> None:
    """Of files and cells in another process, whose functions have been sent here by value."""
    _received.update(dict.fromkeys(texts))


def _received_lines(code: CodeType) -> list[str]:
    flags = code.co_flags & __future__.annotations.compiler_flag
    texts = (text for text in reversed(_received.copy()) if code in _codes_of(text, flags))
    return io.StringIO(next(texts, "")).readlines()


@functools.lru_cache(maxsize=256)
def _codes_of(text: str, flags: int) -> set[CodeType]:
    """As a file compiles, and as a notebook does: statement by statement."""
    body, codes = parse(text).body, set[CodeType]()
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    for part in (body, *([statement] for statement in body)):
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(SyntaxError):
            module = compile(ast.Module(part, []), "", "exec", flags, dont_inherit=True)
            codes.update(nested_codes(module))
    return codes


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


# Wrappers.


def layers(function: Any) -> list[Any]:
    """The wrappers that decorators have put around a function, outermost first, and then it.

    Those that can change no result are left out.
    """
    wrappers: list[Any] = []
    plain = function.__func__ if isinstance(function, MethodType) else function
    innermost = inspect.unwrap(plain, stop=wrappers.append)
    return [*(each for each in wrappers if not _is_transparent(each)), innermost]


def _is_transparent(wrapper: Any) -> bool:
    """Whether all it does is to pass its arguments on, or to remember or compile the function."""
    function = wrapper.__wrapped__
    if not isinstance(wrapper, FunctionType):
        is_numba = type(wrapper).__module__.startswith("numba.")
        return is_numba or isinstance(wrapper, staticmethod | functools._lru_cache_wrapper)
    forwarders = (lambda *args: function(*args), lambda *args, **kwargs: function(*args, **kwargs))
    code = wrapper.__code__
    return (
        any(code.co_code == each.__code__.co_code for each in forwarders)
        and code.co_argcount == code.co_kwonlyargcount == 0
        and [cell_contents(cell) for cell in wrapper.__closure__ or ()] == [function]
    )


def rewrapped(function: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
    """A copy of a function's wrappers, around something else."""
    *wrappers, innermost = layers(function)
    functools.update_wrapper(replacement, innermost)
    for wrapper in reversed(wrappers):
        cells = getattr(wrapper, "__closure__", None) or ()
        holds_it = [cell_contents(cell) is wrapper.__wrapped__ for cell in cells]
        if not any(holds_it):
            raise KernelError(
                f"a decorator has wrapped '{innermost.__name__}' in something that cannot be made "
                "to call the compiled kernel; put that decorator above @at.kernel"
            )
        closure = tuple(
            CellType(replacement) if is_it else cell
            for cell, is_it in zip(cells, holds_it, strict=True)
        )
        replacement = FunctionType(
            wrapper.__code__, wrapper.__globals__, wrapper.__name__, wrapper.__defaults__, closure
        )
        replacement.__kwdefaults__ = wrapper.__kwdefaults__
        functools.update_wrapper(replacement, wrapper)
    return replacement


def cell_contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


# Guards.


class Read(enum.IntEnum):
    """How a guard gets its value. The same as in csrc/python/guards.c."""

    CELL = 0
    ENTRY = 1  # of a plain dict
    ATTRIBUTE = 2
    CONTENTS = 3  # of a list or a NumPy array, against a copy
    CODE = 4  # a function's code, defaults and keyword defaults
    CALL = 5  # the holder is called with the key's items


class Guard(NamedTuple):
    """Something that was read while a call was planned. The core reads it again at each call.

    Numbers, strings and tuples are compared by value, and other objects by identity. A call's
    answer is compared by contents, since it may be a new list, dict or array each time.
    """

    read: Read
    holder: Any
    key: Any
    value: Any


class Guards:
    """Reads values, and keeps a guard for each. What is read twice gives its first value."""

    def __init__(self) -> None:
        self._guards: dict[tuple[Read, int, object], Guard] = {}

    def __iter__(self) -> Iterator[Guard]:
        return iter(self._guards.values())

    def hold(self) -> bool:
        return _core.guards_hold(tuple(self))

    def free_name(self, function: Any, name: str) -> Any:
        """From the function's closure, its module or the builtins."""
        if name in function.__code__.co_freevars:
            cell = function.__closure__[function.__code__.co_freevars.index(name)]
            return self._keep(Read.CELL, cell, None, cell_contents(cell))
        module, builtins = function.__globals__, function.__builtins__
        value = self._keep(Read.ENTRY, module, name, module.get(name, MISSING))
        if value is not MISSING:
            return value
        if getattr(builtins.get(name), "__module__", None) == "builtins":
            return builtins[name]  # Python's own, which are not worth a look-up at each launch
        return self.entry(builtins, name)

    def entry(self, holder: Any, key: Any) -> Any:
        if type(holder) is dict:
            return self._keep(Read.ENTRY, holder, key, holder.get(key, MISSING))
        try:
            return self.answer(operator.getitem, holder, key)
        except KeyError:
            self.answer(operator.contains, holder, key)
            return MISSING

    def attribute(self, holder: object, name: str) -> Any:
        value = getattr(holder, name, MISSING)
        if getattr(holder, name, MISSING) is value:
            return self._keep(Read.ATTRIBUTE, holder, name, value)
        return self.answer(getattr, holder, name)

    def contents(self, holder: Any) -> Any:
        """A copy of a list or a NumPy array."""
        return self._keep(Read.CONTENTS, holder, None, holder.copy())

    def code(self, function: FunctionType) -> None:
        keywords = function.__kwdefaults__
        self._keep(Read.CODE, function, None, (function.__code__, function.__defaults__, keywords))
        if keywords is not None:
            self.answer(len, keywords)
            for name in keywords:
                self.entry(keywords, name)

    def answer(self, function: Callable[..., Any], *args: Any) -> Any:
        """What a function gives: the way to guard anything that has no cheaper guard."""
        place = Read.CALL, id(function), tuple(map(id, args))
        if place not in self._guards:
            self._guards[place] = Guard(Read.CALL, function, args, function(*args))
        return self._guards[place].value

    def _keep(self, read: Read, holder: object, key: object, value: object) -> Any:
        guard = Guard(read, holder, key, value)
        return self._guards.setdefault((read, id(holder), key), guard).value


def code_guards(function: Any) -> tuple[Guard, ...]:
    """They hold until the function or a wrapper of it is given other code or defaults."""
    guards = Guards()
    for layer in layers(function):
        if isinstance(layer, FunctionType):
            guards.code(layer)
    return tuple(guards)
