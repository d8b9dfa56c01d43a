"""Finds the site of a call. JAX runs what it has traced later, and perhaps on another thread; so
the kernel's options and captured values are kept as they were."""

from __future__ import annotations

import copy
import functools
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from autotune import _core
from autotune.errors import Error, KernelError
from autotune.frontend import ArrayInfo, Definition
from autotune.frontend.forms import Form, Kind
from autotune.functions import Guard, Read
from autotune.interop import abstract
from autotune.interop.invocation import Invocation
from autotune.interop.jax import signatures
from autotune.interop.jax.parameters import Parameter, Source, parameter_of, readings
from autotune.interop.jax.signatures import Signature
from autotune.interop.jax.sites import Site
from autotune.interop.jax.unread import AdjointWithout
from autotune.kernels.base import Kernel
from autotune.kernels.loop.kernel import LoopKernel
from autotune.kernels.loop.variants import Pure, Variant, written_anyhow
from autotune.kernels.raw.kernel import RawKernel
from autotune.kernels.raw.pure import PureRawKernel
from autotune.runtime.devices import Place
from autotune.runtime.options import Options, resolve

_MOST_SNAPSHOTS = 8  # of one kernel for the same types, that are looked through
_MOST_EVALUATIONS = 256  # that a snapshot remembers, by the values of the numbers
_STAND_INS = (2, 1, 0)  # for a traced number. An extent of one comes late, since it broadcasts
_REFUSALS = (Error, TypeError, ValueError, IndexError, ArithmeticError)
_ADVICE = "pass it as a Python number, with static_argnums under jax.jit"

_snapshots: dict[object, tuple[Snapshot, ...]] = {}


def snapshot_of(call: Invocation, parameters: Sequence[Parameter] | None = None) -> Snapshot:
    """Without `parameters`, they are the first reading of the leaves that the kernel takes."""
    types = tuple(parameters or map(parameter_of, call.leaves, call.paths))
    key = call.kernel, _structure(call.form), types, _core.options_key()
    known = _snapshots.get(key, ())
    for snapshot in known:
        if _core.guards_hold(snapshot.guards):
            return snapshot
    refusals = []
    for reading in [types] if parameters else dict.fromkeys(readings(types)):
        snapshot = Snapshot(call, reading)
        try:
            snapshot.evaluation(call.leaves)
        except _REFUSALS as refusal:
            refusals.append(refusal)
        else:
            _snapshots[key] = (snapshot, *known)[:_MOST_SNAPSHOTS]
            return snapshot
    raise refusals[0]


class Evaluation(NamedTuple):
    effects: abstract.Effects
    signature: Signature
    is_sure: bool
    """Whether it holds whatever the traced numbers turn out to be."""


