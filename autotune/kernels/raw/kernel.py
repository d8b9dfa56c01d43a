"""The decorators for raw kernels. They read no file and touch no driver."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

from autotune import _core
from autotune.functions import code_guards, source_lines
from autotune.kernels.base import Kernel
from autotune.kernels.call import Call
from autotune.kernels.raw.launch import Launch
from autotune.runtime.options import Options, check

if TYPE_CHECKING:
    from autotune.frontend.forms import Form
    from autotune.kernels.raw.dependencies import Dependencies
    from autotune.kernels.raw.function import Analysis
    from autotune.kernels.raw.where import Condition
    from autotune.runtime.devices import Machine
    from autotune.targets.builder import Builder
    from autotune.tuning.search.constraints import Where
    from autotune.tuning.search.space import Space

Text = str | os.PathLike[str]
Item = TypeVar("Item")
Decorator = Callable[[Callable[..., Launch]], Kernel]

_DECLARED = (
    *("platform", "function", "lines", "entry", "parts", "params", "where", "flags"),
    *("include_dirs", "reference", "rtol", "atol"),
)


class Declaration:
    """All that a decorator was told, apart from the options that every kernel has."""

    def __init__(
        self,
        platform: str,
        function: Callable[..., Launch],
        *,
        source: Text | Sequence[Text],
        name: str | None,
        params: Mapping[str, Iterable[Any]] | None,
        where: Where,
        options: str | Sequence[str],
        include_dirs: Text | Sequence[Text],
        reference: Callable[..., object] | None,
        rtol: float | None,
        atol: float | None,
    ) -> None:
        self.platform, self.function = platform, function
        self.lines = source_lines(inspect.unwrap(function))
        self.entry = function.__name__ if name is None else name
        if not isinstance(self.entry, str) or not self.entry.isprintable():
            raise TypeError(f"name: expected the kernel's name in the source, got {name!r}")
        self.parts = [_part(each) for each in _listed(source)]
        if not isinstance(params, Mapping | None):
            raise TypeError(f"params: expected a dict from names to lists, got {params!r}")
        self.params, self.where = dict(params or {}), where
        self.flags = tuple(options.split() if isinstance(options, str) else options)
        if not all(isinstance(flag, str) and "\0" not in flag for flag in self.flags):
            raise TypeError(f"options: expected compiler flags as strings, got {options!r}")
        self.include_dirs = [os.path.abspath(each) for each in _listed(include_dirs)]
        if not (reference is None or callable(reference)):
            raise TypeError(f"reference: expected a kernel or a function, got {reference!r}")
        self.reference = reference
        self.rtol, self.atol = _tolerance("rtol", rtol), _tolerance("atol", atol)
        self.files_read: set[bytes] = set()
        self._read_function()

    def renewed(self) -> Self:
        renewed = object.__new__(type(self))
        vars(renewed).update(vars(self))
        for name in ("analysis", "conditions", "space"):
            vars(renewed).pop(name, None)
        renewed._read_function()
        if renewed._code is not self._code:
            renewed.lines = source_lines(inspect.unwrap(self.function))
        return renewed

    def __getstate__(self) -> dict[str, Any]:
        from autotune.kernels.raw.shipping import pack

        state = {name: value for name, value in vars(self).items() if name in _DECLARED}
        return state | {"params": self.space.params, "files": pack(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        from autotune.kernels.raw.shipping import unpack

        vars(self).update({name: state[name] for name in _DECLARED})
        self.files_read = set()
        self._read_function()
        self._unpacked = unpack(state["files"], self)

    @cached_property
    def conditions(self) -> list[Condition]:
        from autotune.kernels.raw.where import conditions

        return conditions(self.where, self.params, self.signature.parameters)

    @cached_property
    def space(self) -> Space:
        """What `where` allows, whatever the arguments."""
        from autotune.tuning.search.space import Space

        space = Space(self.params, [x.predicate for x in self.conditions if not x.arguments])
        self.params = dict(space.params)  # they may have come from generators
        return space

    @cached_property
    def where_dependencies(self) -> list[Dependencies]:
        from autotune.kernels.raw.dependencies import Dependencies
        from autotune.tuning.search.constraints import listed

        return [Dependencies(each) for each in listed(self.where)]

    def follow_where(self) -> None:
        """Forgets the space, unless `where` is known to allow what it did."""
        if not all(each.is_complete and each.guards.hold() for each in self.where_dependencies):
            for name in ("conditions", "space", "where_dependencies"):
                vars(self).pop(name, None)
            self.where_dependencies  # noqa: B018 - read before the space is, to miss no edit

    @cached_property
    def analysis(self) -> Analysis:
        from autotune.kernels.raw.function import analyse

        return analyse(self.function, self.lines)

    def invoke(self, function: Callable[..., Item], values: Iterable[Any], **more: Any) -> Item:
        """Calls a function that has the kernel's parameters."""
        named = dict(zip(self.signature.parameters, values, strict=True))
        positional = [named.pop(name) for name in self._leading]
        return function(*positional, **named, **more)

    def _read_function(self) -> None:
        """Tells the call's arguments from the tuning parameters."""
        self.guards = code_guards(self.function)
        self._code = inspect.unwrap(self.function).__code__
        signature = inspect.signature(self.function)
        own, self._leading = [], list[str]()
        self.wanted: list[str] = []
        for each in signature.parameters.values():
            if each.kind is each.VAR_KEYWORD:
                self.wanted = list(self.params)
            elif each.name in self.params:
                self.wanted.append(each.name)
            else:
                own.append(each)
                if each.kind is not each.KEYWORD_ONLY and not self.wanted:
                    self._leading.append(each.name)
        self.signature = inspect.Signature(own)


