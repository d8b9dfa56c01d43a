"""A kernel's definition, and what it launches for given arguments."""

from __future__ import annotations

import ast
import inspect
import os
import threading
from collections.abc import Callable, Container, Mapping, Sequence
from types import MethodType
from typing import Any, NamedTuple, Self

from autotune import _core, ir
from autotune.errors import KernelError
from autotune.frontend import calls, structures
from autotune.frontend.captures import Captures
from autotune.frontend.forms import Form
from autotune.frontend.host import Host
from autotune.frontend.host.copies import Copies, make_copies
from autotune.frontend.host.grids import Memo
from autotune.frontend.source import Source
from autotune.frontend.values import NONE, Object, Refusal, Value
from autotune.functions import Guard, code_guards, layers
from autotune.ir.symbolic import Undecided

_MEMO_SIZE = 1024
_NOT_STEADY = (
    "a size or a constant here changes with the data, or with the passes of a loop that cannot be "
    "unrolled; make arrays at their largest before the loop, or call the kernel from a Python loop"
)


class Trace(NamedTuple):
    """What one call does."""

    program: ir.Program
    guards: tuple[Guard, ...]
    has_range_loop: bool
    """Whether it met one that is not unrolled, be that with no passes."""


class _Translations:
    """The loops translated so far, and what they have captured."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.captures = Captures()
        self.memo: Memo = {}
        self.constants: frozenset[int] = frozenset()


class Definition:
    """A function with grid loops, with the code and the defaults that it has now.

    `bound` gives leading parameters that are captured rather than passed, such as `self`. `lines`
    are those of the function's file, if they have been read before.
    """

    _is_frozen = False

    def __init__(
        self,
        function: Callable[..., Any],
        bound: Mapping[str, object] | None = None,
        lines: list[str] | None = None,
    ) -> None:
        self.function, self._given = function, dict(bound or {})
        self.guards = code_guards(function)
        """When they fail, `renewed` gives the definition of what the function has become."""
        self.source = Source(self._body(layers(function)), lines)
        signature = inspect.signature(self.source.function, follow_wrapped=False)
        self.py_func = function
        for value in self._given.values():
            self.py_func = MethodType(self.py_func, value)
        self.bound = dict(self._given)
        if isinstance(function, MethodType):
            self.bound[next(iter(signature.parameters))] = function.__self__
        passed = [p for name, p in signature.parameters.items() if name not in self.bound]
        self.signature = signature.replace(parameters=passed)
        # By process, since a fork may come while another thread translates.
        self._translations: dict[int, _Translations] = {}

    @property
    def takes_structures(self) -> bool:
        return type(self) is Definition  # the other notations name their arrays themselves

    def renewed(self, bound: Mapping[str, object] | None = None) -> Self:
        return type(self)(self.function, bound or self._given, self.source.lines)

    @property
    def captured(self) -> tuple[Guard, ...]:
        """On the function, and on all that its latest traces have read."""
        made = self._translations.get(os.getpid())
        return *self.guards, *(made.captures.guards if made else ())

    def frozen(self) -> Self:
        """A copy that goes on seeing each captured value as it first reads it."""
        frozen = object.__new__(type(self))
        vars(frozen).update(vars(self), guards=(), _translations={}, _is_frozen=True)
        return self if self._is_frozen else frozen

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.function, self._given, self.source.lines)

    def trace(
        self,
        arguments: Sequence[Any],
        unrolled: Container[object] = (),
        *,
        is_generic: bool = False,
        form: Form | None = None,
        copies: Copies | None = None,
        unknown: Container[int] = (),
        extra: Sequence[str] = (),
    ) -> Trace:
        """The program for these arguments: an `ArrayInfo` or a number for each parameter, or for
        each leaf of a `form`.

        `unrolled` has the keys of the loops that an `Undecided` has named. A grid loop's body
        comes back as the same object for as long as nothing that it depends on changes.

        With `copies`, the result is always a tuple. Nothing is decided by the values of the scalars
        that are `unknown`. `extra` names arguments that follow the function's own.
        """
        self.source.tree  # noqa: B018 - refuses bad syntax before anything else
        made = self._translations.setdefault(os.getpid(), _Translations())
        with made.lock:
            # A recipe is not to check, or keep alive, the helpers that other calls were given.
            constants = form.constants if form else frozenset()
            is_stale = constants != made.constants or not made.captures.guards.hold()
            if not self._is_frozen and (is_stale or len(made.memo) > _MEMO_SIZE):
                made.captures, made.memo, made.constants = Captures(), {}, constants
            assumptions = ir.Assumptions(is_generic=is_generic)
            host = Host(self.source, made.captures, made.memo, unrolled, assumptions)
            try:
                paths = form.paths if form else list(self.signature.parameters)
                host.receive((*paths, *extra), arguments, unknown)
                host.keep(paths)
                written = make_copies(host, paths, copies) if copies else ()
                if form:
                    leaves = iter([host.frame.names.pop(path) for path in form.paths])
                    host.frame.names |= {x.key: structures.assembled(x, leaves) for x in form.parts}
                host.frame.names |= {name: Object(value) for name, value in self.bound.items()}
                result = self._interpret(host)
                if copies:
                    result = (*written, *_items(result))
                program = host.program(result)
            except Undecided as error:
                if error.loop and error.loop.key not in unrolled and error.loop.can_unroll:
                    raise
                raise host.located(Refusal(_NOT_STEADY)) from None
            except (Refusal, KernelError, RecursionError) as error:
                if host.loop and host.loop.can_unroll:  # each pass alone may be fine
                    raise Undecided(host.loop) from None
                raise error if isinstance(error, KernelError) else host.located(error) from None
            return Trace(program, tuple(made.captures.guards), host.has_range_loop)

    def inline(
        self, host: Host, call: ast.Call, args: tuple[Value, ...], keywords: dict[str, Value]
    ) -> Value:
        """Translates a call from another kernel, whose options then hold."""
        for layer in filter(inspect.isfunction, layers(self.function)):
            host.captures.guards.code(layer)
        current = self if _core.guards_hold(self.guards) else self.renewed()
        if current.source.function is not layers(self.function)[0]:
            raise Refusal(
                f"'{self.function.__name__}' has a wrapper that runs in Python; call it from there"
            )
        given = calls.with_defaults(host, call, current.signature, args, keywords)
        given |= {name: Object(value) for name, value in current.bound.items()}
        return host.inline(current.source, call, given, current._interpret)

    def _body(self, layers: list[Any]) -> Any:
        """Which of a function's layers is translated. Those around it run in Python."""
        return layers[-1]

    def _interpret(self, host: Host) -> Value:
        """Translates the function, whose parameters are bound, and gives its result."""
        return host.interpret()


def _items(result: Value) -> tuple[Value, ...]:
    return result if isinstance(result, tuple) else () if result == NONE else (result,)
