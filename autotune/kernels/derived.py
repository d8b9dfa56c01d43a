"""The kernels that follow from another: its pure form, and those of its derivative."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotune._core import View
from autotune.errors import KernelError
from autotune.frontend.host.copies import Share, Sharing
from autotune.kernels.base import Kernel
from autotune.kernels.loop import variants
from autotune.kernels.loop.kernel import LoopKernel
from autotune.runtime.dynamo import folded, untraced
from autotune.runtime.views import at_address, overlap

_FOR_ITS_OWN_LOOPS = ("block", "config", "fuse_steps")  # options that an adjoint does not inherit
_MOST_DERIVED = 64
_MOST_WORK = 10_000  # to tell whether two arrays have an element in common


class Derivative(NamedTuple):
    """Kernels that take the arguments as they were before the call, and write none."""

    adjoint: Kernel
    """Also takes a flat tuple of cotangents, of which any may be None, for the results of the pure
    kernel. Returns the gradient of each wanted leaf."""
    reads: Kernel
    """Returns for each leaf whether the adjoint may read it. It takes any array of the same shape
    and dtype for the others."""
    saved: Kernel
    """Returns a copy of each of those arrays, and None for the other leaves."""
    writes: Kernel
    """Returns the positions of the leaves whose new values the pure kernel returns."""


@folded
def pure_of(kernel: Kernel) -> Kernel:
    from autotune.kernels.raw.pure import PureRawKernel

    if isinstance(kernel, PureRawKernel) or isinstance(kernel._description, variants.Variant):
        return kernel
    derived = vars(kernel).setdefault("_derived", {})
    if "pure" not in derived:
        kernel._follow_edits()
        if isinstance(kernel, LoopKernel):
            pure = _like(kernel, type(kernel), variants.Pure(kernel._description), "pure")
        else:
            pure = _like(kernel, PureRawKernel, kernel._description, "pure")
        if "__qualname__" in vars(kernel) and not kernel._parent:  # so that it is pickled by name
            pure.__qualname__, pure.__module__ = f"{kernel.__qualname__}.pure", kernel.__module__
        derived.setdefault("pure", pure)
    found: Kernel = derived["pure"]
    return found


@untraced
def derivative(kernel: Kernel, wanted: Iterable[int], sharing: Sharing = ()) -> Derivative:
    """For the leaves at some positions. With `sharing`, of a call on arrays that overlap."""
    derived, key = vars(kernel).setdefault("_derived", {}), (tuple(sorted(set(wanted))), sharing)
    if (found := derived.get(key)) is None:
        definition = _differentiable(kernel)
        kinds = variants.Adjoint, variants.Reads, variants.Saved
        made = (*(kind(definition, *key) for kind in kinds), variants.Writes(definition))
        names = Derivative._fields
        found = Derivative(*map(_like, [kernel] * 4, [LoopKernel] * 4, made, names))
        if len(derived) > _MOST_DERIVED:
            derived.pop(next(each for each in derived if each != "pure"), None)
        found = derived.setdefault(key, found)
    assert isinstance(found, Derivative)
    return found


def _differentiable(kernel: Kernel) -> Any:
    if not isinstance(kernel, LoopKernel):
        raise KernelError(
            f"{kernel.__name__} is a raw kernel, which has no derivative here; write it in Python, "
            "or give your framework a second kernel for its gradient"
        )
    kernel._follow_edits()
    definition: Any = kernel._description
    if isinstance(definition, variants.Derived):
        raise KernelError(f"{kernel.__name__} is an adjoint: there are no second derivatives")
    return definition.definition if isinstance(definition, variants.Variant) else definition


def _like(kernel: Kernel, kind: type[Kernel], description: Any, suffix: str) -> Kernel:
    name = kernel.__name__.removesuffix(".pure")
    left_out = () if suffix == "pure" else _FOR_ITS_OWN_LOOPS
    settings = {option: x for option, x in kernel._settings.items() if option not in left_out}
    return kind(f"{name}.{suffix}", description, settings)


def sharing_of(views: Sequence[Any], written: Container[int]) -> Sharing:
    """The groups of arrays in which a call in place may see its own writes by another name."""
    arrays = [(leaf, x) for leaf, x in enumerate(views) if isinstance(x, View) and x.size]
    groups: list[set[int]] = []
    for (m, a), (n, b) in itertools.combinations(arrays, 2):
        if (m in written or n in written) and overlap(a, b) and _meet(a, b):
            if a.dtype != b.dtype or (a.offset - b.offset) % a.itemsize:
                raise KernelError(
                    "there is no derivative of a call that writes an array which overlaps another "
                    "of a different dtype"
                )
            joined = {m, n}.union(*(each for each in groups if each & {m, n}))
            groups = [*(each for each in groups if not each & joined), joined]

    def shares(group: set[int]) -> Iterable[Share]:
        start = min(views[leaf].span[0] for leaf in group)
        for leaf in sorted(group):
            view = views[leaf]
            yield Share(leaf, (view.offset - start) // view.itemsize, view.shape, view.strides)

    return tuple(tuple(shares(group)) for group in groups)


def _meet(*views: View) -> bool:
    a, b = (
        at_address(
            x.offset + 4096, x.shape, tuple(n * x.itemsize for n in x.strides), f"V{x.itemsize}"
        )
        for x in views
    )
    return bool(np.may_share_memory(a, b, max_work=_MOST_WORK))  # type: ignore[call-arg]
