"""A call as Dynamo, the tracer of `torch.compile`, sees it.

Dynamo reads `call` and `_outline`, and so guards on the kernel and on the arguments' structure. The
call becomes one node, `_kernel`, which Dynamo does not look into. The later tracers run that on
fake tensors, and find its operators.
"""

from __future__ import annotations

import dataclasses
import enum
import types
from typing import Any, NamedTuple

import numpy as np
import torch
from torch._subclasses.fake_tensor import FakeTensor

from autotune import _core
from autotune.frontend.forms import Kind, Part
from autotune.functions import Guard, Read
from autotune.interop.invocation import Invocation, rebuilt
from autotune.interop.pytorch import take, watches
from autotune.interop.pytorch.leaves import SYMBOLS, Boxed, dtype_name
from autotune.kernels.base import Kernel
from autotune.runtime.dynamo import constant, keep, kept, object_at, traced_graph
from autotune.runtime.pytorch import is_observed

_CONSTANTS = (str, enum.Enum, type, types.BuiltinFunctionType, np.ufunc)
_LEAVES = (torch.Tensor, np.ndarray, int, float, complex)
_TENSOR, _NUMBER, _NUMPY = "tensor", "number", "numpy"


class _Site(NamedTuple):
    """A kernel, and the structure of its arguments."""

    kernel: Kernel
    arguments: Part
    """A tuple of the positional ones, and a dict of the others."""
    watch: watches.Watch


_sites: dict[object, _Site] = {}


# What Dynamo reads.


def call(kernel: Kernel, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    leaves: list[Any] = []
    kinds: list[str] = []
    outline = _outline((args, kwargs), leaves, kinds)
    if _TENSOR not in kinds or "other" in kinds:
        _end_graph("it needs a tensor, and beside tensors only numbers and structures of both")
        return _core.Launcher.__call__(kernel, *args, **kwargs)
    name = _site(id(kernel), outline)
    result = _kernel(name, *leaves)
    # Dynamo guards the state only once something is decided by it.
    if getattr(kept, name).watch.state and _reads_a_pending_store(name):
        _end_graph("it captures a value that the compiled function has changed")
    return result


def _end_graph(reason: str) -> None:
    """The call then runs between two graphs, or `fullgraph=True` raises."""
    torch._dynamo.graph_break(msg="an autotune kernel cannot be a part of the graph: " + reason)


def _outline(value: Any, leaves: list[Any], kinds: list[str]) -> tuple[Any, ...]:
    """Its kind, its type or constant, and its members by key."""
    if value is None or isinstance(value, _CONSTANTS):
        return "constant", value, ()
    if isinstance(value, types.FunctionType | Kernel):
        return "object", id(value), ()
    members: Any
    if isinstance(value, tuple):
        kind, members = "TUPLE", [("", each) for each in value]
    elif type(value) is dict:
        kind, members = "DICT", value.items()
    elif not isinstance(value, _LEAVES) and dataclasses.is_dataclass(type(value)):
        names = [each.name for each in dataclasses.fields(value)]
        kind, members = "DATACLASS", [(name, getattr(value, name)) for name in names]
        members += [
            (name, None)
            for name in _class_names(type(value))
            if name not in names and name in value.__dict__
        ]
    else:
        return _outline_of_leaf(value, leaves, kinds)
    return kind, type(value), tuple([(key, _outline(x, leaves, kinds)) for key, x in members])


def _outline_of_leaf(value: Any, leaves: list[Any], kinds: list[str]) -> tuple[Any, ...]:
    if isinstance(value, torch.Tensor):
        kind = _TENSOR
    elif isinstance(value, int | float | complex):
        kind = _NUMBER
    elif isinstance(value, np.ndarray) and value.ndim == 0:  # as Dynamo has NumPy's scalars
        kind, value = _NUMPY, torch.as_tensor(value)
    else:
        kind = "other"
    leaves.append(value)
    kinds.append(kind)
    return "LEAF", kind, ()


# What it runs.


@constant
def _class_names(kind: type) -> tuple[str, ...]:
    """A kernel must not read one that an instance hides."""
    return tuple(x for x in dir(kind) if not x.startswith("__") and kind.__dictoffset__)


@constant
def _site(kernel_id: int, outline: tuple[Any, ...]) -> str:
    def part(key: str, kind: str, of: Any, members: tuple[Any, ...]) -> Part:
        if kind in ("constant", "object"):
            return Part(Kind.CONSTANT, object_at(of) if kind == "object" else of, key, "")
        return Part(Kind[kind], of, key, "", tuple(part(x, *inner) for x, inner in members))

    kernel, arguments = object_at(kernel_id), part("", *outline)
    key = kernel, arguments, tuple(type(each.of) for each in arguments.walk())
    return keep(_sites.setdefault(key, _Site(kernel, arguments, watches.of(kernel))))


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _kernel(name: str, *leaves: Any) -> Any:
    kernel, arguments, _ = getattr(kept, name)
    is_traced = is_observed()
    kinds = (each.of for each in arguments.walk() if each.kind is Kind.LEAF)
    pairs = zip(kinds, leaves, strict=True)
    values = (_scalar(x, is_traced) if kind == _NUMPY else x for kind, x in pairs)
    args, kwargs = rebuilt(arguments, values)
    if not is_traced:
        return _core.Launcher.__call__(kernel, *args, **kwargs)
    try:
        made = Invocation.of(kernel, kernel._bind(*args, **kwargs))
        result = take(made.with_leaves(map(_pinned, made.leaves)))
        return kernel(*args, **kwargs) if result is NotImplemented else result
    except Exception as error:
        if not any(isinstance(each, FakeTensor) for each in leaves):
            raise
        # At this Dynamo ends the graph, and the plain call then raises what it always does.
        raise NotImplementedError(f"{type(error).__name__}: {error}") from error


def _scalar(tensor: torch.Tensor, is_traced: bool) -> Any:
    kind = np.dtype(dtype_name(tensor.dtype)).type
    return Boxed(tensor, kind) if is_traced else kind(tensor.item())


def _pinned(leaf: Any, *, is_inside: bool = False) -> Any:
    """A tuple that a raw kernel takes is a constant."""
    if isinstance(leaf, tuple):
        return tuple.__new__(type(leaf), [_pinned(each, is_inside=True) for each in leaf])
    return SYMBOLS[type(leaf)](leaf) if is_inside and type(leaf) in SYMBOLS else leaf


@constant
def _reads_a_pending_store(name: str) -> bool:
    """Dynamo puts off a function's stores to Python objects until its graph has run."""
    graph = traced_graph()
    effects = graph.side_effects
    stored = {key for stores in effects.store_attr_mutations.values() for key in stores}

    def is_pending(guard: Guard) -> bool:
        holder, key = guard.key[:2] if guard.holder is getattr else guard[1:3]
        if isinstance(key, str) and key in stored:
            return True
        if isinstance(holder, np.ndarray):  # the graph has those that it uses as tensors
            inputs = (x.example for x in graph.graphargs if x.pass_arg_as_tensor)
            return any(np.may_share_memory(holder, x) for x in inputs)
        is_whole = guard.read is not Read.ATTRIBUTE and guard.holder is not getattr
        return is_whole and holder in effects and effects.is_modified(effects[holder])

    return any(map(is_pending, getattr(kept, name).watch.guards))
