"""Kernels that are written in Python."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import Any, SupportsIndex, overload

from autotune._core import View
from autotune.frontend import Definition
from autotune.frontend.forms import Form
from autotune.functions import layers, rewrapped
from autotune.kernels.base import Kernel
from autotune.kernels.call import Call
from autotune.kernels.loop.arguments import take_apart
from autotune.kernels.loop.call import plan_call
from autotune.kernels.loop.leaves import described
from autotune.runtime.dynamo import folded, is_tracing, untraced
from autotune.runtime.options import Options, Settings, check
from autotune.targets.builder import Builder

Function = Callable[..., Any]


_METHODS = "_autotune_methods"  # the attribute under which an instance keeps its bound kernels


class _Methods(dict["LoopKernel", "LoopKernel"]):
    """An instance's bound kernels, by the class's. They stay behind when it is pickled."""

    def __init__(self, instance: object = None) -> None:
        self.instance = instance

    def __reduce__(self) -> tuple[Any, ...]:
        return _Methods, ()


class LoopKernel(Kernel):
    _description: Definition
    _unbound: Any = None  # a MethodKernel, which mypy would take for a descriptor here

    def __init__(self, name: str, definition: Definition, settings: Settings) -> None:
        super().__init__(name, definition, settings)
        self.__wrapped__ = definition.function

    @property
    def py_func(self) -> Function:
        """The kernel as plain Python, for NumPy arrays. It defines the result."""
        self._follow_edits()
        return self._description.py_func

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if self._unbound is None or self._parent:
            return super().__reduce_ex__(protocol)
        return _method_of, (self._unbound, self._description.bound["self"])

    def __deepcopy__(self, memo: dict[int, Any]) -> LoopKernel:
        """Like a method, it is bound to a copy of its instance."""
        if self._unbound is None:
            return self
        bound = _method_of(self._unbound, copy.deepcopy(self._description.bound["self"], memo))
        return bound.with_options(**self._settings) if self._parent else bound

    def _takes_structures(self, description: Any) -> bool:
        return bool(description.takes_structures)

    def _take_apart(self, values: tuple[Any, ...]) -> tuple[Form | None, tuple[Any, ...]]:
        if not self._takes_structures(self._description):
            return None, values
        return take_apart(self.__signature__.parameters, values)

    def _call(
        self,
        arguments: dict[str, Any],
        builder: Builder,
        options: Options,
        is_generic: bool,
        form: Form | None,
    ) -> Call:
        leaves = [described(*pair) for pair in arguments.items()]
        first = next((each for each in arguments.values() if isinstance(each, View)), None)
        return plan_call(
            self._description, leaves, first, builder, options, is_generic=is_generic, form=form
        )


class MethodKernel(LoopKernel):
    """Its first parameter is `self`, which is captured, so that its attributes are compiled in.

    Only these have a `__get__`, since Dynamo cannot read an instance's attribute that has one.
    """

    def __get__(self, instance: object, owner: type | None = None) -> LoopKernel:
        if instance is None:
            return self
        return (_folded_method_of if is_tracing() else _method_of)(self, instance)

    @untraced
    def _bound_to(self, instance: object) -> LoopKernel:
        bound = _named(self._description.renewed({"self": instance}), self._settings)
        bound._unbound = self
        return bound


class WrappedKernel(LoopKernel):
    """Its function has other decorators. Their wrappers run in Python, around the launch."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._wrappers()(*args, **kwargs)

    @folded
    def _wrappers(self) -> Function:
        definition = self._description
        instances = tuple(definition.bound.values())

        def launch(*given: Any, **keywords: Any) -> Any:
            if any(a is not b for a, b in zip(given, instances, strict=False)):
                raise TypeError(f"{self.__name__}: its wrapper must pass `self` on as it is")
            return LoopKernel.__call__(self, *given[len(instances) :], **keywords)

        return functools.partial(rewrapped(definition.function, launch), *instances)


class WrappedMethodKernel(MethodKernel, WrappedKernel):
    pass


def _method_of(kernel: MethodKernel, instance: object) -> LoopKernel:
    if not hasattr(instance, "__dict__"):
        raise TypeError(
            f"{kernel.__name__}: a method's kernel is kept in its instance's __dict__; give "
            f"{type(instance).__name__} no __slots__, or list '__dict__' among them"
        )
    methods: _Methods | None = vars(instance).get(_METHODS)
    # A copy of the instance brings its original's along.
    if methods is None or methods.instance is not instance:
        methods = vars(instance)[_METHODS] = _Methods(instance)
    return methods.get(kernel) or methods.setdefault(kernel, kernel._bound_to(instance))


_folded_method_of = folded(_method_of)


def _named(definition: Definition, settings: Settings) -> LoopKernel:
    function = definition.function
    is_wrapped = definition.source.function is not layers(function)[0]
    is_method = next(iter(definition.signature.parameters), None) == "self"
    kinds = (MethodKernel, WrappedMethodKernel) if is_method else (LoopKernel, WrappedKernel)
    made = kinds[is_wrapped](function.__name__, definition, settings)
    functools.update_wrapper(made, function, updated=())
    return made


def _decorate(kind: type[Definition], function: Function | None, options: Settings) -> Any:
    settings = check(options)

    def decorator(function: Function) -> LoopKernel:
        return _named(kind(function), settings)

    return decorator if function is None else decorator(function)


@overload
def kernel(function: Function, /, **options: Any) -> LoopKernel: ...
@overload
def kernel(**options: Any) -> Callable[[Function], LoopKernel]: ...
def kernel(function: Function | None = None, /, **options: Any) -> Any:
    """Make a kernel of a Python function: `@at.kernel` or `@at.kernel(block=64)`.

    The function may hold NumPy's array statements, `at.grid` loops, and `for`, `while` and `if`
    around them. It may take tuples, dicts and dataclasses of arrays and numbers, and return
    numbers, arrays and tuples of them. The kernel runs where its arrays live, and is compiled and
    tuned at its first call. The keywords are options, as for `configure`.
    """
    return _decorate(Definition, function, options)


@overload
def stencil(function: Function, /, **options: Any) -> LoopKernel: ...
@overload
def stencil(**options: Any) -> Callable[[Function], LoopKernel]: ...
def stencil(function: Function | None = None, /, **options: Any) -> Any:
    """Like `kernel`, for a body with no loop whose subscripts are offsets from the current point.

    The halo is inferred: `dst[0, 0] = src[1, 0] - src[-1, 0]` leaves out the first and last row.
    """
    from autotune.frontend.stencil import StencilDefinition

    return _decorate(StencilDefinition, function, options)


def from_pystencils(assignments: Any, config: Any = None, **options: Any) -> LoopKernel:
    """Make a kernel of pystencils assignments. Call it with the fields and symbols by name.

    It stands in for `ps.create_kernel`: `config` may be a `CreateKernelConfig`, and beside our
    options it takes that one's keywords, such as `ghost_layers`, `iteration_slice` and `target`.
    """
    from autotune.kernels.loop.pystencils import create_kernel

    return create_kernel(assignments, config, options)
