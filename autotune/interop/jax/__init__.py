"""Kernels inside JAX: each call is a custom call of XLA's, with the adjoint as its derivative."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from autotune import _core
from autotune.interop.invocation import Invocation
from autotune.interop.jax import gradients
from autotune.interop.jax.snapshots import is_pure_form, snapshot_of
from autotune.runtime.arrays import is_array

_PLAIN = (float, int, jax.Array)


def take(call: Invocation) -> Any:
    """Declines a call that needs no tracing and has no result, or arrays of other libraries that a
    plain launch can take."""
    is_traced = any(isinstance(each, jax.core.Tracer) for each in call.leaves)
    others = {place: x for place, x in enumerate(call.leaves) if not _suits_xla(x)}
    if others and not is_traced and not _are_constants(others.values(), call):
        return NotImplemented
    call, is_pure = call.with_leaves(map(_for_xla, call.leaves)), is_pure_form(call.kernel)
    site = snapshot_of(call).site(call.leaves)
    writes = site.signature.writes
    if writes and not is_pure:
        if not is_traced and others.keys() >= set(writes):
            return NotImplemented
        name = call.kernel.__name__
        raise ValueError(
            f"argument '{call.paths[writes[0]]}' is read-only under JAX, but the kernel writes to "
            f"it; call {name}.pure(...), which returns the new values"
        )
    if not (is_traced or is_pure or site.signature.outputs):
        return NotImplemented
    values = gradients.apply(site, call.leaves) if is_traced else site.apply(call.leaves)
    result = site.signature.assembled(values[len(writes) :])
    if not is_pure:
        return result
    returned = result if type(result) is tuple else () if result is None else (result,)
    return (*values[: len(writes)], *returned)


def _suits_xla(leaf: Any) -> bool:
    return isinstance(leaf, _PLAIN) or not is_array(leaf)


def _are_constants(others: Iterable[Any], call: Invocation) -> bool:
    """NumPy's arrays are, beside JAX's on a GPU, where a plain launch would refuse them."""
    are_on_host = all(isinstance(each, np.ndarray) for each in others)
    return are_on_host and any(map(_is_on_gpu, call.leaves, call.paths))


def _is_on_gpu(leaf: Any, path: str) -> bool:
    """Raises ValueError, as a plain launch would, for an array that no kernel can read."""
    return isinstance(leaf, jax.Array) and _core.read(leaf, path).place[0] == "cuda"


def _for_xla(leaf: Any) -> Any:
    """Other arrays are constants to JAX."""
    return leaf if _suits_xla(leaf) else jax.numpy.asarray(leaf)
