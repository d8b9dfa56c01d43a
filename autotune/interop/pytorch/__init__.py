"""Calls that PyTorch's autograd records, or that its tracers and its compiler see."""

from __future__ import annotations

from typing import Any

import torch

from autotune import _core
from autotune.interop.invocation import Invocation
from autotune.runtime import arrays, pytorch


def take(call: Invocation) -> Any:
    tensors = {at: x for at, x in enumerate(call.leaves) if isinstance(x, torch.Tensor)}
    is_recorded = torch.is_grad_enabled() and any(x.requires_grad for x in tensors.values())
    is_observed = pytorch.is_observed()
    if not (tensors and (is_recorded or is_observed)) or torch.jit.is_tracing():
        return NotImplemented
    if any(arrays.is_array(x) for at, x in enumerate(call.leaves) if at not in tensors):
        return NotImplemented
    # These load PyTorch's compiler, which a plain call has no need of.
    from autotune.interop.pytorch import leaves, operators

    with torch.no_grad():
        for path, tensor in zip(
            map(call.paths.__getitem__, tensors), tensors.values(), strict=True
        ):
            (arrays.check_traced if is_observed else _core.read)(tensor, path)
    call = call.with_leaves(map(leaves.passable, call.leaves))
    if not is_recorded:
        return operators.run(call)
    from autotune.interop.pytorch.autograd import record

    return record(call)
