"""Assignments to the elements of an array."""

from __future__ import annotations

import ast
from typing import TYPE_CHECKING

import numpy as np

from autotune import ir
from autotune.frontend import expressions, memory, statements, structures
from autotune.frontend.arrays import elementwise, subscripts
from autotune.frontend.arrays.tensors import Selection, View
from autotune.frontend.values import List, Refusal, Rows, Tensor, Value, describe

if TYPE_CHECKING:
    from autotune.frontend.translator import Translator


def target(t: Translator, node: ast.Subscript) -> Selection:
    of, node = structures.target(t, node)
    of = writable(t, memory.writable(of, node.value))
    return subscripts.select(t, of, t.value(node.slice))


def writable(t: Translator, value: Value) -> View:
    value = t.arrays.viewed(value) or value
    if elementwise.is_number(value) or not isinstance(value, Tensor):
        raise Refusal("only an array can be stored to, and this is not one", TypeError)
    return t.arrays.stored(value)


def store(t: Translator, to: Selection, value: Value, *, casting: str = "unsafe") -> None:
    source = elementwise.tensor(t, value)
    check(t, to, source.type, casting)
    if not to.shape and not all(map(elementwise.is_one, source.shape)):
        raise Refusal(f"expected a number, got {describe(source)}; subscript it", TypeError)
    if to.mask or getattr(source, "mask", None):
        t.arrays.use(selected := subscripts.loaded(t, to))
        elementwise.common_mask(t, [selected, source])
    t.arrays.use(source, *to.indices, *filter(None, [to.mask]))
    t.arrays.store(to, source, *elementwise.spread(t, source, to.shape))


def check(t: Translator, to: Selection, given: ir.Type, casting: str) -> None:
    view = to.view
    whose = "argument" if view.array.is_argument else "the array"
    if t.arrays.is_readonly(view):
        raise Refusal(
            f"{whose} '{view.label}' is read-only, but the kernel writes to it"
            + ir.USE_PURE * view.array.is_argument,
            ValueError,
        )
    if to.indices and not to.are_distinct:
        advice = "a grid loop, such as `for i in at.grid(len(index))"
        advice = advice if t.has_arrays else "a loop, such as `for i in range(len(index))"
        raise Refusal(
            "a kernel cannot store through an array of subscripts, since two of them may be equal; "
            f"write {advice}: x[index[i]] += v[i]`"
        )
    if given.kind == "c" and view.type.kind != "c":
        raise Refusal(
            f"a complex value cannot be stored in the {view.type.name} array '{view.label}'; store "
            "its .real, .imag or abs()"
        )
    if not np.can_cast(given.computed.name, view.type.computed.name, casting):  # type: ignore[arg-type]
        raise Refusal(
            f"a result of type {given.name} cannot update the {view.type.name} array "
            f"'{view.label}'; convert it with .astype() first",
            TypeError,
        )


def augment(t: Translator, node: ast.AugAssign) -> None:
    """An array changes in place, and the name of a number is bound anew."""
    name = expressions.operator_name(node.op)
    if isinstance(node.target, ast.Subscript):
        to = target(t, node.target)
    elif isinstance(old := t.value(node.target), Tensor) and not old.is_number:
        to = Selection.of(writable(t, old))
    else:
        if isinstance(old, Rows | List):
            memory.writable(old, node.target)
        return statements.bind(
            t, node.target, expressions.binary(t, name, old, t.value(node.value))
        )
    is_copy = to.indices or to.mask or not to.shape
    current = subscripts.loaded(t, to) if is_copy else to.view
    new = expressions.binary(t, name, current, t.value(node.value))
    is_element = not to.shape and isinstance(node.target, ast.Subscript)
    store(t, to, new, casting="unsafe" if is_element else "same_kind")
