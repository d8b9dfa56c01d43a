"""What a call writes and returns, remembered for all the sizes that it holds for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from autotune import _core
from autotune.interop import abstract
from autotune.interop.abstract import ArrayType, flattened
from autotune.interop.generic import Generic
from autotune.interop.invocation import Invocation
from autotune.interop.pytorch.leaves import Boxed, example_of, is_unknown, type_of
from autotune.kernels.loop.kernel import LoopKernel
from autotune.runtime.pytorch import is_observed

_MOST_SIGNATURES = 32  # for one kind of call
_MOST_SIZES = 256  # that a signature remembers


def signature_of(call: Invocation) -> Signature:
    """If the call is being traced, its graph is guarded to keep to this one."""
    example, form = call.with_leaves(map(example_of, call.leaves)), call.form
    has_unknowns = is_observed() and any(map(is_unknown, call.leaves))
    kind = form, form and form.constants, has_unknowns, tuple(map(_kind_of, example.leaves))
    known = call.kernel._signatures.get(kind, ())
    found = next((each for each in known if each.serves(example.leaves)), None)
    if found is None:
        found = Signature(example, has_unknowns)
        call.kernel._signatures[kind] = (found, *known[: _MOST_SIGNATURES - 1])
    if is_observed():
        found.guard(call.leaves)
    return found


def _kind_of(leaf: Any) -> object:
    if isinstance(leaf, ArrayType):
        return leaf.dtype, len(leaf.shape), leaf.place
    return type(leaf) if hasattr(leaf, "imag") else repr(leaf)


class Signature:
    def __init__(self, example: Invocation, has_unknowns: bool) -> None:
        self.example = example
        self.effects = abstract.evaluate(example, is_generic=True)
        if has_unknowns and isinstance(example.kernel, LoopKernel):
            self.effects = self.effects._replace(writes=abstract.possible_writes(example))
        self.outputs = list(flattened(self.effects.result))
        self.generic = Generic(self.effects, example.leaves)
        self.tensors = [at for at, x in enumerate(example.leaves) if isinstance(x, ArrayType)]
        self.operators: dict[object, Any] = {}
        self._scalars = sorted(self.generic.scalars.difference(self.tensors))
        self._holds = {self.key(example.leaves): True}

    @property
    def is_current(self) -> bool:
        """Whether the kernel has the code and the captured values that it had."""
        return _core.guards_hold(self.effects.guards)

    def key(self, leaves: Sequence[Any]) -> tuple[Any, ...]:
        """All that the effects follow from, of real tensors or their types."""
        arrays = (leaves[at] for at in self.tensors)
        sizes = [(x.shape, x.strides if type(x) is ArrayType else x.stride()) for x in arrays]
        return *sizes, *[leaves[at] for at in self._scalars]

    def serves(self, types: Sequence[Any]) -> bool:
        if (holds := self._holds.get(key := self.key(types))) is None:
            holds = self.effects.program is not None and self.generic.holds(types)
            if len(self._holds) < _MOST_SIZES:
                self._holds[key] = holds
        return holds and self.is_current

    def guard(self, leaves: Sequence[Any]) -> None:
        """What only the data can tell is left to the operator, which checks each launch."""
        self.generic.holds(_symbols(leaves), (GuardOnDataDependentSymNode, KeyError))

    def results_for(self, leaves: Sequence[Any]) -> list[ArrayType]:
        """The leaves may be symbolic."""
        types = _symbols(leaves)
        for at in self.generic.sizing:
            if isinstance(leaves[at], Boxed):
                types[at] = leaves[at].tensor.item()
        return self.generic.results_for(types, minimum=torch.sym_min, maximum=torch.sym_max)


def _symbols(leaves: Sequence[Any]) -> list[Any]:
    return [x.symbol if isinstance(x, Boxed) else type_of(x) for x in leaves]
