"""A kernel's definition, and what it launches for given arguments."""

from __future__ import annotations

import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType, MethodType
from typing import Any, NamedTuple

from autotune import ir
from autotune.frontend.captures import Captures
from autotune.frontend.host import Host, Memo
from autotune.frontend.source import Source
from autotune.frontend.values import Object, Refusal
from autotune.functions import Guard

_MEMO_SIZE = 1024


class Trace(NamedTuple):
    """What one call does."""

    calls: list[ir.LoopCall]
    deciding: frozenset[int]  # the positions of the scalar arguments whose values shaped `calls`
    guards: tuple[Guard, ...]


class Definition:
    """A function with grid loops.

    `bound` gives leading parameters that are captured rather than passed, such as `self`.
    """

    def __init__(
        self, function: Callable[..., Any], bound: Mapping[str, object] = MappingProxyType({})
    ) -> None:
        self.source = Source(function.__func__ if isinstance(function, MethodType) else function)
        signature = inspect.signature(self.source.function)
        self.py_func = function
        for value in bound.values():
            self.py_func = MethodType(self.py_func, value)
        self.bound = dict(bound)
        if isinstance(function, MethodType):
            self.bound[next(iter(signature.parameters))] = function.__self__
        passed = [p for name, p in signature.parameters.items() if name not in self.bound]
        self.signature = signature.replace(parameters=passed)
        self._lock = threading.RLock()
        self._captures = Captures()
        self._memo: Memo = {}

    def trace(self, arguments: Sequence[Any]) -> Trace:
        """The launches for these arguments: an `ArrayInfo` or a number for each parameter.

        A loop comes back as the same object for as long as nothing that it depends on changes.
        """
        self.source.tree  # noqa: B018 - refuses bad syntax before anything else
        with self._lock:
            if len(self._memo) > _MEMO_SIZE or not self._captures.hold():
                self._captures, self._memo = Captures(), {}
            host = Host(self.source, self._captures, self._memo)
            try:
                host.frame.names |= {name: Object(value) for name, value in self.bound.items()}
                host.receive(list(self.signature.parameters), arguments)
                self._interpret(host, arguments)
            except (Refusal, RecursionError) as error:
                raise host.located(error) from None
            return Trace(host.calls, frozenset(host.deciding), self._captures.guards)

    def _interpret(self, host: Host, arguments: Sequence[Any]) -> None:
        host.interpret()
