"""What a call does at other sizes than those that it was evaluated at.

A size may be an int, or a framework's symbol for one. Testing a symbol makes that framework guard
its graph, so a graph serves exactly the sizes that the program does.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from autotune import ir
from autotune.frontend.fold import convert, fold
from autotune.interop.abstract import ArrayType, Effects, flattened
from autotune.ir.symbolic import as_expr

Operations = Mapping[str, Callable[..., Any]]

_COMPARISONS = {"equal": operator.eq, "not_equal": operator.ne, "less": operator.lt}
_COMPARISONS |= {"less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge}
_ON_FLOATS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
_ON_FLOATS |= _COMPARISONS
_ON_INTEGERS: Operations = _ON_FLOATS | {
    "negative": operator.neg,
    "floor_divide": lambda a, b: a // b if b != 0 else 0,
    "remainder": lambda a, b: a % b if b != 0 else 0,
    "minimum": min,
    "maximum": max,
}
_PLAIN: dict[str, Callable[[Any], Any]] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


class Generic:
    """Of effects that were evaluated with `is_generic`, for these leaves."""

    def __init__(self, effects: Effects, leaves: Sequence[Any]) -> None:
        program = effects.program
        self.conditions: list[ir.Expr] = []
        self.results: list[ArrayType] = []
        """With expressions as their sizes. A host's number counts as an array with no axes."""
        self.scalars = set(effects.deciding)
        """The leaves whose values the conditions and results follow from."""
        self.sizing: set[int] = set()
        """Those of them that the results' shapes follow from."""
        self._lets: dict[str, ir.Expr] = {}
        self._arguments = program.arguments if program else ()
        if program is None:
            return
        self._lets = {x.var.name: x.value for x in ir.find(ir.prologue(program), ir.Let)}
        self.conditions = program.assumptions.guards()
        for position in sorted(program.assumptions.deciding):
            if isinstance(param := program.arguments[position], ir.Param):
                value = convert(leaves[position], param.type)
                self.conditions.append(param.equals(ir.Const(value, param.type)))
        for each in flattened(effects.result):
            sizes = (each.shape, each.strides or ()) if isinstance(each, ArrayType) else ((), ())
            shape, strides = (tuple(map(as_expr, part)) for part in sizes)
            self.results.append(ArrayType(shape, each.dtype, strides))
        self.sizing = self._scalars_in([n for x in self.results for n in x.shape])
        self.scalars |= self.sizing | self._scalars_in(self.conditions)

    @property
    def text(self) -> str:
        """The same in every process."""
        used = self._named([*self.conditions, *(n for x in self.results for n in x.shape)])
        lets = {name: value for name, value in self._lets.items() if name in used}
        return repr((self.conditions, self.results, lets))

    def _scalars_in(self, expressions: list[ir.Expr]) -> set[int]:
        names = self._named(expressions)
        return {at for at, each in enumerate(self._arguments) if each.name in names}

    def _named(self, expressions: list[ir.Expr]) -> set[str]:
        names = {leaf.name for each in expressions for leaf in each.leaves}
        inner = [self._lets[name] for name in names if name in self._lets]
        return names | self._named(inner) if inner else names

    def holds(self, leaves: Sequence[Any], undecidable: tuple[type[Exception], ...] = ()) -> bool:
        """Whether the program is right for these too, but for conditions that raise those.

        A number that is not known is None. To use it raises KeyError.
        """
        value = self._evaluator(leaves, {})
        for each in self.conditions:
            with suppress(*undecidable):
                if not value(each):
                    return False
        return True

    def results_for(self, leaves: Sequence[Any], **operations: Any) -> list[ArrayType]:
        """`operations` on integers replace Python's, where those would test a symbol."""
        value = self._evaluator(leaves, operations)
        return [
            ArrayType(tuple(map(value, x.shape)), x.dtype, tuple(map(value, x.strides or ())))
            for x in self.results
        ]

    def _evaluator(self, leaves: Sequence[Any], own: Operations) -> Callable[[ir.Expr], Any]:
        values: dict[str, Any] = {}
        for argument, leaf in zip(self._arguments, leaves, strict=False):
            if isinstance(argument, ir.Array):
                for axis, pair in enumerate(zip(leaf.shape, leaf.strides, strict=True)):
                    names = ir.extent(argument, axis).name, ir.stride(argument, axis).name
                    values.update(zip(names, pair, strict=True))
            elif leaf is not None:
                values[argument.name] = leaf
        exact = {"int64": {**_ON_INTEGERS, **own}, "float64": _ON_FLOATS}

        def value(x: ir.Expr) -> Any:
            if isinstance(x, ir.Const):
                return x.value
            if not isinstance(x, ir.Op):
                return values[x.name] if x.name in values else value(self._lets[x.name])
            args, operands = [*map(value, x.args)], x.args[-1].type
            if x.name == "select":
                return args[1] if args[0] else args[2]
            if x.name == "cast" and x.type.name == "int64" and operands.kind == "i":
                return args[0]
            if operation := exact.get(operands.name, {}).get(x.name):
                return operation(*args)
            types = (each.type for each in x.args)
            pinned = [ir.Const(_PLAIN[t.kind](a), t) for a, t in zip(args, types, strict=True)]
            return fold(x.name, pinned, x.type).value

        return value
