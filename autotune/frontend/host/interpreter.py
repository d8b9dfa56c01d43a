"""Translates a kernel's outer code, for one class of call."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np

from autotune import ir, language
from autotune.errors import KernelError
from autotune.frontend import arithmetic, limits, statements
from autotune.frontend.arrays import elementwise, patterns, spellings, stores, subscripts
from autotune.frontend.arrays.memory import HostArrays
from autotune.frontend.arrays.tensors import Formula, Selection
from autotune.frontend.builder import finish, identifier
from autotune.frontend.captures import Captures
from autotune.frontend.flow import Path
from autotune.frontend.fold import convert
from autotune.frontend.host import closures, errors, grids, layouts, repeats
from autotune.frontend.host.cells import HostBuilder
from autotune.frontend.host.liveness import liveness
from autotune.frontend.host.numbers import Numbers, Origin
from autotune.frontend.loops import Outline
from autotune.frontend.source import Source, assigned_names, names_in
from autotune.frontend.translator import Frame, Translator
from autotune.frontend.values import (
    NONE,
    UNASSIGNED,
    ArrayInfo,
    Object,
    Refusal,
    Rows,
    Tensor,
    Unusable,
    Value,
    constant,
    describe,
    map_scalars,
    scalar,
)
from autotune.functions import LINES, layers
from autotune.ir.symbolic import HostLoop, Integer, Stage, Undecided

_OF_ONE_ITERATION = (
    *(language.atomic_add, language.atomic_min, language.atomic_max),
    *(language.atomic_exchange, language.atomic_cas),
)


class _Unreachable(Exception):
    pass


class Host(Translator):
    has_arrays = takes_arrays = True
    arrays: HostArrays

    def __init__(
        self,
        source: Source,
        captures: Captures,
        memo: grids.Memo,
        unrolled: Container[object],
        assumptions: ir.Assumptions,
    ) -> None:
        super().__init__(Frame(source, {}), captures, 0)
        self.builder = HostBuilder(self, 0)
        self.memo, self.unrolled, self.assumptions = memo, unrolled, assumptions
        self.numbers = Numbers(assumptions, self.builder)
        self.arrays = HostArrays(self)
        self.arguments: list[ir.Array | ir.Param] = []
        self.loop: HostLoop | None = None
        """The innermost run-time loop around this point."""
        self.has_range_loop = False
        self.assigned_in: dict[object, HostLoop] = {}
        """The last such loop to assign each name, by its `site`."""
        self._varies = False  # whether a constant found now could differ in another call
        self._steps = 0
        self._simple_statements: list[int | None] = [None]  # the depth of each that is under way
        self._numbers: dict[object, int] = {}

    def receive(
        self, names: Sequence[str], arguments: Sequence[Any], unknown: Container[int]
    ) -> None:
        """Binds the kernel's parameters."""
        self.builder.next_number = self.arrays.next_position = len(arguments)
        for position, (label, argument) in enumerate(zip(names, arguments, strict=True)):
            name = identifier(label, position)
            if isinstance(argument, ArrayInfo):
                array = ir.Array(
                    name, ir.Type(argument.dtype), len(argument.shape), position, label
                )
                self.arguments.append(array)
                self.frame.names[label] = self.arrays.argument(array, argument)
                continue
            try:
                number = constant(argument)
            except Refusal as error:
                raise Refusal(f"argument '{label}': {error}", TypeError) from None
            if number.type == ir.INT and convert(number.value, ir.INT) != number.value:
                message = f"argument '{label}': a Python int must fit in int64, got {argument}"
                raise Refusal(message, OverflowError)
            self.frame.names[label] = param = ir.Param(name, number.type)
            self.arguments.append(param)
            self.numbers.arguments[name] = position
            stage = Stage.PASS if position in unknown else Stage.SCALAR
            self.numbers.leaf(param, number.value, Origin(stage, None, frozenset([position])))

    def interpret(self) -> Value:
        """Translates the current function, and gives its result."""
        tree = self.frame.source.tree
        if not self.frame.callers:
            loops = (node for node in ast.walk(tree) if isinstance(node, ast.For))
            for node in sorted(filter(self._is_grid_loop, loops), key=lambda node: node.lineno):
                self.number(node)
        return statements.function_body(self, tree.body)

    def program(self, result: Value) -> ir.Program:
        self.line = self.frame.source.tree.end_lineno or self.line
        returned = self._returned(self.usable(result, "what the kernel returns"))
        body = (*self.numbers.prologue, *finish(self.builder.draft))
        arguments = tuple(self.arguments)
        return ir.Program(arguments, self.arrays.layouts, body, returned, self.assumptions)

    def _returned(self, value: Value) -> ir.Result:
        if isinstance(value, tuple):
            return tuple(map(self._returned, value))
        if isinstance(value, ir.Expr) and self.numbers.is_computable(value):
            return self.numbers.closed(value)
        if isinstance(value, ir.Expr | Tensor | Rows):
            return self.arrays.returned(elementwise.tensor(self, value))
        if value != NONE:
            raise Refusal(
                f"a kernel returns numbers, arrays and tuples of them, got {describe(value)}"
            )
        return None

    # Statements.

    def statement(self, node: ast.stmt) -> None:
        live = liveness(self.frame.source.tree)
        if self.depth and isinstance(node, ast.Break | ast.Continue):
            self.keep(live.before[node])
        self._varies &= bool(self.frame.callers)
        frame, is_simple = self.frame, not hasattr(node, "body")
        self._simple_statements.append(self.depth if is_simple else None)
        try:
            self._translate(node)
        except _Unreachable:
            self.frame = frame
        self._simple_statements.pop()
        self.arrays.pending.clear()
        if self.depth and self.reachable:
            self.keep(live.after[node])

    def keep(self, live: Container[str]) -> None:
        """Forgets the other names, so that no temporary is carried where nothing reads it."""
        self.frame.names = {name: x for name, x in self.frame.names.items() if name in live}

    def _translate(self, node: ast.stmt) -> None:
        self.step()
        match node:
            case ast.For():
                (grids.grid_loop if self._is_grid_loop(node) else repeats.for_loop)(self, node)
            case ast.While():
                repeats.while_loop(self, node)
            case ast.FunctionDef(name, decorator_list=[]):
                self.assign(name, closures.define(self, node))
            case ast.Assert():
                errors.assertion(self, node)
            case ast.Raise():
                errors.raising(self, node)
            case ast.Delete(targets) if all(isinstance(each, ast.Name) for each in targets):
                self.keep(self.frame.names.keys() - {name.id for name in names_in(node)})
            case ast.With([ast.withitem(ast.Call(func), None)]) if self.peek(func) is np.errstate:
                self.run(node.body)  # arithmetic never warns
            case _ if self._runs_in_one_thread(node):
                pass
            case ast.AugAssign():
                stores.augment(self, node)
            case _:
                super().statement(node)

    def peek(self, node: ast.expr) -> Any:
        """The object that a dotted name stands for, if that can be told with no effect."""
        if not all(
            isinstance(part, ast.Name | ast.Attribute | ast.Load) for part in ast.walk(node)
        ):
            return None
        line, first = self.line, names_in(node)[0].id
        try:
            if not isinstance(super().read(first), Object):
                return None
            return getattr(self.value(node), "value", None)
        except Refusal:  # it is reported if control gets there
            self.line = line
            return None

    def _is_grid_loop(self, node: ast.For) -> bool:
        return isinstance(node.iter, ast.Call) and self.peek(node.iter.func) is language.grid

    def _runs_in_one_thread(self, node: ast.stmt) -> bool:
        """A store or a call that uses `at.func` is one launch, if it works on elements alone."""
        called = [self.peek(call.func) for call in _calls_of_an_effect(node)]
        if not any(
            each in _OF_ONE_ITERATION or hasattr(layers(each)[-1], LINES)
            for each in called
            if callable(each)
        ):
            return False
        try:
            outline = Outline(self.frame.source, None, [node], -1, node.lineno)
            translation = grids.translate(self, outline, 0)
        except (KernelError, TypeError, ValueError):  # the host may take it, or else says why not
            return False
        grids.run(self, *translation, (), None)
        return True

    def site(self, node: ast.AST | int | str) -> object:
        """Tells a statement or a name from the same one in another call of its function."""
        return *(call for _, call in self.frame.callers), node

    def number(self, node: ast.AST | int) -> int:
        """Of a grid loop, or of the array statement on a line."""
        return self._numbers.setdefault(self.site(node), len(self._numbers))

    def launch(self, nest: ir.Nest) -> None:
        self.step()
        self.builder.emit(ir.Run(nest))

    def step(self) -> None:
        self._steps += 1
        if self._steps > 20 * limits.UNROLLED_LAUNCHES:
            raise Refusal("too much work outside grid loops; call the kernel from a Python loop")

    def inline(
        self,
        source: Source,
        call: ast.Call,
        arguments: dict[str, Value],
        *more: Any,
        **keywords: Any,
    ) -> Value:
        arguments = {name: self.settled(value, name) for name, value in arguments.items()}
        self.arrays.store_pending()
        return super().inline(source, call, arguments, *more, **keywords)

    def read(self, name: str) -> Value:
        self.prefer_known(name)
        return super().read(name)

    def prefer_known(self, name: str) -> None:
        """Has a loop unrolled, if that may give a name the value that it lacks."""
        loop = self.assigned_in.get(self.site(name))
        if (
            loop
            and loop.can_unroll
            and isinstance(self.frame.names.get(name, UNASSIGNED), Unusable)
        ):
            raise Undecided(loop)

    def value(self, node: ast.expr) -> Value:
        return closures.define(self, node) if isinstance(node, ast.Lambda) else super().value(node)

    def never_returns(self) -> Value:
        """It raises. Where that ends the calling statement for certain, the rest is skipped."""
        if self._simple_statements[-1] == self.depth:
            raise _Unreachable
        self.reachable, self.frame.names = True, {}
        return NONE

    # Numbers.

    def known(self, x: ir.Expr) -> ir.Const:
        self._varies |= not isinstance(x, ir.Const)
        return self.numbers.known(x)

    def decide(self, test: ir.Expr) -> ir.Expr:
        if self.numbers.origin(test).stage < Stage.PASS:
            self._varies |= not isinstance(test, ir.Const)
            return self.numbers.decided(test)
        self.arrays.store_pending()
        return self.on_host(test)

    def on_host(self, x: ir.Expr) -> ir.Expr:
        """As the program spells it. The device computes what the host cannot."""
        if not self.numbers.is_computable(x):
            is_fixed = self.numbers.origin(x).stage < Stage.PASS
            x = self.known(x) if is_fixed else self.scalar(elementwise.tensor(self, x))
        return self.numbers.closed(x)

    def scalar(self, value: Value) -> ir.Expr:
        return self.arrays.fetched(value) if isinstance(value, Tensor) else scalar(value)

    def integer(self, value: Value, what: str) -> Integer:
        x = arithmetic.index(self.scalar(value), what)
        if not self.numbers.is_computable(x):
            x = self.on_host(x)
        return self.numbers.integer(x)

    def share(self, x: ir.Expr, text: str = "t") -> ir.Expr:
        return self.numbers.share(x, text)

    def settled(self, value: Value, text: str) -> Value:
        if isinstance(value, tuple):
            return type(value)(self.settled(item, text) for item in value)
        return (
            self.arrays.stored(value, text)
            if isinstance(value, Formula)
            else self.shared(value, text)
        )

    def assign(self, name: str, value: Value) -> None:
        if not self.frame.callers and (self.copies > 1 or self._varies):
            is_literal = self.copies <= limits.UNROLLED_PASSES
            value = map_scalars(
                functools.partial(self.numbers.by_value, is_literal=is_literal), value
            )
        self.frame.names[name] = self.settled(value, name)

    # Arrays.

    def apply(
        self, function: Callable[..., ir.Expr], *operands: Value, may_repeat: bool = False
    ) -> Value:
        if all(isinstance(each, ir.Expr) for each in operands):
            return super().apply(function, *operands, may_repeat=may_repeat)
        return elementwise.apply(self, function, operands, may_repeat=may_repeat)

    def unify(self, statement: ir.Statement, paths: Sequence[Path]) -> None:
        layouts.unify(self, statement, paths)

    def array_call(self, node: ast.Call, callee: Value, owner: Value | None) -> Value | None:
        if isinstance(callee, Object) and isinstance(callee.value, closures.Closure):
            return callee.value.inline(self, node)
        return spellings.call(self, node, callee, owner)

    def array_attribute(self, of: Value, name: str) -> Value | None:
        return spellings.attribute(self, of, name)

    def array_subscript(self, of: Value, written: Value) -> Value:
        if isinstance(of, Object):
            return patterns.mesh(self, written, is_open=of.value is np.ogrid)
        return subscripts.read(self, of, written)

    def array_items(self, of: Value) -> tuple[Value, ...]:
        return subscripts.items(self, elementwise.tensor(self, of))

    def array_target(self, of: Value, written: Value) -> Selection:
        return subscripts.select(self, stores.writable(self, of), written)

    def array_store(self, to: Selection, value: Value, op: str = "") -> None:
        stores.store(self, to, value)

    def array_product(self, a: Value, b: Value) -> Value:
        return spellings.matmul(self, a, b)

    def access(self, statement: ir.Access) -> None:
        raise Refusal("outside a grid loop, store with `=`, `+=`, np.minimum or np.maximum")

    def allocate(self, size: ir.Expr, of: ir.Type) -> ir.Local:
        raise Refusal("a local array is private to an iteration; make it inside the grid loop")


@functools.lru_cache(maxsize=4096)
def _calls_of_an_effect(node: ast.stmt) -> list[ast.Call]:
    """The calls in a statement that is a store, or a call that is made for its effect."""
    is_effect = isinstance(node, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Expr)
    is_effect &= not assigned_names([node])
    return [each for each in ast.walk(node) if isinstance(each, ast.Call)] if is_effect else []
