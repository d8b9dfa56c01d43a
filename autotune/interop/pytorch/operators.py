"""Calls as PyTorch's operators, for its tracers and its compiler.

An operator is one kernel with one signature. Its name has a digest of that, since the compiler's
caches on disk know an operator only by its name. Which kernel has the name is settled anew in each
process, so no cached graph can run another.
"""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from autotune import _core, ir
from autotune.cache.keys import digest
from autotune.frontend.host.copies import Sharing
from autotune.interop import abstract
from autotune.interop.abstract import ArrayType, NumberType, flattened, unflattened
from autotune.interop.invocation import Invocation
from autotune.interop.pytorch import aliases, watches
from autotune.interop.pytorch.leaves import SYMBOLS, Boxed, empty, order_of, type_of
from autotune.interop.pytorch.signatures import Signature, signature_of
from autotune.runtime.pytorch import is_observed

_MOST_SIZES = 256  # that an operator remembers to have checked
# Lists, since an operator may have only 64 parameters.
_SCHEMA = {
    "written": "Tensor(a!)[]",
    "read": "Tensor[]",
    "boxed": "Tensor[]",
    "integers": "SymInt[]",
    "reals": "float[]",
}

_library = torch.library.Library("autotune", "DEF")  # for good: a graph may run at any time
_serials: dict[str, itertools.count[int]] = defaultdict(itertools.count)


class _Slot(NamedTuple):
    """How a leaf reaches an operator."""

    group: str
    """One of the schema's lists, or "constant"."""
    of: Any = None
    """The type of a number, or the constant."""


class _Way(NamedTuple):
    """How an operator takes a call."""

    slots: tuple[_Slot, ...]
    copied: dict[int, tuple[int, ...]]
    """If it writes copies, and returns those before the results: the order of each one's axes."""
    sharing: Sharing


def run(call: Invocation) -> Any:
    """As an operator, if anything is there to see one."""
    if not is_observed():
        return call.run()
    signature = signature_of(call)
    watches.of(call.kernel).add(signature.effects.guards)
    way = _way_of(call.leaves, signature)
    if (key := repr(way)) not in signature.operators:
        signature.operators[key] = Operator(signature, way)
    return signature.operators[key](call.leaves)


def _way_of(leaves: Sequence[Any], signature: Signature) -> _Way:
    writes, slots = signature.effects.writes, [*map(_slot, leaves)]
    sharing = aliases.overlaps(leaves, writes)
    arrays = (*(signature.example.leaves[at] for at in signature.tensors), *signature.outputs)
    is_complex = any(each.dtype.startswith("complex") for each in arrays)  # Inductor would fail
    if sharing or is_complex or not all(aliases.can_write_in_place(leaves[at]) for at in writes):
        return _Way(tuple(slots), {at: order_of(leaves[at]) for at in writes}, sharing)
    return _Way(
        tuple(_Slot("written") if at in writes else x for at, x in enumerate(slots)), {}, ()
    )


def _slot(leaf: Any) -> _Slot:
    if isinstance(leaf, torch.Tensor):
        return _Slot("read")
    if isinstance(leaf, Boxed):
        return _Slot("boxed", leaf.kind)
    if isinstance(leaf, torch.SymInt) or (isinstance(leaf, int | np.integer) and leaf < 2**63):
        return _Slot("integers", SYMBOLS.get(type(leaf), type(leaf)))
    if isinstance(leaf, float | np.floating):
        return _Slot("reals", type(leaf))
    return _Slot("constant", leaf)


_PASSED: dict[str, Callable[[Any], Any]] = {
    "boxed": lambda leaf: leaf.tensor,
    "integers": lambda leaf: leaf if isinstance(leaf, torch.SymInt) else int(leaf),
    "reals": float,
}


