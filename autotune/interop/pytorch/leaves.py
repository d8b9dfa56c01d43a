"""Tensors and PyTorch's symbolic numbers, as the leaves of a call."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Self

import torch

from autotune.interop.abstract import ArrayType

SYMBOLS: dict[type, type] = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}
_ANY_SIZE = 64  # stands for a number or a size that comes from data


class Boxed(float):
    """A number of some type that a graph holds in a CPU tensor, so that each call may bring
    another. It is a float only to pass for a leaf."""

    tensor: torch.Tensor
    kind: type
    symbol: torch.SymFloat | None

    def __new__(
        cls, tensor: torch.Tensor, kind: type, symbol: torch.SymFloat | None = None
    ) -> Self:
        self = super().__new__(cls)
        self.tensor, self.kind, self.symbol = tensor, kind, symbol
        return self


def passable(leaf: Any) -> Any:
    if isinstance(leaf, torch.SymFloat):  # else the compiler makes a graph for each value
        return Boxed(torch.ones((), dtype=torch.float64, device="cpu") * leaf, float, leaf)
    return bool(leaf) if isinstance(leaf, torch.SymBool) else leaf


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def type_of(leaf: Any) -> Any:
    """An `ArrayType` for a tensor. Its sizes may be symbols."""
    if not isinstance(leaf, torch.Tensor):
        return leaf
    place = leaf.device.type, leaf.device.index or 0
    return ArrayType(tuple(leaf.shape), dtype_name(leaf.dtype), leaf.stride(), place)


def example_of(leaf: Any) -> Any:
    """Like `type_of`, with the values that symbols have in the call that is being traced."""
    if isinstance(leaf, Boxed):
        return leaf.kind(_ANY_SIZE if leaf.symbol is None else _hint(leaf.symbol))
    if not isinstance(each := type_of(leaf), ArrayType):
        return _hint(leaf)
    shape, strides = (tuple(map(_hint, sizes)) for sizes in (each.shape, each.strides or ()))
    return each._replace(shape=shape, strides=strides)


def _hint(value: Any) -> Any:
    if type(value) not in SYMBOLS:
        return value
    node = value.node
    if node.hint is not None:
        return SYMBOLS[type(value)](node.hint)
    known = node.expr.xreplace(node.shape_env.var_to_val)
    return SYMBOLS[type(value)](known.xreplace(dict.fromkeys(known.free_symbols, _ANY_SIZE)))


def order_of(tensor: torch.Tensor) -> tuple[int, ...]:
    """Its axes, slowest first. Those of a broadcast count as slow."""
    strides = [_hint(each) or math.inf for each in tensor.stride()]
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


def empty(like: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    return torch.empty_permuted(like.shape, order, dtype=like.dtype, device=like.device)


def is_unknown(leaf: Any) -> bool:
    """Whether a graph can have no guard on its value, or on one of its sizes."""
    if isinstance(leaf, Boxed):
        return leaf.symbol is None or is_unknown(leaf.symbol)
    if isinstance(leaf, torch.Tensor):
        return any(map(is_unknown, leaf.shape))
    return type(leaf) in SYMBOLS and leaf.node.hint is None
