"""Tensors that share memory, and when PyTorch's compiler can be trusted to keep that so."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.fx.experimental.symbolic_shapes import statically_known_true

from autotune.frontend.host.copies import Share, Sharing

_OWN_MEMORY = re.compile("autotune::|aten::(new_)?(empty|zeros|ones|full)")


def overlaps(leaves: Sequence[Any], writes: Collection[int]) -> Sharing:
    """Groups of tensors, in each of which the span of a written one meets the others'. A graph
    then serves only their sizes."""
    tensors = [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    groups: list[set[int]] = []
    for written in writes:
        if met := {at for at in tensors if at != written and _meet(leaves[at], leaves[written])}:
            joined = met.union([written], *(x for x in groups if written in x or x & met))
            groups = [*(each for each in groups if not each & joined), joined]
    return tuple(_shares({at: leaves[at] for at in sorted(group)}) for group in groups)


def _shares(tensors: dict[int, torch.Tensor]) -> tuple[Share, ...]:
    if len({each.dtype for each in tensors.values()}) > 1:
        raise ValueError(
            "PyTorch cannot follow a write to a tensor that overlaps one of another dtype"
        )
    first = min(int(each.storage_offset()) for each in tensors.values())
    return tuple(
        Share(at, int(x.storage_offset()) - first, (*map(int, x.shape),), (*map(int, x.stride()),))
        for at, x in tensors.items()
    )


def _meet(a: torch.Tensor, b: torch.Tensor) -> bool:
    if not torch._C._is_alias_of(a, b):
        return False
    (start, stop), (low, high) = _span(a), _span(b)
    return bool(start < high and low < stop and a.numel() > 0 and b.numel() > 0)


def _span(x: torch.Tensor) -> tuple[Any, Any]:
    """In bytes."""
    start = x.storage_offset()
    return start * x.itemsize, (start + _reach(x.shape, x.stride())) * x.itemsize


def _reach(shape: Sequence[Any], strides: Sequence[Any]) -> Any:
    return 1 + sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True))


# While a graph is traced.


def can_write_in_place(tensor: torch.Tensor) -> bool:
    """Where Inductor copies what an operator writes, it copies the wrong elements of a tensor that
    starts inside its storage. It also drops clones, so the same goes for any copy of such a one."""
    if tensor._is_view() or getattr(tensor, "_inference_mode_base", None) is not None:
        return False
    if (mode := get_proxy_mode()) is None:  # no graph is being made
        return True
    if not isinstance(tensor, FunctionalTensor):  # it may be compiled later, inside another
        return False
    slot = get_proxy_slot(tensor.from_functional(), mode.tracer, None)
    if slot is None:
        return False
    sources, seen = [slot.proxy.node], set()
    for node in sources:
        if node not in seen and not _has_own_memory(node):
            seen.add(node)
            sources += node.all_input_nodes
            value = node.meta.get("val")
            if torch.is_tensor(value) and not statically_known_true(value.storage_offset() == 0):
                return False
    return True


def _has_own_memory(node: torch.fx.Node) -> bool:
    """A new array, or a kernel's. One that writes is the first argument of its node."""
    names = (x.name() for x in (node.target, *node.args[:1]) if hasattr(x, "overloadpacket"))
    return any(map(_OWN_MEMORY.match, names))


# When it runs.


def apart(read: Sequence[torch.Tensor], written: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """As they were when traced. Inductor drops the copy from `kernel(u.clone(), u)`."""
    storages = {*map(torch._C._storage_id, written)}
    return [
        x.clone()
        if torch._C._storage_id(x) in storages and any(_meet(x, each) for each in written)
        else x
        for x in read
    ]


def in_buffers(leaves: Sequence[Any], sharing: Sharing) -> dict[int, torch.Tensor]:
    """Copies of some leaves, which overlap as those did when they were traced."""
    copies = {}
    for group in sharing:
        buffer = leaves[group[0].leaf].new_empty(max(x.offset + _reach(*x[2:]) for x in group))
        for at, start, shape, strides in group:
            copies[at] = buffer.as_strided(shape, strides, start)
            once = tuple(slice(None if step else 1) for step in strides)  # along a broadcast
            copies[at][once] = leaves[at][once]
    return copies
