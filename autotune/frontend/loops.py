"""Translates the body of one grid loop into an `ir.Nest`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotune import ir
from autotune.frontend import (
    arithmetic,
    calls,
    effects,
    expressions,
    flow,
    library,
    limits,
    statements,
)
from autotune.frontend.arrays import elementwise, spellings, stores, subscripts
from autotune.frontend.arrays.tensors import Formula, Selection, View
from autotune.frontend.builder import finish
from autotune.frontend.captures import Captures
from autotune.frontend.small import linalg, paths
from autotune.frontend.small.arrays import SmallArrays, fixed
from autotune.frontend.small.copies import without_copies
from autotune.frontend.small.extents import Outside, Premises, Symbols
from autotune.frontend.small.registers import in_registers
from autotune.frontend.small.statement import InlineStatement
from autotune.frontend.source import Source
from autotune.frontend.translator import Frame, Translator
from autotune.frontend.values import DType, Object, Refusal, Tensor, Value, is_array
from autotune.ir.symbolic import Undecided

_FRESH_PASSES = 8  # after this many, types only widen, so that they are sure to settle
_VARYING_SHAPE = "this needs a shape or a step that is the same in every iteration"

Types = dict[tuple[Any, ...], ir.Type]  # by call site, local name, and place in a tuple


class Outline(NamedTuple):
    """The syntax of a loop."""

    source: Source
    target: ast.expr | None
    body: Sequence[ast.stmt]
    number: int
    line: int


class Context(NamedTuple):
    """All that the code around a loop gives it, apart from run-time values."""

    ndim: int
    names: tuple[tuple[str, Value], ...]
    imports: tuple[ir.Let | ir.Load, ...]
    first_number: int  # names with smaller numbers are taken


class Size(NamedTuple):
    """The size of a local array, which the host computes from the loop's other parameters."""

    param: ir.Param
    value: ir.Expr
    location: ir.Location


class Translation(NamedTuple):
    nest: ir.Nest  # without what each call settles
    params: tuple[ir.Param, ...]
    sizes: tuple[Size, ...]
    halo: tuple[int, ...]  # that the body itself asks for
    premises: Premises