class RawKernel(Kernel):
    """A kernel in CUDA C++ or OpenCL C, and the function that describes its launch."""

    _description: Declaration

    @property
    def _declaration(self) -> Declaration:
        return self._description

    def _machine(self, arguments: dict[str, Any], options: Options) -> Machine:
        from autotune.runtime import devices

        # A host array may fill a constant of a launch on device arrays; the launch tells if so.
        on_device = {
            name: view
            for name, view in arguments.items()
            if isinstance(view, _core.View) and view.place[0] != "cpu"
        }
        return devices.choose(on_device, options.device, self._declaration.platform)

    def _call(
        self,
        arguments: dict[str, Any],
        builder: Builder,
        options: Options,
        is_generic: bool,
        form: Form | None,
    ) -> Call:
        from autotune.kernels.raw.guards import recipe_guards
        from autotune.kernels.raw.problem import RawProblem

        declaration = self._declaration
        declaration.follow_where()
        problem = RawProblem(declaration, arguments, builder, options)
        declaration.files_read.update(path for path, _ in problem.files)
        guards = recipe_guards(declaration, problem, options.verify)
        return Call([problem], problem.deciding, guards, problem.files)


def _decorator(platform: str, settings: dict[str, Any], **declared: Any) -> Decorator:
    if callable(declared["source"]):
        raise TypeError(f"expected the kernel's source, as in @at.{platform}(SOURCE)")
    checked = check(settings)

    def decorator(function: Callable[..., Launch]) -> Kernel:
        declaration = Declaration(platform, function, **declared)
        kernel = RawKernel(function.__name__, declaration, checked)
        kernel.__doc__, kernel.__module__ = function.__doc__, function.__module__
        kernel.__qualname__ = function.__qualname__
        return kernel

    return decorator


def cuda(
    source: Text | Sequence[Text],
    *,
    name: str | None = None,
    params: Mapping[str, Iterable[Any]] | None = None,
    where: Where = None,
    options: str | Sequence[str] = (),
    include_dirs: Text | Sequence[Text] = (),
    reference: Callable[..., object] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    **settings: Any,
) -> Decorator:
    """Makes a kernel of CUDA C++ (a string, a Path, or a list of them) and the decorated function,
    which returns the `Launch` for given arguments.

    `name` is the kernel's in the source, or a template instance; by default the function's.
    `params` maps macros to the values to try, and `where` holds predicates over them and the
    function's arguments: functions, or strings such as "n % TILE == 0". `options` are compiler
    flags. Each candidate must agree, within `rtol` and `atol`, with `reference`: a kernel, or a
    function that fills NumPy arrays. Other keywords are the options that every kernel takes; of
    those, `verify` may be a function `(expected, got) -> bool` of two dicts of NumPy arrays.
    """
    return _decorator(
        "cuda",
        settings,
        source=source,
        name=name,
        params=params,
        where=where,
        options=options,
        include_dirs=include_dirs,
        reference=reference,
        rtol=rtol,
        atol=atol,
    )


def opencl(
    source: Text | Sequence[Text],
    *,
    name: str | None = None,
    params: Mapping[str, Iterable[Any]] | None = None,
    where: Where = None,
    options: str | Sequence[str] = (),
    include_dirs: Text | Sequence[Text] = (),
    reference: Callable[..., object] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    **settings: Any,
) -> Decorator:
    """Like `cuda`, for OpenCL C. A thread is a work-item, and a block a work-group."""
    return _decorator(
        "opencl",
        settings,
        source=source,
        name=name,
        params=params,
        where=where,
        options=options,
        include_dirs=include_dirs,
        reference=reference,
        rtol=rtol,
        atol=atol,
    )


def _listed(value: Text | Sequence[Text]) -> Sequence[Text]:
    return value if isinstance(value, list | tuple) else [value]  # type: ignore[list-item]


def _part(part: object) -> Text:
    """A text, or a path that a later change of directory leaves alone."""
    if isinstance(part, os.PathLike):
        from pathlib import Path

        return Path(part).absolute()
    if not isinstance(part, str):
        raise TypeError(f"source: expected a string, a Path or a list of them, got {part!r}")
    if "\n" not in part and part.endswith((".cu", ".cuh", ".cl", ".opencl", ".h")):
        raise ValueError(f"source: a string is the code itself; for a file, give Path({part!r})")
    return part


def _tolerance(name: str, value: Any) -> float | None:
    if value is not None and not (hasattr(value, "__float__") and float(value) >= 0):
        raise ValueError(f"{name}: expected a number of at least 0, got {value!r}")
    return None if value is None else float(value)
