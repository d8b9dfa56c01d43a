"""What PyTorch must allow before a kernel takes its tensors. csrc/python/torch.c asks the same."""

from __future__ import annotations

import functools
import os
import sys
import warnings
from typing import Any

from autotune import _core

_WRAP_IT = "wrap the call in torch.library.custom_op"


def check(tensor: Any) -> None:
    """Refuses a tensor whose values are not simply its elements, on a device that we can use."""
    torch = sys.modules["torch"]
    if tensor.device.type not in ("cpu", "cuda"):
        raise ValueError(f"expected a CPU or CUDA tensor, got one on {tensor.device}")
    if tensor.device.type == "cuda" and torch.version.hip:
        raise ValueError(
            "the tensor is on an AMD GPU, which PyTorch for ROCm calls 'cuda'; kernels reach "
            "such a GPU only through OpenCL, so pass a CPU tensor or a PyOpenCL array"
        )
    if tensor.is_conj() or tensor.is_neg():
        bit, cure = ("conjugate", "conj") if tensor.is_conj() else ("negative", "neg")
        raise ValueError(f"the tensor has its {bit} bit set; pass .resolve_{cure}()")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise ValueError(
            f"expected a dense tensor, got a {'nested' if tensor.is_nested else tensor.layout} one"
        )


def address(tensor: Any) -> int:
    """Of the first element, provided that the storage holds every element."""
    try:
        storage = tensor.untyped_storage()
        first: int | None = None if storage.device.type == "meta" else tensor.data_ptr()
    except RuntimeError:
        first = None
    if first is not None:
        if not tensor.numel():
            return first
        itemsize, offset = tensor.element_size(), tensor.storage_offset()
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        if (needed := int(offset + last + 1) * itemsize) > storage.nbytes():
            raise ValueError(
                f"the tensor has no memory for its elements: they need {needed} bytes, but its "
                f"storage has {storage.nbytes()}, as after it is freed or resized"
            )
        if first != offset * itemsize:  # else it counts from a null pointer
            return first
    raise ValueError(
        f"this {type(tensor).__name__} has no memory of its own: it wraps another tensor, or "
        f"stands for one in a trace or a transform such as torch.vmap; unwrap it, or {_WRAP_IT}"
    )


def introduce(tensor: Any) -> None:
    """From now on, the core reads plain tensors itself, if this PyTorch has all that it needs."""
    torch = sys.modules["torch"]
    if type(tensor) in (plain := (torch.Tensor, torch.nn.Parameter)):
        library, has_cuda = os.fsencode(torch._C.__file__), not torch.version.hip
        level = vars(torch.autograd.forward_ad), "_current_level", -1
        _core.know_torch(library, plain, tensor, tensor._cdata, has_cuda, _observer_keys(), level)


@functools.cache
def _observer_keys() -> tuple[int, ...]:
    """The dispatch keys of which one is on whenever `check_observers` has something to say."""
    parse = sys.modules["torch"]._C._dispatch_key_parse
    return tuple(int(parse(name)) for name in ("Python", "PreDispatch", "Tracer"))


def is_observed() -> bool:
    """Whether a tracer of operators, or another dispatch mode, is at work in this thread."""
    torch = sys.modules["torch"]
    count = torch._C._len_torch_dispatch_stack()
    return bool(count or torch._ops._len_torch_dispatch_stack_pre_dispatch())


def check_tangent(tensor: Any, argument: str) -> None:
    if sys.modules["torch"].autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise ValueError(
            f"argument '{argument}': the tensor has a tangent, but kernels have no forward-mode "
            "derivatives; use backward(), or pass .detach()"
        )


def check_unrecorded(tensor: Any, argument: str) -> None:
    """For a launch that `interop.pytorch` has not taken."""
    check_tangent(tensor, argument)
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise ValueError(
            f"argument '{argument}': the tensor requires grad, but a call is recorded only if all "
            "its arrays are tensors, and not under torch.jit.trace; or pass .detach()"
        )


def check_observers(kernel: str, argument: str) -> None:
    """Likewise. It is no operator of PyTorch's, so what observes the operators misses it.

    That is an error where a trace is sure to lack the kernel, and else a warning.
    """
    torch = sys.modules["torch"]
    count = torch._C._len_torch_dispatch_stack()
    modes = [torch._C._get_dispatch_stack_at(index) for index in range(count)]
    observers = {type(mode).__name__: mode.is_infra_mode() for mode in modes}  # True for a tracer
    if torch._ops._len_torch_dispatch_stack_pre_dispatch():
        observers["torch.export or make_fx"] = True
    if torch._C._is_tracing():
        # It records an autograd.Function as a whole, and inside one forward gradients are off.
        observers["torch.jit.trace"] = torch._C._is_fwd_grad_enabled()
    if tracer := next((name for name, is_tracer in observers.items() if is_tracer), None):
        raise ValueError(
            f"argument '{argument}': PyTorch is tracing ({tracer}), and the trace would lack "
            f"the kernel {kernel}; {_advice(tracer)}"
        )
    for name in observers:
        warnings.warn(
            f"{name} does not see the kernel {kernel}, so a trace or a count that it makes "
            f"may lack the kernel; to show it, {_advice(name)}",
            RuntimeWarning,
            stacklevel=3,
        )


def _advice(observer: str) -> str:
    return _WRAP_IT if observer == "torch.jit.trace" else "pass tensors for all its arrays"