class LoopTranslator(Translator):
    """One pass over a loop's body, which assumes the types that the last pass found."""

    arrays: SmallArrays

    def __init__(
        self,
        outline: Outline,
        context: Context,
        captures: Captures,
        outside: Outside,
        assumed: Types,
    ):
        super().__init__(Frame(outline.source, dict(context.names)), captures, context.first_number)
        self.builder = paths.LoopBuilder(self, context.first_number)
        self.symbols = Symbols(outside, self.builder.definitions)
        self.arrays = SmallArrays(self)
        self.takes_arrays = context.ndim > 0  # else the host is better at them
        self.line = outline.line
        self.assumed = assumed
        self.found: Types = {}
        self.used: set[tuple[tuple[Any, ...], ir.Type]] = set()
        self.sizes: dict[ir.Expr, Size] = {}
        self.halo = [0] * context.ndim
        self.steps = 0
        parts = outline.target.elts if isinstance(outline.target, ast.Tuple) else []
        texts = [ast.unparse(part) for part in parts] + ["i"] * context.ndim
        self.indices = tuple(ir.Var(self.builder.name(x), ir.INT) for x in texts[: context.ndim])
        for statement in context.imports:
            if isinstance(statement, ir.Let):
                self.builder.definitions[statement.var.name] = statement.value
            self.builder.emit(statement)

    @classmethod
    def translate(
        cls, outline: Outline, context: Context, captures: Captures, outside: Outside
    ) -> Translation:
        """Repeats the pass until every local has the promoted type of all its assignments."""
        types: Types = {}
        passes = 0
        while True:
            t = cls(outline, context, captures, outside, types)
            if passes >= _FRESH_PASSES:
                t.found = dict(types)
            try:
                t.iteration(outline)
            except (Refusal, RecursionError) as error:
                raise t.located(error) from None
            except Undecided:
                raise t.located(Refusal(_VARYING_SHAPE)) from None
            if all(t.found[key] == used for key, used in t.used):
                break
            types, passes = t.found, passes + 1
        body = in_registers(
            without_copies(finish(t.builder.draft)), t.arrays.private, t.builder.name
        )
        body = effects.without_unused_results(body)
        location = outline.source.location(outline.line)
        nest = ir.Nest(t.indices, (), body, {}, {}, None, outline.number, location)
        leaves = (leaf for each in ir.walk(body) for x in each.operands for leaf in x.leaves)
        params = tuple({leaf.name: leaf for leaf in leaves if isinstance(leaf, ir.Param)}.values())
        return Translation(nest, params, tuple(t.sizes.values()), tuple(t.halo), t.symbols.premises)

    def iteration(self, outline: Outline) -> None:
        self.frame.targets = {"continue": flow.Target(ir.ITERATION)}
        if outline.target:
            point = self.indices[0] if len(self.indices) == 1 else self.indices
            statements.bind(self, outline.target, point)
        self.run(outline.body)

    def share(self, x: ir.Expr, text: str = "t") -> ir.Expr:
        return self.builder.let(x, text, self.location) if isinstance(x, ir.Op) else x

    def assign(self, name: str, value: Value) -> None:
        site = tuple(call for _, call in self.frame.callers)
        value = self._promoted((site, name), self.settled(value, name))
        self.frame.names[name] = self.shared(value, name)

    def settled(self, value: Value, text: str) -> Value:
        if isinstance(value, tuple) and any(isinstance(x, tuple | Formula) for x in value):
            return type(value)(self.settled(item, text) for item in value)
        return self.arrays.stored(value, text) if isinstance(value, Formula) else value

    def _promoted(self, key: tuple[Any, ...], value: Value) -> Value:
        if isinstance(value, tuple):
            items = (self._promoted((*key, place), item) for place, item in enumerate(value))
            return type(value)(items)
        if not isinstance(value, ir.Expr):
            return value
        found = self.found[key] = arithmetic.promote(self.found.get(key, value.type), value.type)
        used = arithmetic.promote(self.assumed.get(key, found), found)
        self.used.add((key, used))
        return value if value.type == used else arithmetic.cast(value, used)

    def known(self, x: ir.Expr) -> ir.Const | None:
        return x if isinstance(x, ir.Const) else self.symbols.pinned(x)

    def integer(self, value: Value, what: str) -> ir.Integer:
        return self.symbols.value(arithmetic.index(self.scalar(self._plain(value)), what))

    def access(self, statement: ir.Access) -> None:
        self.step()
        self.builder.emit(statement)
        if not isinstance(statement, ir.Load):
            self.written.append(statement.element.memory)

    def allocate(self, size: ir.Expr, of: ir.Type) -> ir.Local:
        if isinstance(size, ir.Const):
            check_local_size(int(size.value.real))
        else:
            value = self._from_params(size, iter(range(100)))
            if value not in self.sizes:
                param = value if isinstance(value, ir.Param) else None
                param = param or ir.Param(self.builder.name("size"), ir.INT)
                self.sizes[value] = Size(param, value, self.location)
            size = self.sizes[value].param
        local = ir.Local(self.builder.name("local"), of, size, "at.local")
        self.builder.emit(ir.Allocate(local))
        return local

    def size_of(self, local: ir.Local) -> ir.Expr:
        """In terms of the loop's own parameters."""
        return next((x.value for x in self.sizes.values() if x.param == local.size), local.size)

    def _from_params(self, x: ir.Expr, allowance: Iterator[int]) -> ir.Expr:
        """`x` without variables, in as many operations as the allowance has items."""
        if isinstance(x, ir.Const | ir.Param):
            return x
        if isinstance(x, ir.Op) and next(allowance, None) is not None:
            return ir.Op(x.name, tuple(self._from_params(a, allowance) for a in x.args), x.type)
        if isinstance(x, ir.Var) and x.name in self.builder.definitions:
            return self._from_params(self.builder.definitions[x.name], allowance)
        raise Refusal(
            "the size of a local array must be a constant or an array extent, the same for every "
            "iteration; allocate the largest size that is needed"
        )

    def step(self) -> None:
        self.steps += 1
        if self.steps > limits.STATEMENTS:
            raise Refusal(
                f"this loop has more than {limits.STATEMENTS} statements and accesses once it is "
                "unrolled and its helpers are inlined; split it into several loops"
            )

    # Small arrays.

    def check_viewable(self, array: ir.Array | ir.Local) -> None:
        """Refuses an array that this notation reads only by elements."""
        return

    def _plain(self, value: Value) -> Value:
        """A number as the rest of a loop has it."""
        if isinstance(value, tuple):
            return type(value)(map(self._plain, value))
        if isinstance(value, Tensor) and value.is_number:
            return self.arrays.elements(value)[0]
        return value

    def apply(
        self, function: Callable[..., ir.Expr], *operands: Value, may_repeat: bool = False
    ) -> Value:
        if self.takes_arrays and any(map(is_array, operands)):
            return self._plain(elementwise.apply(self, function, operands, may_repeat=may_repeat))
        return super().apply(function, *operands, may_repeat=may_repeat)

    def array_call(self, node: ast.Call, callee: Value, owner: Value | None) -> Value | None:
        function = callee.value if isinstance(callee, Object) else None
        if isinstance(callee, DType) or type(function).__hash__ is None:
            return None
        if function in linalg.FUNCTIONS:
            args, keywords = calls.arguments(self, node)
            return calls.checked(node, linalg.FUNCTIONS[function], (self, *args), keywords)
        has_options = function is np.clip or any(x.arg in ("out", "dtype") for x in node.keywords)
        if function in library.FUNCTIONS and not has_options:  # `apply` serves arrays too
            return None
        result = spellings.call(self, node, callee, None if isinstance(owner, ir.Expr) else owner)
        return None if result is None else self._plain(result)

    def array_attribute(self, of: Value, name: str) -> Value | None:
        if name in ("real", "imag"):
            of = elementwise.tensor(self, of)
        return spellings.attribute(self, of, name)

    def array_subscript(self, of: Value, written: Value) -> Value:
        return self._plain(subscripts.read(self, of, written))

    def array_items(self, of: Value) -> tuple[Value, ...]:
        view = self.arrays.stored(elementwise.tensor(self, of))
        fixed(view.shape[:1])
        if len(view.shape) == 1:
            self.listed.append(self.arrays.base_of(view).memory)
        return tuple(map(self._plain, subscripts.items(self, view)))

    def array_target(self, of: Value, written: Value) -> Selection:
        return subscripts.select(self, stores.writable(self, of), written)

    def array_element(self, of: Tensor, subscripts: tuple[ir.Expr, ...]) -> ir.Element:
        to = self.array_target(of, subscripts)
        stores.check(self, to, to.view.type, "unsafe")
        return to.locate(InlineStatement(self), ())

    def array_store(self, to: Selection, value: Value, op: str = "") -> None:
        if not op:
            return stores.store(self, to, value)
        if op not in ("add", "subtract"):
            new = expressions.binary(self, op, subscripts.loaded(self, to), value)
            return stores.store(self, to, new, casting="same_kind")
        source = elementwise.tensor(self, value)
        result = arithmetic.operand_type(op, to.view.type.computed, source.type.computed)
        stores.check(self, to, result, "same_kind")
        return self.arrays.store(to, source, *elementwise.spread(self, source, to.shape), op)

    def array_product(self, a: Value, b: Value) -> Value:
        return self._plain(spellings.matmul(self, a, b))

    def array_copy(self, name: str, value: Value) -> Value:
        return paths.copied(self, name, value)

    def array_carry(self, name: str, to: Tensor, value: Value) -> None:
        assert isinstance(to, View)
        paths.carry(self, name, to, value)


def check_local_size(size: int) -> None:
    if size < 0:
        raise Refusal(f"the size of a local array cannot be negative, got {size}", ValueError)
    if size > limits.LOCAL_SIZE:
        raise Refusal(
            f"a local array may have {limits.LOCAL_SIZE} elements, got {size}; pass a work array "
            "as an argument"
        )
