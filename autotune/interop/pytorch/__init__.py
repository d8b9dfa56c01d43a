"""Calls that PyTorch's autograd records, or that its tracers and its compiler see."""

from __future__ import annotations

from typing import Any

import torch

from autotune import _core
from autotune.interop.invocation import Invocation
from autotune.runtime import arrays, pytorch


def take(call: Invocation) -> Any:
    named = zip(call.paths, call.leaves, strict=True)
    tensors = {path: x for path, x in named if isinstance(x, torch.Tensor)}
    is_recorded = torch.is_grad_enabled() and any(x.requires_grad for x in tensors.values())
    is_observed = pytorch.is_observed()
    if not (tensors and (is_recorded or is_observed)) or torch.jit.is_tracing():
        return NotImplemented
    if any(map(_is_other_array, call.leaves)):
        return NotImplemented
    for path, tensor in tensors.items():
        (arrays.check_traced if is_observed else _core.read)(tensor, path)
        pytorch.check_tangent(tensor, path)
    # These load much of PyTorch's compiler, which a plain call has no need of.
    from autotune.interop.pytorch import autograd, leaves, operators

    call = call.with_leaves(map(leaves.passable, call.leaves))
    # torch.export looks on from above autograd, so it is the operator that records the call.
    if is_recorded and not torch._ops._len_torch_dispatch_stack_pre_dispatch():
        return autograd.record(call)
    return operators.run(call)


def _is_other_array(leaf: object) -> bool:
    return not isinstance(leaf, torch.Tensor | int | float) and arrays.is_array(leaf)
