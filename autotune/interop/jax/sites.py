"""A kernel's call as a custom call of XLA's. csrc/python/xla.c runs it."""

from __future__ import annotations

import atexit
import collections
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from autotune import _core, ir
from autotune.cache.keys import digest
from autotune.interop import abstract
from autotune.interop.jax.parameters import Source, bytes_of, packed
from autotune.interop.jax.signatures import Signature
from autotune.ir.text import text
from autotune.runtime.scripts import Kind, Pattern
from autotune.runtime.steps import mask

if TYPE_CHECKING:
    from autotune.interop.jax.snapshots import Snapshot

_TARGET = "autotune"

_namesakes: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)


class Site:
    """Serves every call that has a snapshot's types and this signature, on any device."""

    def __init__(self, snapshot: Snapshot, signature: Signature, program: ir.Program | None):
        _register()
        self.snapshot, self.signature = snapshot, signature
        self.operands = [at for at, each in enumerate(snapshot.parameters) if each.is_operand]
        """The positions of the leaves that JAX holds."""
        self._number = _number_for(snapshot, signature, program)
        self._usual_numbers: bytes | None = None
        call: Any = functools.partial(self._call)
        call.__name__ = snapshot.call.kernel.__name__  # for JAX's logs and profiles
        self._jitted = jax.jit(call, static_argnums=0, inline=True)
        parameters = (
            each._replace(source=Source.WRITTEN_BUFFER) if at in signature.writes else each
            for at, each in enumerate(snapshot.parameters)
        )
        results = len(signature.writes) + len(signature.outputs)
        _core.add_site(self._number, tuple(x.for_core for x in parameters), results, self._plan)

    def apply(self, leaves: Sequence[Any]) -> list[Any]:
        """The new values of the arrays that are written, and then the outputs.

        Python numbers are compiled into XLA's code. Eager calls would then compile for each value,
        so all but the first values travel as an array.
        """
        numbers = packed(self.snapshot.parameters, leaves)
        operands = [leaves[at] for at in self.operands]
        if not any(isinstance(each, jax.core.Tracer) for each in operands):
            self._usual_numbers = self._usual_numbers or numbers
            if numbers != self._usual_numbers:
                return list(self._jitted(b"", *operands, np.frombuffer(numbers, np.uint32)))
        return list(self._jitted(numbers, *operands))

    def _call(self, numbers: bytes, *operands: jax.Array) -> list[jax.Array]:
        """The kernel writes in place, so XLA copies an array first only if it is still needed."""
        writes, outputs, _ = self.signature
        aliases = {self.operands.index(leaf): place for place, leaf in enumerate(writes)}
        written = (jax.ShapeDtypeStruct(operands[at].shape, operands[at].dtype) for at in aliases)
        call = jax.ffi.ffi_call(
            _TARGET,
            [*written, *(each.buffer for each in outputs)],
            has_side_effect=not (writes or outputs),
            vmap_method="sequential",
            input_output_aliases=aliases,
        )
        attributes = {"numbers": np.frombuffer(numbers, np.int64)} if numbers else {}
        buffers = call(*operands, site=np.int64(self._number), **attributes)
        returned = zip(outputs, buffers[len(writes) :], strict=True)
        return [*buffers[: len(writes)], *(each.of_buffer(buffer) for each, buffer in returned)]

    def _plan(self, given: tuple[Any, ...]) -> tuple[Any, ...]:
        """The core calls this on XLA's thread, with its buffers, for arguments that it has no
        recipe for. Nothing here may wait for JAX."""
        snapshot = self.snapshot
        kernel, form, types = snapshot.call
        leaves = tuple(
            each.number(value) if each.is_number else type if value is None else value
            for each, value, type in zip(snapshot.parameters, given, types, strict=True)
        )
        snapshot.check(self.signature, leaves)
        session = kernel._open_leaves(form, leaves, snapshot.options)
        device, launches = session.builder.machine.device, kernel._settle(session)[0]
        may_fault = any(each.step.checks_bounds for each in launches)
        recipe = session.call.recipe(
            device,
            launches,
            fault=device.fault_word() if may_fault else None,
            announce=kernel.__name__ if snapshot.options.verbose else None,
        )
        return recipe, mask(session.call.deciding), *self._places(recipe.result)

    def _places(self, result: Pattern | None) -> tuple[list[int], tuple[Any, ...]]:
        """Among XLA's results: of each array of a recipe, and of each number with its source."""
        arrays, numbers = {}, []
        places = abstract.flattened(self.signature.result)
        for pattern, output in zip(_leaves(result), places, strict=True):
            place = len(self.signature.writes) + output
            if pattern.kind is Kind.ARRAY:
                arrays[pattern.content] = place
            elif pattern.kind is Kind.CONSTANT:
                numbers.append((place, -1, bytes_of(pattern.content)))
            else:
                numbers.append((place, pattern.content, b""))
        return [arrays[each] for each in range(len(arrays))], tuple(numbers)


def _leaves(pattern: Pattern | None) -> Iterator[Pattern]:
    if pattern is None or pattern.content is None:
        return
    if pattern.kind is Kind.TUPLE:
        for each in pattern.content:
            yield from _leaves(each)
    else:
        yield pattern


def _number_for(snapshot: Snapshot, signature: Signature, program: ir.Program | None) -> int:
    """Compiled code holds nothing of a kernel but this. It follows from what the kernel does, so
    that JAX's cache serves the next process, and code from elsewhere finds no other kernel."""
    kernel = snapshot.call.kernel
    source = text(program) if program else repr(kernel._description.parts)
    content = digest(kernel.__name__, source, repr((snapshot.parameters, signature)))
    return int(digest(content, next(_namesakes[content]))[:15], 16)


@functools.cache
def _register() -> None:
    for platform, handler in _core.xla_handlers().items():
        jax.ffi.register_ffi_target(_TARGET, handler, platform=platform)
    atexit.register(_core.close_sites)
