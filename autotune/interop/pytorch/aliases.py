"""Tensors that share memory, and how they get through PyTorch's compiler unharmed.

The compiler turns an operator's writes into new values. For a view it goes wrong in silence if the
offset is a symbol, or if the base has an offset too. It also takes a view and its detached twin for
strangers. So an operator writes only whole tensors, or fixed parts of a buffer that is made for it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import torch


def overlapping(leaves: Sequence[Any], writes: Collection[int]) -> list[list[int]]:
    """Groups of leaves, in each of which the span of a written one meets the others'."""
    tensors = [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    groups: list[set[int]] = []
    for written in writes:
        met = {at for at in tensors if at != written and _meet(leaves[at], leaves[written])}
        if met:
            joined = met.union([written], *(x for x in groups if written in x or x & met))
            groups = [*(each for each in groups if not each & joined), joined]
    return [sorted(each) for each in groups]


def _meet(a: torch.Tensor, b: torch.Tensor) -> bool:
    if not torch._C._is_alias_of(a, b):
        return False
    (start, stop), (low, high) = _span(a), _span(b)
    return a is b or bool(start < high and low < stop and a.numel() > 0 and b.numel() > 0)


def _span(x: torch.Tensor) -> tuple[Any, Any]:
    """In bytes."""
    last = sum((n - 1) * stride for n, stride in zip(x.shape, x.stride(), strict=True))
    return x.storage_offset() * x.itemsize, (x.storage_offset() + last + 1) * x.itemsize


def writable(leaves: Sequence[Any], writes: Collection[int]) -> dict[int, torch.Tensor]:
    """What an operator is to write, by leaf: the tensor, or a copy that the caller copies back."""
    found: dict[int, torch.Tensor] = {}
    for group in overlapping(leaves, writes):
        tensors = [leaves[at] for at in group]
        if all(each is tensors[0] for each in tensors):
            found |= dict.fromkeys(group, _whole(tensors[0]))
        else:
            found |= zip(group, _in_one_buffer(tensors), strict=True)
    return found | {at: _whole(leaves[at]) for at in writes if at not in found}


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    is_view = tensor._is_view() or getattr(tensor, "_inference_mode_base", None) is not None
    return tensor.clone() if is_view else tensor


def _in_one_buffer(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Copies that overlap as they do. The graph then serves only their sizes."""
    if len({each.dtype for each in tensors}) > 1:
        raise ValueError("a traced kernel cannot write a tensor that overlaps one of another dtype")
    spans = [[int(end) // each.itemsize for end in _span(each)] for each in tensors]
    first, last = min(start for start, _ in spans), max(stop for _, stop in spans)
    buffer = tensors[0].new_zeros(last - first)
    return [
        buffer.as_strided([*map(int, x.shape)], [*map(int, x.stride())], start - first).copy_(x)
        for x, (start, _) in zip(tensors, spans, strict=True)
    ]


def apart(read: Sequence[torch.Tensor], written: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """As they were when traced. Inductor drops the copy from `kernel(u.clone(), u)`."""
    storages = {*map(torch._C._storage_id, written)}
    return [
        x.clone()
        if torch._C._storage_id(x) in storages and any(_meet(x, each) for each in written)
        else x
        for x in read
    ]
