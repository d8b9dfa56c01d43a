"""Gives JAX a kernel's adjoint as the derivative of its call."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import CustomVJPPrimal, SymbolicZero

from autotune.errors import KernelError
from autotune.interop.invocation import Invocation
from autotune.interop.jax.parameters import Source, parameter_of
from autotune.interop.jax.sites import Site
from autotune.interop.jax.snapshots import snapshot_of
from autotune.kernels.derived import derivative

_Leaves = dict[int, Any]  # some of a call's, by position


def apply(site: Site, leaves: Sequence[Any]) -> list[Any]:
    """Like `Site.apply`, for leaves that JAX may be tracing."""
    axes = frozenset().union(*(_varying_axes(leaves[at]) for at in site.operands))
    operands = {at: _varying(leaves[at], axes) for at in site.operands}
    # The rules below may outlive this trace, so they hold none of its tracers.
    given = {at: leaf for at, leaf in enumerate(leaves) if at not in operands}
    if not (site.signature.writes or site.signature.outputs):
        return site.apply(_in_order(given | jax.lax.stop_gradient(operands)))

    def primal(operands: _Leaves) -> list[Any]:
        return [_varying(each, axes) for each in site.apply(_in_order(given | operands))]

    def forward(primals: dict[int, CustomVJPPrimal]) -> tuple[list[Any], tuple[_Leaves, _Leaves]]:
        values = {at: each.value for at, each in primals.items()}
        wanted = dict.fromkeys(at for at, each in primals.items() if each.perturbed)
        unread = _unread(site, _in_order(given | values), list(wanted))
        return run(values), ({at: x for at, x in values.items() if at not in unread}, wanted)

    def backward(saved: tuple[_Leaves, _Leaves], cotangents: list[Any]) -> tuple[_Leaves]:
        kept, wanted = saved
        gradients = _gradients(site, given | kept, sorted(wanted), cotangents)
        return (dict.fromkeys(site.operands) | gradients,)

    run = jax.custom_vjp(primal)
    run.defvjp(forward, backward, symbolic_zeros=True)
    return list(run(operands))


def _unread(site: Site, leaves: Sequence[Any], wanted: Sequence[int]) -> set[int]:
    """The arrays whose values the adjoint does without, so that JAX need not keep them."""
    kernel, form, _ = site.snapshot.call
    # What has no derivative is an error only if a cotangent ever comes.
    with contextlib.suppress(KernelError):
        call = Invocation(derivative(kernel, wanted).reads, form, tuple(leaves))
        effects, _, is_sure = snapshot_of(call, site.snapshot.parameters).evaluation(leaves)
        if is_sure:
            return {at for at, is_read in enumerate(effects.result) if not is_read.expr.value}
    return set()


def _gradients(site: Site, kept: _Leaves, wanted: list[int], cotangents: list[Any]) -> _Leaves:
    snapshot = site.snapshot
    present: dict[int | None, Any]
    present = {at: _as_array(x) for at, x in enumerate(cotangents) if _is_present(x)}
    if not present:
        return {}
    adjoint = derivative(snapshot.call.kernel, wanted).adjoint
    dtypes = [snapshot.parameters[at].dtype for at in wanted] + [x.dtype for x in present.values()]
    if any(np.issubdtype(each, np.complexfloating) for each in dtypes):
        raise KernelError(
            f"{snapshot.call.kernel.__name__} has no derivative for complex arguments or results; "
            "pass and return their real and imaginary parts"
        )
    entries = [present.pop(place, None) for place in _places_in_pure(site)]
    arrays = [each for each in entries if each is not None]
    parameters = [
        each if at in kept else each._replace(source=Source.UNREAD_ARRAY)
        for at, each in enumerate(snapshot.parameters)
    ]
    leaves = [kept[at] if at in kept else np.zeros((), x.dtype) for at, x in enumerate(parameters)]
    # Any number marks a leaf's place in the structures.
    blanks = snapshot.call.with_leaves([0] * len(leaves)).arguments
    form, _ = adjoint._take_apart((*blanks, tuple(x if x is None else 0 for x in entries)))
    call = Invocation(adjoint, form, (*leaves, *arrays))
    parameters += map(parameter_of, arrays, call.paths[len(leaves) :])
    of_adjoint = snapshot_of(call, parameters).site(call.leaves)
    gradients = of_adjoint.signature.assembled(apply(of_adjoint, call.leaves))
    return {
        at: jax.lax.convert_element_type(gradient, parameters[at].dtype)
        for at, gradient in zip(wanted, gradients, strict=True)
        if gradient is not None
    }


def _places_in_pure(site: Site) -> Iterator[int | None]:
    """For each leaf of what `pure` returns, its place among the site's values."""

    def places(result: Any) -> Iterator[int | None]:
        if type(result) is tuple:
            for each in result:
                yield from places(each)
        else:
            yield None if result is None else len(writes) + result

    writes, _, result = site.signature
    yield from range(len(writes))
    yield from () if result is None else places(result)


def _is_present(cotangent: Any) -> bool:
    is_zero = isinstance(cotangent, SymbolicZero)
    return not (is_zero or jax.typeof(cotangent).dtype == jax.dtypes.float0)


def _as_array(cotangent: Any) -> jax.Array:
    """Not weakly typed, so that the adjoint need not wait to read it as a number."""
    return jax.numpy.asarray(cotangent, jax.typeof(cotangent).dtype)


def _in_order(leaves: _Leaves) -> list[Any]:
    return [leaves[at] for at in range(len(leaves))]


# Under `jax.shard_map`, a value's type tells along which axes of the mesh it differs. A kernel's
# results do wherever an argument does; and JAX sums the gradient of one that we mark as differing.


def _varying_axes(value: Any) -> frozenset[Any]:
    return frozenset(jax.typeof(value).manual_axis_type.varying)


def _varying(value: Any, axes: frozenset[Any]) -> Any:
    missing = axes - _varying_axes(value)
    return jax.lax.pcast(value, tuple(missing), to="varying") if missing else value
