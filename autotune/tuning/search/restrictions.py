"""A predicate of `where=` that is written as a string, as Kernel Tuner's restrictions are.

It is one Python expression. Its syntax tree becomes closures, and only what is listed here is
allowed, so that a string from a file can do nothing but arithmetic.
"""

import ast
import inspect
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

_Values = Mapping[str, Any]
_Term = Callable[[_Values], Any]

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Not: operator.not_,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}
_BUILT_IN = (abs, all, any, bool, divmod, float, int, len, max, min, pow, range, round, str, sum)
_OF_MATH = ("ceil", "floor", "gcd", "lcm", "log2", "prod", "sqrt")
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in _BUILT_IN},
    **{home + name: getattr(math, name) for name in _OF_MATH for home in ("", "math.", "np.")},
}
_OF_ARRAYS = ("shape", "strides", "size", "ndim", "itemsize", "nbytes", "dtype")


class Restriction:
    """A function of the names in the text, which it takes as keywords."""

    def __init__(self, text: str) -> None:
        self.__name__ = repr(text)
        self._names: dict[str, None] = {}
        try:
            tree = ast.parse(f"(\n{text}\n)", mode="eval")
        except (SyntaxError, ValueError) as error:
            cause = error.msg if isinstance(error, SyntaxError) else error
            raise ValueError(
                f"where: expected a Python expression, got {text!r}: {cause}"
            ) from None
        if isinstance(tree.body, ast.Tuple | ast.List):  # empty, or else always true
            raise ValueError(f"where: expected a Python expression of one condition, got {text!r}")
        self._term = self._compiled(tree.body)
        kind = inspect.Parameter.KEYWORD_ONLY
        self.__signature__ = inspect.Signature([inspect.Parameter(x, kind) for x in self._names])

    def __call__(self, /, **values: Any) -> object:
        try:
            return self._term(values)
        except ZeroDivisionError:
            return True  # as in Kernel Tuner, where a factor of 0 often means "not in use"
        except Exception as error:
            error.add_note(f"in the restriction {self.__name__}, with {values}")
            raise

    def _compiled(self, node: ast.expr) -> _Term:
        match node:
            case ast.Constant(value):
                return lambda _: value
            case ast.Name(name):
                self._names[name] = None
                return operator.itemgetter(name)
            case ast.UnaryOp(op, operand):
                return self._applied(_OPERATORS[type(op)], operand)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return self._applied(_OPERATORS[type(op)], left, right)
            case ast.BoolOp(op, operands):
                return self._short_circuit(isinstance(op, ast.Or), operands)
            case ast.Compare(left, [op], [right]):
                return self._applied(_OPERATORS[type(op)], left, right)
            case ast.Compare(left, ops, others):
                pairs = zip([left, *others], ops, others, strict=False)
                return self._short_circuit(False, [ast.Compare(a, [op], [b]) for a, op, b in pairs])
            case ast.IfExp():
                test, yes, no = map(self._compiled, (node.test, node.body, node.orelse))
                return lambda values: yes(values) if test(values) else no(values)
            case ast.Tuple(items) | ast.List(items) | ast.Set(items):
                return self._applied(lambda *each: each, *items)
            case ast.Subscript(sequence, index):
                return self._applied(operator.getitem, sequence, index)
            case ast.Slice(lower, upper, step):
                return self._applied(
                    slice, *(x or ast.Constant(None) for x in (lower, upper, step))
                )
            case ast.Attribute(array, name) if name in _OF_ARRAYS:
                return self._applied(operator.attrgetter(name), array)
            case ast.Call(function, arguments, []) if ast.unparse(function) in _FUNCTIONS:
                return self._applied(_FUNCTIONS[ast.unparse(function)], *arguments)
        raise ValueError(
            f"where: a string may hold operators and functions such as min and ceil, but "
            f"{self.__name__} has {ast.unparse(node)!r}; write it as a function"
        )

    def _applied(self, function: Callable[..., Any], *operands: ast.expr) -> _Term:
        terms = list(map(self._compiled, operands))
        return lambda values: function(*[term(values) for term in terms])

    def _short_circuit(self, ends_at: bool, operands: list[ast.expr]) -> _Term:
        terms = list(map(self._compiled, operands))

        def evaluate(values: _Values) -> Any:
            for term in terms:
                if bool(result := term(values)) is ends_at:
                    break
            return result

        return evaluate
