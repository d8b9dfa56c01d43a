"""Writes SymPy's and pystencils' expressions as Python source. Each comes out as an atom."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pystencils as ps
import sympy as sp
from pystencils.sympyextensions import integer_functions
from pystencils.sympyextensions.bit_masks import bit_conditional
from pystencils.sympyextensions.pointers import mem_acc
from pystencils.sympyextensions.random import Philox
from pystencils.sympyextensions.typed_sympy import AutoCast
from pystencils.types import PsDereferencableType, PsPointerType

from autotune.frontend.pystencils.fields import Access, Array, Role, accesses_in, dtype_name
from autotune.frontend.pystencils.names import Names, untranslatable

# SymPy's and pystencils' functions by class name: as a call, and as a format of their arguments.
_CALLS = {
    **{name: f"_math.{name}" for name in ("exp", "log", "erf", "erfc", "gamma", "atan2")},
    **{
        f"{inverse}{name}{hyperbolic}": f"_math.{inverse}{name}{hyperbolic}"
        for inverse in ("", "a")
        for name in ("sin", "cos", "tan")
        for hyperbolic in ("", "h")
    },
    **{"Abs": "abs", "Min": "min", "Max": "max", "loggamma": "_math.lgamma"},
    "fast_sqrt": "_math.sqrt",
}
_FORMATS = {
    "Not": "(not {0})",
    "ITE": "({1} if {0} else {2})",
    "Mod": "({0} % {1})",
    "sign": "(1 if {0} > 0 else -1 if {0} < 0 else 0)",
    "ConditionalFieldAccess": "({2} if {1} else {0})",
    "UnevaluatedExpr": "{0}",
    "fast_division": "({0} / {1})",
    "fast_inv_sqrt": "(1 / _math.sqrt({0}))",
    "bitwise_and": "({0} & {1})",
    "bitwise_or": "({0} | {1})",
    "bitwise_xor": "({0} ^ {1})",
    "bit_shift_left": "({0} << {1})",
    "bit_shift_right": "({0} >> {1})",
    "int_power_of_2": "(1 << {0})",
    # These truncate, as in C.
    "int_rem": "_np.fmod({0}, {1})",
    "int_div": "(({0} - _np.fmod({0}, {1})) // {1})",
    "round_to_multiple_towards_zero": "({0} - _np.fmod({0}, {1}))",
    "ceil_to_multiple": "({0} + {1} - 1 - _np.fmod({0} + {1} - 1, {1}))",
    "div_ceil": "(({0} + {1} - 1 - _np.fmod({0} + {1} - 1, {1})) // {1})",
}
# How pystencils makes fractions of Philox's words: which words each takes, and its formula.
_FRACTIONS: dict[int, tuple[list[tuple[int, ...]], str]] = {
    32: ([(0,), (1,), (2,), (3,)], "_np.float32({0}) * 2**-32 + 2**-33"),
    64: (
        [(0, 1), (2, 3)],
        "_np.float64(_np.uint64({0}) ^ _np.uint64({1}) << 21) * 2**-53 + 2**-54",
    ),
}
_NARROW = {f"_np.{sign}int{bits}" for sign in ("", "u") for bits in (8, 16)}
_INTEGERS = {"int", *_NARROW, *(f"_np.{sign}int{bits}" for sign in ("", "u") for bits in (32, 64))}
_TERMS_IN_A_ROW = 50  # a longer sum is bracketed, which keeps its syntax tree shallow


class Local(NamedTuple):
    name: str
    type: str
    """What converts to the type that pystencils gives it, or its elements."""


Scope = dict[str, Local]


class Expressions:
    """Types are left to the loop language, apart from those that are declared.

    pystencils gives one type to all the operands of arithmetic, and to what they are assigned to.
    An `AutoCast` converts to that type, which `type_of` finds.
    """

    def __init__(
        self, names: Names, arrays: Mapping[Any, Array], rank: int, default: str | None
    ) -> None:
        self.names, self.arrays, self._default = names, arrays, default
        self.indices = [names.new(f"_i{axis}") for axis in range(rank)]
        self.origins: dict[Role, str] = {}
        """The position in index fields, or in buffers."""
        self.known = {name: x for array in arrays.values() for name, x in array.sizes().items()}
        """The symbols that stand for an extent or a loop index."""
        self.known |= zip(ps.DEFAULTS.spatial_counter_names, self.indices, strict=False)
        self.scope: Scope = {}
        self.symbols: dict[str, Any] = {}
        """The parameters that are no fields, with their types."""
        self._read: set[str] = set()
        self.untyped: set[str] = set()
        """The parameters that pystencils would give its default type."""
        self.mixes_types = False
        """Whether that type is used among integers, which pystencils itself refuses."""
        self._context: list[str] = []  # the types of the operands around the one being written

    def value(self, x: Any, like: Any = None) -> str:
        """An expression whose type is its own, or that of `like`."""
        return self._among([x] if like is None else [like, x], x)

    def index(self, x: Any) -> str:
        return self._among([ps.DEFAULTS.spatial_counters[0], x], x)

    def _among(self, peers: Sequence[Any], x: Any) -> str:
        outer, self._context = self._context, [*dict.fromkeys(self._types(peers))]
        self.mixes_types |= self._has_integers and self._default_type() in self._context
        text = self._expression(x)
        self._context = outer
        return text

    @property
    def _has_integers(self) -> bool:
        return not _INTEGERS.isdisjoint(self._context)

    # Symbols and their types.

    def parameter(self, symbol: Any, *, is_array: bool = False) -> str:
        name, declared = self.names.of(symbol.name, symbol.name), getattr(symbol, "dtype", None)
        if declared == ps.DynamicType.INDEX_TYPE:
            declared = ps.DEFAULTS.index_dtype
        elif declared in (None, ps.DynamicType.NUMERIC_TYPE):
            declared = ps.create_type(self._default or ps.DEFAULTS.numeric_dtype)
        is_target = is_array and not isinstance(declared, PsDereferencableType)
        self.symbols[name] = PsPointerType(declared) if is_target else declared
        self._read.add(symbol.name)
        return name

    def is_parameter(self, symbol: Any) -> bool:
        return symbol.name in self._read

    def define(self, symbol: Any, inferred: str | None) -> str:
        type = self._declared(symbol) or inferred or self._default_type()
        self.scope[symbol.name] = local = Local(self.names.new(f"_{symbol.name}_local"), type)
        return local.name

    def converted(self, typed: Any, value: str) -> str:
        """A value as the declared type of a symbol, if it has one."""
        declared = getattr(typed, "dtype", None)
        is_open = declared == ps.DynamicType.NUMERIC_TYPE and not self._default
        if is_open or not (type := self._declared(typed)):
            return value
        if isinstance(declared, PsPointerType):
            raise untranslatable(typed, "a pointer can only be a parameter that mem_acc reads")
        return self._each(type, value, len(getattr(declared, "shape", ())))

    def _each(self, type: str, value: str, axes: int) -> str:
        if not axes:
            return f"{type}({value})"
        item = self.names.new("_item")
        return f"[{self._each(type, item, axes - 1)} for {item} in {value}]"

    def type_of(self, *peers: Any) -> str | None:
        """None if they hold only constants and `AutoCast`s."""
        return next(self._types(peers), None)

    def narrow_type(self, *peers: Any) -> str | None:
        return _narrow([*{*self._types(peers)}])

    def _types(self, peers: Iterable[Any]) -> Iterator[str]:
        """Of each operand that has one."""
        for x in peers:
            if access := Access.of(x):
                array = self._array(access)
                yield f"_np.{array.dtype}" if array.dtype else f"{array.name}.dtype.type"
            elif isinstance(x, sp.Symbol) and x.name in self.scope:
                yield self.scope[x.name].type
            elif isinstance(x, sp.Symbol) and x.name in self.known:
                yield "int"
            elif isinstance(x, sp.Symbol | ps.tcast):
                yield self._declared(x) or self._default_type()
            elif isinstance(x, sp.Indexed | mem_acc):
                yield from self._types([_base(x)])
            elif isinstance(x, sp.logic.boolalg.Boolean):
                yield "_np.bool"
            elif isinstance(x, sp.Piecewise):
                yield from self._types(value for value, _ in x.args)
            elif not isinstance(x, AutoCast) and not Philox.is_invocation(x):
                yield from self._types(x.args[2 if isinstance(x, bit_conditional) else 0 :])

    def _declared(self, typed: Any) -> str | None:
        declared = getattr(typed, "dtype", None)
        if isinstance(declared, ps.DynamicType):
            return "int" if declared == ps.DynamicType.INDEX_TYPE else self._default_type()
        is_array = isinstance(declared, PsDereferencableType)
        name = dtype_name(declared.base_type if is_array else declared, typed)  # type: ignore[union-attr]
        return name and f"_np.{name}"

    def _default_type(self) -> str:
        """Unless it is given, it is float64, or whatever floats a field of that type comes with."""
        for array in self.arrays.values():
            if array.dtype is None and array.field.dtype == ps.DynamicType.NUMERIC_TYPE:
                dtype = f"{array.name}.dtype"
                return f"({dtype}.type if {dtype}.kind == 'f' else _np.float64)"
        return f"_np.{self._default or 'float64'}"

    def _symbol(self, symbol: Any) -> str:
        if symbol.name in self.scope:
            return self.scope[symbol.name].name
        if symbol.name in self.known:
            return self.known[symbol.name]
        name = self.parameter(symbol)
        if getattr(symbol, "dtype", ps.numeric_t) == ps.numeric_t:
            self.untyped.add(name)
        if self._default and not hasattr(symbol, "dtype"):
            return f"{self._default_type()}({name})"
        return self.converted(symbol, name)

    # Expressions.

    def _expression(self, x: Any) -> str:
        is_operand = isinstance(x, sp.Symbol | sp.Indexed | mem_acc | ps.tcast | AutoCast)
        if (is_operand or Access.of(x)) and _narrow(self._context):
            return f"_np.int32({self.as_it_is(x)})"
        return self.as_it_is(x)

    def as_it_is(self, x: Any) -> str:
        """Not widened, as the target of a store must be."""
        if access := Access.of(x):
            return self._access(access)
        if isinstance(x, sp.Symbol):
            return self._symbol(x)
        if isinstance(x, sp.logic.boolalg.BooleanAtom):
            return str(bool(x))
        if isinstance(x, sp.Number | sp.NumberSymbol):
            text = repr(int(x) if x.is_Integer else float(x))
            return f"({text.replace('inf', '_math.inf').replace('nan', '_math.nan')})"
        if isinstance(x, sp.Add):
            return self._sum(x.args)
        if isinstance(x, sp.Mul | sp.Pow):
            return self._product(sp.Mul.make_args(x))
        if isinstance(x, sp.Piecewise):
            return self._piecewise(x)
        if isinstance(x, sp.Tuple):
            return _tuple(map(self._expression, x))
        if isinstance(x, sp.Indexed | mem_acc):
            return self._element(x)
        if isinstance(x, ps.tcast | AutoCast):
            type = next(iter(self._context), None) if isinstance(x, AutoCast) else self.type_of(x)
            return f"{type or self._default_type()}({self.value(x.args[0])})"
        return self._function(x)

    def _function(self, x: Any) -> str:
        name = type(x).__name__
        if isinstance(state := Philox.get_invocation_state(x), Philox.PhiloxState):
            return self._random(x, state)
        if isinstance(x, sp.core.function.AppliedUndef):
            raise untranslatable(x, "the function is not defined")
        if isinstance(x, sp.Rel | sp.And | sp.Or):
            operator = getattr(x, "rel_op", name.lower())
            return f"({f' {operator} '.join(self._among(x.args, each) for each in x.args)})"
        if isinstance(x, bit_conditional) or type(x).__module__ == integer_functions.__name__:
            self.mixes_types |= self._default_type() in self._types(x.args[:2])
        if isinstance(x, bit_conditional):
            bit, mask = (self._among(x.args[:2], each) for each in x.args[:2])
            chosen, otherwise, *_ = *map(self._expression, x.args[2:]), "0"
            return f"({chosen} if {mask} >> {bit} & 1 else {otherwise})"
        if name in _FORMATS:
            return _FORMATS[name].format(*map(self._expression, x.args))
        if name in _CALLS:
            return f"{_CALLS[name]}({', '.join(map(self._expression, x.args))})"
        if name in ("floor", "ceiling"):
            return self._rounded(name.removesuffix("ing"), x.args[0])
        raise untranslatable(x, f"kernels have no {name}")

    def _rounded(self, function: str, x: Any) -> str:
        call = f"{function}({self._expression(x)})"
        if not all(map(self.is_parameter, x.free_symbols)) or any(accesses_in([x])):
            return f"_np.{call}"
        # NumPy's would make a scalar argument a float64, and so widen float32 fields.
        return f"_math.{call}" if self._has_integers else f"float(_np.{call})"

    def _array(self, access: Access) -> Array:
        if (access.field, access.member) not in self.arrays:
            raise untranslatable(access.field, "only a seed or a slice reads it; assign it first")
        return self.arrays[access.field, access.member]

    def _access(self, access: Access) -> str:
        array = self._array(access)
        if array.role in (Role.DOMAIN, Role.CUSTOM):
            origins = ["0"] * len(access.offsets) if access.is_absolute else self.indices
        elif array.role in self.origins:
            origins = [self.origins[array.role]]
        else:
            raise untranslatable(access.field, "a kernel with an index field has no buffers")
        axes = zip(origins, access.offsets, array.padding, strict=True)
        subscripts = [self._moved(origin, offset + low) for origin, offset, (low, _) in axes]
        subscripts += map(self.index, access.indices if array.index_shape else ())
        return f"{array.name}[{', '.join(subscripts)}]"

    def _moved(self, origin: str, offset: Any) -> str:
        if not offset.is_Integer:
            return f"{origin} + int({self.index(offset)})"
        return f"{origin} {'+-'[int(offset) < 0]} {abs(offset)}" if offset else origin

    def _element(self, x: Any) -> str:
        """Of an array that was assigned from a tuple, or that is a parameter."""
        base, subscripts = _base(x), [self.index(each) for each in x.args[1:]]
        if isinstance(base, sp.Symbol) and base.name not in self.scope:
            return f"{self.parameter(base, is_array=True)}[{', '.join(subscripts)}]"
        return f"{self.as_it_is(base)}[{']['.join(subscripts)}]"

    def _random(self, call: Any, state: Any) -> str:
        if len(self.indices) > 3:
            raise untranslatable(call, "Philox's counter has room for three axes")
        counter, key = (
            _tuple(self.index(sp.sympify(each)) for each in part)
            for part in (state.get_counters(call, len(self.indices)), state.get_keys())
        )
        words, (groups, formula) = self.names.new("_words"), _FRACTIONS[state.dtype.width]
        fractions = (formula.format(*(f"{words}[{n}]" for n in group)) for group in groups)
        return f"[{_tuple(fractions)} for {words} in (_philox.block({counter}, {key}),)][0]"

    def _sum(self, terms: Sequence[Any]) -> str:
        if len(terms) > _TERMS_IN_A_ROW:
            half = len(terms) // 2
            return f"({self._sum(terms[:half])} + {self._sum(terms[half:])})"
        text = self._expression(terms[0])
        for term in terms[1:]:
            negative = term.as_coeff_Mul()[0].is_negative
            text += f" - {self._expression(-term)}" if negative else f" + {self._expression(term)}"
        return f"({text})"

    def _product(self, factors: Sequence[Any]) -> str:
        above, below = [], []
        for factor in factors:
            if not isinstance(factor, sp.Pow):
                above.append(self._expression(factor))
            elif factor.exp.is_Number and factor.exp < 0:
                below.append(self._power(factor.base, -factor.exp))
            else:
                above.append(self._power(factor.base, factor.exp))
        text = " * ".join(above) or "1"
        return f"({text} / ({' * '.join(below)}))" if below else f"({text})"

    def _power(self, base: Any, exponent: Any) -> str:
        text = self._expression(base)
        return text if exponent == 1 else f"({text} ** {self._expression(exponent)})"

    def _piecewise(self, x: Any) -> str:
        *cases, (otherwise, last) = x.args
        if last != sp.true:
            raise untranslatable(x, "its last condition must be True")
        chain = (f"{self._expression(a)} if {self.value(test)} else " for a, test in cases)
        return f"({''.join(chain)}{self._expression(otherwise)})"


def _narrow(types: Sequence[str]) -> str | None:
    """The one type, if it is among those that C computes in int32."""
    return types[0] if len(types) == 1 and types[0] in _NARROW else None


def _base(x: Any) -> Any:
    return x.base.label if isinstance(x, sp.Indexed) else x.args[0]


def _tuple(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"
