"""Records a call, so that `backward` runs its adjoint kernel.

The kernel writes in place, as ever. Its node has an alias of each written tensor as an output, and
the tensor then takes over that output's history. No data moves for that.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch._C._autograd import CreationMeta, _get_creation_meta
from torch.utils.weak import WeakIdKeyDictionary

from autotune import _core
from autotune.errors import KernelError
from autotune.frontend.host.copies import Sharing
from autotune.interop.abstract import ArrayType, flattened, unflattened
from autotune.interop.invocation import Invocation
from autotune.interop.pytorch import watches
from autotune.interop.pytorch.aliases import overlaps
from autotune.interop.pytorch.leaves import dtype_name, is_unknown, order_of
from autotune.interop.pytorch.operators import run
from autotune.interop.pytorch.signatures import Signature, signature_of
from autotune.kernels.base import Kernel
from autotune.kernels.derived import derivative, sharing_of
from autotune.kernels.loop.kernel import LoopKernel
from autotune.runtime.pytorch import is_observed

_copies = WeakIdKeyDictionary()  # of each tensor: a version, and a weak reference to a copy of it


def record(call: Invocation) -> Any:
    signature, leaves = signature_of(call), call.leaves
    writes = signature.effects.writes
    for at in writes:
        _check_writable(leaves[at])
    outputs = [*(signature.example.leaves[at] for at in writes), *signature.outputs]
    dtypes = [getattr(torch, x.dtype) for x in outputs if isinstance(x, ArrayType)]
    if not any(each.is_floating_point or each.is_complex for each in dtypes):
        with torch.no_grad():
            return run(call)
    wanted = [at for at in signature.tensors if leaves[at].requires_grad]
    _check_differentiable(call, wanted, dtypes)
    tape = _Tape(call, signature, wanted)
    values = _Node.apply(tape, call, *(leaves[at] for at in wanted))
    for at, new in zip(writes, values, strict=False):
        if new.requires_grad:
            is_plain = not (is_observed() or leaves[at]._is_view())
            (_Overwrite.apply if is_plain else torch.Tensor.copy_)(leaves[at], new)
    return unflattened(signature.effects.result, iter(values[len(writes) :]))


def _check_writable(tensor: torch.Tensor) -> None:
    """Has PyTorch raise its own error now, if it would later."""
    is_odd_view = tensor._is_view() and _get_creation_meta(tensor) != CreationMeta.DEFAULT
    is_suspect = is_odd_view or tensor.is_inference() or _is_parameter(tensor)
    if is_suspect and tensor.is_floating_point():
        tensor.copy_(tensor.detach().clone().requires_grad_())


def _check_differentiable(call: Invocation, wanted: list[int], dtypes: list[torch.dtype]) -> None:
    name = call.kernel.__name__
    if not isinstance(call.kernel, LoopKernel):
        raise ValueError(
            f"argument '{call.paths[wanted[0]]}': the tensor requires grad, but {name} is a raw "
            "kernel, which has no gradient; pass .detach(), call it under torch.no_grad(), or "
            "give it one with torch.autograd.Function"
        )
    if any(each.is_complex for each in (*dtypes, *(call.leaves[at].dtype for at in wanted))):
        raise KernelError(
            f"{name} has no derivative here for complex inputs or outputs; pass their "
            "torch.view_as_real(), or call it under torch.no_grad()"
        )


class _Tape:
    """What the backward pass knows of a call. It holds no tensor: the node saves those."""

    def __init__(self, call: Invocation, signature: Signature, wanted: list[int]) -> None:
        self.signature, self.wanted = signature, wanted
        writes = signature.effects.writes
        kernels = derivative(call.kernel, wanted, _sharing(call.leaves, writes))
        self.adjoint = kernels.adjoint
        self.may_write = () if call.kernel.pure is call.kernel else _answers(kernels.writes, call)
        is_read = _answers(kernels.reads, call)
        is_sure = not any(map(is_unknown, call.leaves))
        self.saved = [at for at in signature.tensors if is_read[at] or not is_sure]
        self.call = call.with_leaves(_blank(x) if torch.is_tensor(x) else x for x in call.leaves)

    def to_save(self, leaves: Sequence[Any]) -> list[torch.Tensor]:
        """A kernel that works in place is apt to overwrite its inputs in its next call, as a time
        step does, so those are copied too. A parameter cannot be overwritten."""
        works_in_place = bool(self.signature.effects.writes)
        tensors = (leaves[at] for at in self.saved)
        return [_copy(x) if works_in_place and not _is_parameter(x) else x for x in tensors]

    def gradients(self, saved: Sequence[torch.Tensor], cotangents: Sequence[Any]) -> Any:
        if not self.signature.is_current:
            raise RuntimeError(watches.changed_since_forward(self.call.kernel))
        effects, old = self.signature.effects, dict(zip(self.saved, saved, strict=True))
        leaves = [
            (old[at] if at in old else x()) if at in self.signature.tensors else x
            for at, x in enumerate(self.call.leaves)
        ]
        given = (x if x is None else x.resolve_neg() for x in cotangents)
        of_written = {at: next(given) for at in effects.writes}
        of_result = () if effects.result is None else _with_gaps(effects.result, given)
        flat = (*map(of_written.get, self.may_write), *of_result)
        return run(Invocation.of(self.adjoint, (*self.call.with_leaves(leaves).arguments, flat)))


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tape: _Tape, call: Invocation, *wanted: torch.Tensor) -> Any:
        context.tape = tape
        context.set_materialize_grads(False)
        context.save_for_backward(*tape.to_save(call.leaves))
        results = flattened(run(call))
        # A traced graph may be differentiated itself. The compiler drops the copy.
        alias = torch.Tensor.clone if is_observed() else torch.Tensor.detach
        return *(alias(call.leaves[at]) for at in tape.signature.effects.writes), *results

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> Any:
        tape = context.tape
        if torch.is_grad_enabled():
            raise RuntimeError(
                f"the kernel {tape.call.kernel.__name__} has no second derivatives, so its "
                "gradient cannot be taken with create_graph=True"
            )
        return None, None, *tape.gradients(context.saved_tensors, cotangents)


class _Overwrite(torch.autograd.Function):
    """Like `copy_` from a tensor with the same memory, but it makes no zeros as the old values'
    gradient. For a view, PyTorch would then drop that of the rest of its base too."""

    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
        context.mark_dirty(tensor)
        context.set_materialize_grads(False)
        return tensor

    @staticmethod
    def backward(context: Any, *cotangents: Any) -> Any:
        return None, *cotangents


def _answers(question: Kernel, call: Invocation) -> tuple[Any, ...]:
    """Of a kernel that launches nothing, and returns constants."""
    signature = signature_of(call._replace(kernel=question))
    return tuple(each.expr.value for each in signature.outputs)


def _with_gaps(result: Any, cotangents: Iterator[Any]) -> Iterator[Any]:
    """The adjoint has a place for each None in the result, too."""
    if type(result) is tuple:
        for each in result:
            yield from _with_gaps(each, cotangents)
    else:
        yield None if result is None else next(cotangents)


def _is_parameter(tensor: torch.Tensor) -> bool:
    root = tensor if tensor._base is None else tensor._base
    return root.is_leaf and root.requires_grad


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """One serves all the calls that see a version, such as those that read a coefficient."""
    if is_observed() or tensor.is_inference():
        return tensor.clone()
    version, reference = _copies.get(tensor, (None, None))
    if version != tensor._version or (copy := reference()) is None:
        copy = tensor.clone()
        _copies[tensor] = tensor._version, weakref.ref(copy)
    return copy


def _blank(tensor: torch.Tensor) -> Callable[[], torch.Tensor]:
    """Makes a stand-in for a tensor that the adjoint does not read, but lays a gradient out by."""
    kind = {"dtype": tensor.dtype, "device": tensor.device}
    return functools.partial(torch.empty_permuted, tensor.shape, order_of(tensor), **kind)


def _sharing(leaves: Sequence[Any], writes: Sequence[int]) -> Sharing:
    """Of the tensors whose spans meet, those that have elements in common."""
    views: list[Any] = [None] * len(leaves)
    for number, group in enumerate(overlaps(leaves, writes), 1):
        for at, start, shape, strides in group:
            size, dtype = leaves[at].itemsize, dtype_name(leaves[at].dtype)
            steps = [n * size for n in strides]
            views[at] = _core.View(start * size, shape, steps, dtype, ("cpu", 0), handle=number)
    return sharing_of(views, writes)