class Snapshot:
    """A kernel as it was when JAX traced it, with arguments of these types."""

    def __init__(self, call: Invocation, parameters: tuple[Parameter, ...]) -> None:
        call.kernel._follow_edits()
        self.parameters = parameters
        self.options = resolve(call.kernel._settings)._replace(stream=None)
        self.guards = self._code_guards = call.kernel._description.guards
        """They fail when the kernel itself has become another."""
        types = tuple(
            map(functools.partial(_type_of, _place_for(call.kernel)), parameters, call.leaves)
        )
        self.call = Invocation(_frozen(call.kernel, self.options, parameters), call.form, types)
        """With types in place of arrays, and None in place of numbers."""
        self._traced = [at for at, x in enumerate(parameters) if x.source is Source.TRACED_NUMBER]
        self._given = [at for at, x in enumerate(parameters) if x.source is Source.GIVEN_NUMBER]
        self._sites: dict[Signature, Site] = {}
        self._for_any_numbers: Evaluation | None = None
        self._for_numbers = functools.lru_cache(_MOST_EVALUATIONS)(self._evaluation_for)

    def evaluation(self, leaves: Sequence[Any]) -> Evaluation:
        return self._for_any_numbers or self._for_numbers(*(leaves[at] for at in self._given))

    def site(self, leaves: Sequence[Any]) -> Site:
        effects, signature, _ = self.evaluation(leaves)
        site = self._sites.get(signature)
        return site or self._sites.setdefault(signature, Site(self, signature, effects.program))

    def check(self, signature: Signature, values: Sequence[Any]) -> None:
        """That a call with these numbers, which are the real ones, is what JAX was told."""
        name = self.call.kernel.__name__
        if not (isinstance(self.call.kernel, LoopKernel) or _core.guards_hold(self.guards)):
            raise KernelError(
                f"the source of {name}, or a value that its function reads, has changed since "
                "JAX traced the call; trace it again"
            )
        numbers = {at: values[at] for at in (*self._given, *self._traced)}
        if signatures.signature_of(self._evaluate(numbers)) != signature:
            raise TypeError(
                f"the shapes of {name}'s results, or the arrays that it writes, depend on a "
                f"number that JAX has traced; {_ADVICE}"
            )

    def _evaluation_for(self, *given: Any) -> Evaluation:
        effects = self._evaluate_with_stand_ins(dict(zip(self._given, given, strict=True)))
        for at in signatures.shaping_numbers(effects) & set(self._traced):
            raise TypeError(
                f"argument '{self.call.paths[at]}': JAX traces it, but the shape of a result "
                f"depends on it; {_ADVICE}"
            )
        is_general = signatures.holds_for_any_numbers(effects)
        made = Evaluation(effects, signatures.signature_of(effects), is_general or not self._traced)
        self._for_any_numbers = made if is_general else None
        return made

    def _evaluate_with_stand_ins(self, given: dict[int, Any]) -> abstract.Effects:
        refusals = []
        for stand_in in _STAND_INS if self._traced else _STAND_INS[:1]:
            try:
                return self._evaluate(given | dict.fromkeys(self._traced, stand_in))
            except _REFUSALS as refusal:
                refusals.append(refusal)
        for at in () if isinstance(refusals[0], Error | TypeError) else self._traced:
            refusals[0].add_note(
                f"JAX traces '{self.call.paths[at]}', so {_STAND_INS[0]} stood in for it. If its "
                f"value matters here, {_ADVICE}."
            )
        raise refusals[0]

    def _evaluate(self, numbers: dict[int, Any]) -> abstract.Effects:
        kernel, form, types = self.call
        leaves = tuple(
            self.parameters[at].number(numbers[at]) if at in numbers else leaf
            for at, leaf in enumerate(types)
        )
        effects = abstract.evaluate(self.call.with_leaves(leaves))
        if isinstance(kernel._description, Definition):  # `pure` returns the same for any numbers
            infos = [
                ArrayInfo(x.dtype, x.shape, x.strides) if isinstance(x, abstract.ArrayType) else x
                for x in leaves
            ]
            writes = written_anyhow(Variant(kernel._description), infos, form)
            effects = effects._replace(writes=writes)
        files = getattr(kernel._description, "files_read", ())
        stamps = (Guard(Read.CALL, _is_unedited, (path, _stamp(path)), True) for path in files)
        self.guards = (*self._code_guards, *effects.guards, *stamps)
        return effects


def _structure(form: Form | None) -> object:
    """Without the leaves' types, which differ between JAX's kinds of tracer."""
    parts = (part for root in form.parts for part in root.walk()) if form else ()
    return tuple((x.path, None if x.kind is Kind.LEAF else id(x.of), x.absent) for x in parts)


def _place_for(kernel: Kernel) -> Place:
    """A tracer tells no device. CUDA source is compiled to evaluate it, for a GPU that JAX uses."""
    if getattr(kernel._description, "platform", None) == "cuda" and jax.default_backend() == "gpu":
        return "cuda", jax.local_devices()[0].local_hardware_id
    return "cpu", 0


def _type_of(place: Place, parameter: Parameter, leaf: Any) -> Any:
    if parameter.source is Source.CONSTANT:
        return leaf
    if parameter.is_number:
        return None
    return abstract.ArrayType(parameter.shape, parameter.dtype, place=place)


def is_pure_form(kernel: Kernel) -> bool:
    return isinstance(kernel, PureRawKernel) or isinstance(kernel._description, Pure)


def _frozen(kernel: Kernel, options: Options, parameters: Sequence[Parameter]) -> Kernel:
    """A member of its family that has these options of its own, and keeps its captured values if
    it is written in Python. That of a pure form writes in place, since XLA makes the copies."""
    kind = LoopKernel if isinstance(kernel, LoopKernel) else RawKernel
    frozen = kind.__new__(kind)
    frozen._derive(kernel, {name: x for name, x in options._asdict().items() if x is not None})
    description = kernel._description
    if isinstance(description, Pure):
        description = description.definition
    if unread := {at for at, each in enumerate(parameters) if each.source is Source.UNREAD_ARRAY}:
        description = AdjointWithout(description, unread)
    if isinstance(description, Variant):
        frozen._description = copy.copy(description)
        frozen._description.definition = description.definition.frozen()
    elif kind is LoopKernel:
        frozen._description = description.frozen()
    return frozen


def _stamp(path: bytes) -> int | None:
    return os.stat(path).st_mtime_ns if os.path.exists(path) else None


def _is_unedited(path: bytes, stamp: int | None) -> bool:
    return _stamp(path) in (stamp, None)
