"""What JAX must know of a call before it runs: the arrays that it writes, and its results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from typing import Any, NamedTuple

import jax

from autotune import ir
from autotune.interop import abstract
from autotune.ir import symbolic

_WIDEST = {"b": "int64", "i": "int64", "u": "uint64", "f": "float64", "c": "complex128"}


class Output(NamedTuple):
    """An array or a number that the kernel returns."""

    shape: tuple[int, ...]
    dtype: str
    order: tuple[int, ...] | None
    """Its axes in memory, slowest first; None for a number that the host computes."""

    @property
    def buffer(self) -> jax.ShapeDtypeStruct:
        """XLA's is in C order, and takes a number as the host's registers hold it."""
        if self.order is None:
            return jax.ShapeDtypeStruct((), _WIDEST[ir.Type(self.dtype).kind])
        return jax.ShapeDtypeStruct([self.shape[axis] for axis in self.order], self.dtype)

    def of_buffer(self, buffer: jax.Array) -> jax.Array:
        """Unless its 64-bit types are enabled, JAX computes with none."""
        if self.order:
            buffer = jax.lax.transpose(buffer, tuple(map(self.order.index, range(buffer.ndim))))
        return jax.lax.convert_element_type(buffer, jax.dtypes.canonicalize_dtype(self.dtype))


class Signature(NamedTuple):
    writes: tuple[int, ...]
    """The leaves that the call may write."""
    outputs: tuple[Output, ...]
    result: Any
    """What the kernel returns, with a place among the outputs for each array and number."""

    def assembled(self, outputs: Sequence[Any]) -> Any:
        places = abstract.flattened(self.result)
        return abstract.unflattened(self.result, (outputs[place] for place in places))


def signature_of(effects: abstract.Effects) -> Signature:
    program = effects.program
    if program is None:
        return Signature(effects.writes, (), None)
    outputs: dict[object, Output] = {}

    def placed(result: Any) -> Any:
        if result is None or type(result) is tuple:
            return result and tuple(map(placed, result))
        if isinstance(result, ir.Returned):
            key: object = result.array.position
            shape = tuple(map(symbolic.hint, program.layouts[result.array.position].shape))
            outputs[key] = Output(shape, result.array.type.name, tuple(result.order))
        else:
            outputs[key := object()] = Output((), result.type.name, None)
        return list(outputs).index(key)

    result = placed(program.result)
    return Signature(effects.writes, tuple(outputs.values()), result)


def shaping_numbers(effects: abstract.Effects) -> Set[int]:
    """The leaves that an extent of a result is computed from."""
    return {position for atom in _atoms_of_extents(effects.program) for position in atom.scalars}


def holds_for_any_numbers(effects: abstract.Effects) -> bool:
    if effects.program is None:
        return True
    assumptions = effects.program.assumptions
    return not (assumptions.deciding or assumptions.guards() or shaping_numbers(effects))


def _atoms_of_extents(program: ir.Program | None) -> Iterator[symbolic.Atom]:
    for each in ir.returned(program.result) if program else ():
        assert program
        for extent in program.layouts[each.array.position].shape:
            yield from symbolic.atoms(extent)
