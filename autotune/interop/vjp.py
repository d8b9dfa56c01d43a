"""Gradients with no framework, for NumPy's and CuPy's arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from autotune.errors import KernelError
from autotune.frontend.forms import Form, Kind, Part
from autotune.interop.invocation import Invocation, call
from autotune.kernels.base import Kernel
from autotune.kernels.derived import derivative
from autotune.kernels.loop.kernel import WrappedKernel


def vjp(
    kernel: Kernel, /, *args: Any, **kwargs: Any
) -> tuple[tuple[Any, ...], Callable[..., tuple[Any, ...]]]:
    """Call `kernel.pure`, and get a way to its gradients: `outputs, pullback = at.vjp(kernel, x)`.

    `pullback` takes a cotangent for each output: the gradient of some final number with respect to
    that output, or None for zeros. It returns that number's gradient for each of the kernel's
    parameters, in the argument's own structure, with None for what is not real floating point. It
    may be called many times, and later changes to the arguments do not affect it.
    """
    if not isinstance(kernel, Kernel):
        raise TypeError(f"vjp: expected a kernel, got {type(kernel).__name__}")
    if isinstance(kernel, WrappedKernel):
        raise KernelError(
            f"{kernel.__name__} has a wrapper that runs in Python, which has no derivative"
        )
    arguments = kernel._bind(*args, **kwargs)
    form, leaves = kernel._take_apart(arguments)
    derived = derivative(kernel, range(len(leaves)))
    copies = call(derived.saved, arguments)
    outputs = call(kernel.pure, arguments)
    # The adjoint takes only the shape of an array that has no copy.
    kept = [leaf if copy is None else copy for leaf, copy in zip(leaves, copies, strict=True)]
    for place, field in enumerate(form.fields if form else ()):
        if field:
            kept[place] = leaves[place].copy()
    arguments = Invocation(kernel, form, tuple(kept)).arguments
    like = _nesting(outputs)

    def pullback(*cotangents: Any) -> tuple[Any, ...]:
        gradients = derived.adjoint(*arguments, tuple(_flattened(like, cotangents)))
        return _arranged(form, gradients)

    return outputs, pullback


def _nesting(outputs: Any) -> Any:
    return tuple(map(_nesting, outputs)) if isinstance(outputs, tuple) else None


def _flattened(like: Any, cotangents: Any) -> Iterator[Any]:
    if like is None:
        yield cotangents
        return
    cotangents = (None,) * len(like) if cotangents is None else cotangents
    if not isinstance(cotangents, tuple | list) or len(cotangents) != len(like):
        got = len(cotangents) if isinstance(cotangents, tuple | list) else type(cotangents).__name__
        raise TypeError(
            f"pullback: expected a cotangent for each of {len(like)} outputs, got {got}"
        )
    for pair in zip(like, cotangents, strict=True):
        yield from _flattened(*pair)


def _arranged(form: Form | None, gradients: Sequence[Any]) -> tuple[Any, ...]:
    if form is None:
        return tuple(gradients)
    parts = tuple(map(_for_gradients, form.parts))
    return Invocation(None, form._replace(parts=parts), tuple(gradients)).arguments  # type: ignore[arg-type]


def _for_gradients(part: Part) -> Part:
    """A constant has no gradient, and records have a dict of them."""
    kind = Kind.DICT if part.kind is Kind.RECORDS else part.kind
    of = None if kind is Kind.CONSTANT else part.of
    return part._replace(kind=kind, of=of, members=tuple(map(_for_gradients, part.members)))