class Operator:
    def __init__(self, signature: Signature, way: _Way) -> None:
        self._signature, self._way = signature, way
        self._example, self._outputs = signature.example, signature.outputs
        slots = list(enumerate(way.slots))
        places = {name: [at for at, x in slots if x.group == name] for name in _SCHEMA}
        self._groups = {name: each for name, each in places.items() if each}
        self._checked: dict[object, tuple[tuple[Any, ...], list[ArrayType]]] = {}
        self._overload = self._define()

    def _define(self) -> Any:
        parameters = ", ".join(f"{_SCHEMA[name]} {name}" for name in self._groups)
        count = len(self._way.copied) + len(self._outputs)
        schema = f"({parameters}) -> ({', '.join(['Tensor'] * count)})"
        tags = [torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides]
        tags += [] if self._can_be_captured() else [torch.Tag.cudagraph_unsafe]
        kinds = [type(each).__name__ for each in self._outputs]
        facts = digest(
            schema, self._groups, self._way.copied, kinds, repr(tags), self._signature.generic.text
        )
        label = re.sub("^[^A-Za-z]+|[^A-Za-z0-9]+", "_", self._example.kernel.__name__).strip("_")
        stem = f"{label or 'kernel'}_{facts[:16]}"
        name = f"{stem}_{next(_serials[stem])}"
        _library.define(name + schema, tags=tags)
        _library.impl(name, self._launch, "CompositeExplicitAutograd")
        _library.impl(name, self._record, "Autograd")
        torch.library.register_fake(f"autotune::{name}", self._fake, lib=_library)
        overload = getattr(torch.ops.autotune, name).default
        if not (count or "written" in self._groups):  # it is there to print, or to assert
            torch.fx.node.has_side_effect(overload)
        return overload

    def _can_be_captured(self) -> bool:
        """In a CUDA graph. A replay runs nothing on the host, and so would report no fault."""
        platforms = {self._example.leaves[at].place[0] for at in self._signature.tensors}
        if platforms != {"cuda"} or "boxed" in self._groups:
            return False
        program = self._signature.effects.program
        waits = program is not None and bool(ir.find(program.body, ir.Fetch))
        has_numbers = any(isinstance(each, NumberType) for each in self._outputs)
        return not (waits or has_numbers or abstract.may_fault(self._example))

    # Between a call's values and the operator's.

    def __call__(self, leaves: Sequence[Any]) -> Any:
        lists = (
            [_PASSED[name](leaves[at]) if name in _PASSED else leaves[at] for at in places]
            for name, places in self._groups.items()
        )
        outputs = flattened(self._overload(*lists))
        for at in self._way.copied:
            leaves[at].copy_(next(outputs))
        pairs = zip(self._outputs, outputs, strict=True)
        values = (x.item() if isinstance(kind, NumberType) else x for kind, x in pairs)
        return unflattened(self._signature.effects.result, values)

    def _leaves(self, lists: Sequence[Sequence[Any]], *, unboxes: bool = False) -> list[Any]:
        leaves = [slot.of for slot in self._way.slots]
        for (name, places), values in zip(self._groups.items(), lists, strict=True):
            for at, value in zip(places, values, strict=True):
                if name == "boxed":
                    value = leaves[at](value.item()) if unboxes else Boxed(value, leaves[at])
                elif type(value) in (int, float):
                    value = leaves[at](value)
                leaves[at] = value
        return leaves

    def _call(self, leaves: Sequence[Any], expected: Sequence[ArrayType] = ()) -> Any:
        _, copied, sharing = self._way
        new = {at: empty(leaves[at], order) for at, order in copied.items()}
        given = aliases.in_buffers(leaves, sharing) if sharing else {}
        given |= {at: x.copy_(leaves[at]) for at, x in new.items() if at not in given}
        call = self._example.with_leaves(map(given.get, itertools.count(), leaves))
        results = [
            torch.tensor(x, dtype=getattr(torch, kind.dtype), device="cpu")
            if isinstance(kind, NumberType)
            else x
            for kind, x in zip(self._outputs, flattened(call.run()), strict=True)
        ]
        results[: len(expected)] = map(_laid_out, results, expected)
        written = (x if x is given[at] else x.copy_(given[at]) for at, x in new.items())
        return _packed(*written, *results)

    # Its implementations.

    def _fake(self, *lists: Sequence[Any]) -> Any:
        leaves, signature = self._leaves(lists), self._signature
        signature.guard(leaves)
        device = leaves[signature.tensors[0]].device
        new = (empty(leaves[at], order) for at, order in self._way.copied.items())
        results = (
            torch.empty_strided(
                x.shape,
                x.strides or (),
                dtype=getattr(torch, x.dtype),
                device="cpu" if isinstance(kind, NumberType) else device,
            )
            for kind, x in zip(self._outputs, signature.results_for(leaves), strict=True)
        )
        return _packed(*new, *results)

    def _record(self, *lists: Sequence[Any]) -> Any:
        """An exported graph may be given tensors that require grad."""
        if torch.is_grad_enabled() and torch._C._any_requires_grad(*lists):
            return self._call(self._leaves(lists, unboxes=True))
        with torch._C._AutoDispatchBelowAutograd():
            return self._overload(*lists)

    def _launch(self, *lists: Sequence[Any]) -> Any:
        if "written" in self._groups and "read" in self._groups:
            lists = lists[0], aliases.apart(lists[1], lists[0]), *lists[2:]
        leaves = self._leaves(lists, unboxes=True)
        known = self._checked.get(key := self._signature.key(leaves))
        if known is None or not _core.guards_hold(known[0]):
            if len(self._checked) >= _MOST_SIZES:
                self._checked.clear()
            known = self._checked[key] = self._check([*map(type_of, leaves)])
        return self._call(leaves, known[1])

    def _check(self, types: Sequence[Any]) -> tuple[tuple[Any, ...], list[ArrayType]]:
        """That the call does what the graph counts on. Gives guards on that, and the results."""
        signature, kernel = self._signature, self._example.kernel
        expected = signature.generic.results_for(types)
        if signature.serves(types):
            return signature.effects.guards, expected
        if kernel.__name__.endswith(".adjoint") and not signature.is_current:
            raise RuntimeError(watches.changed_since_forward(kernel))
        now = abstract.evaluate(self._example.with_leaves(types))
        got = [(type(x), x.dtype, getattr(x, "shape", ())) for x in flattened(now.result)]
        wanted = [(type(k), x.dtype, x.shape) for k, x in zip(self._outputs, expected, strict=True)]
        if got != wanted or not {*now.writes} <= {*signature.effects.writes}:
            raise RuntimeError(
                f"the kernel {kernel.__name__} would write or return something other than when "
                "this graph was traced, since a size, a number, its code or a value that it "
                "captures has changed; trace it again"
            )
        return now.guards, expected


def _packed(*tensors: torch.Tensor) -> Any:
    return tensors if len(tensors) > 1 else tensors[0] if tensors else None


def _laid_out(result: torch.Tensor, expected: ArrayType) -> torch.Tensor:
    """With the strides that the graph was compiled for. They nearly always are the kernel's."""
    strides = expected.strides or ()
    if result.stride() == strides:
        return result
    return result.new_empty_strided(expected.shape, strides).copy_(result)
