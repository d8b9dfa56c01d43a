"""What a call would do, from its arguments' types alone: with no data, no launch and no search."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any, NamedTuple

from autotune import ir
from autotune._core import View
from autotune.errors import CompileError
from autotune.frontend import ArrayInfo
from autotune.frontend.arrays.memory import dense_strides
from autotune.interop.invocation import Invocation
from autotune.ir import symbolic
from autotune.kernels.base import Session
from autotune.kernels.loop.kernel import LoopKernel
from autotune.kernels.loop.problem import LoopProblem
from autotune.runtime.options import resolve
from autotune.runtime.steps import positions
from autotune.transform.temporaries import roots_in
from autotune.tuning.problem import UnfitError

_APART = 1 << 48  # between the addresses that stand in for arrays
_MOST_CONFIGS = 16  # of a raw kernel, in search of one that compiles


class ArrayType(NamedTuple):
    """Stands for an array among a call's leaves, or among its results."""

    shape: tuple[Any, ...]
    dtype: str
    strides: tuple[Any, ...] | None = None
    """In elements; None for C order."""
    place: tuple[str, int] = ("cpu", 0)
    """Of an argument. Only planning looks at it, and so a raw kernel does."""


class NumberType(NamedTuple):
    """Stands for a result that the host computes."""

    dtype: str
    is_weak: bool
    """Whether it is Python's number, and not NumPy's."""
    expr: ir.Expr


class Effects(NamedTuple):
    writes: tuple[int, ...]
    """The leaves that the call may write, in order."""
    result: Any
    """None, an `ArrayType` with its strides, a `NumberType`, or a plain tuple of those."""
    program: ir.Program | None = None
    """As the front end gave it. A raw kernel has none."""
    guards: tuple[Any, ...] = ()
    """On the captured values that it follows from."""
    deciding: Set[int] = frozenset()
    """The leaves whose very values it follows from."""


def evaluate(call: Invocation, *, is_generic: bool = False) -> Effects:
    """The call has an `ArrayType` in place of each array. With `is_generic`, the results' extents
    and strides are symbolic integers, which are right wherever the program's assumptions hold."""
    call.kernel._follow_edits()
    if not isinstance(call.kernel, LoopKernel):
        return _of_raw_kernel(call)
    program, guards = _traced(call, is_generic)
    size: Callable[[ir.Integer], Any] = (lambda x: x) if is_generic else symbolic.hint

    def described(result: ir.Result) -> Any:
        if isinstance(result, ir.Returned):
            shape = tuple(map(size, program.layouts[result.array.position].shape))
            return ArrayType(shape, result.array.type.name, dense_strides(shape, result.order))
        if isinstance(result, tuple):
            return tuple(map(described, result))  # type: ignore[arg-type]
        return None if result is None else NumberType(result.type.name, result.type.weak, result)

    deciding = program.assumptions.deciding
    return Effects(_written(program), described(program.result), program, guards, deciding)


def may_fault(call: Invocation) -> bool:
    """Whether a launch checks a subscript or an assertion. The call is planned, to find out."""
    if not isinstance(call.kernel, LoopKernel):
        return False
    return any(isinstance(x, LoopProblem) and x.flat.faults for x in _planned(call).call.problems)


def flattened(result: Any) -> Iterator[Any]:
    """The arrays and numbers in what a kernel returns, or in the `result` of its effects."""
    if type(result) is tuple:
        for each in result:
            yield from flattened(each)
    elif result is not None:
        yield result


def unflattened(like: Any, values: Iterator[Any]) -> Any:
    if type(like) is tuple:
        return tuple(unflattened(each, values) for each in like)
    return None if like is None else next(values)


def _traced(call: Invocation, is_generic: bool) -> tuple[ir.Program, tuple[Any, ...]]:
    leaves = [
        ArrayInfo(x.dtype, x.shape, x.strides) if isinstance(x, ArrayType) else x
        for x in call.leaves
    ]
    definition, unrolled = call.kernel._description, set[object]()
    while True:
        try:
            trace = definition.trace(leaves, unrolled, is_generic=is_generic, form=call.form)
            return trace.program, (*definition.guards, *trace.guards)
        except symbolic.Undecided as undecided:
            assert undecided.loop is not None
            unrolled.add(undecided.loop.key)


def _written(program: ir.Program) -> tuple[int, ...]:
    """Through array variables too."""
    statements = list(ir.walk(program.body))
    runs = (each for each in statements if isinstance(each, ir.Run))
    roots = set[int]().union(*(roots_in(program, each, ir.Store | ir.Update) for each in runs))
    named = [
        (variable.position, program.layouts[source.position].root)
        for each in statements
        if isinstance(each, ir.Rebind)
        for variable, source in zip(each.variables, each.sources, strict=True)
    ]
    while more := {source for variable, source in named if variable in roots} - roots:
        roots |= more
    return tuple(sorted(root for root in roots if root < len(program.arguments)))


def _of_raw_kernel(call: Invocation) -> Effects:
    """A configuration is compiled, since only the compiler knows what is const."""
    session = _planned(call)
    (problem,) = session.call.problems
    errors: list[Exception] = []
    for config in itertools.chain([session.tuner.guess(problem).config], problem.space):
        try:
            step = problem.step(config, session.builder.build(problem.source(config)))
        except (CompileError, UnfitError) as error:  # a search would go on, too
            errors.append(error)
            if len(errors) == _MOST_CONFIGS:
                break
        else:
            writes, guards = tuple(sorted(positions(step.writes))), tuple(session.call.guards)
            return Effects(writes, None, None, guards, session.call.deciding)
    raise errors[0]


def _planned(call: Invocation) -> Session:
    options = resolve(call.kernel._settings)._replace(tune=False)
    return call.kernel._open_leaves(call.form, _stand_ins(call.leaves), options)


def _stand_ins(leaves: Sequence[Any]) -> tuple[Any, ...]:
    def view(number: int, x: ArrayType) -> View:
        strides = x.strides or dense_strides(x.shape, range(len(x.shape)))
        itemsize = ir.Type(x.dtype).size
        return View(number * _APART, x.shape, [n * itemsize for n in strides], x.dtype, x.place)

    return tuple(view(n, x) if isinstance(x, ArrayType) else x for n, x in enumerate(leaves, 1))
