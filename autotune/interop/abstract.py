"""What a call would do, from its arguments' types alone: with no data, no launch and no search."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence, Set
from typing import Any, NamedTuple

from autotune import ir
from autotune._core import View
from autotune.analysis.writes import written_arguments
from autotune.errors import CompileError
from autotune.frontend import ArrayInfo
from autotune.frontend.arrays.memory import dense_strides
from autotune.frontend.forms import Form
from autotune.interop.invocation import Invocation
from autotune.ir import symbolic
from autotune.kernels.base import Kernel, Session
from autotune.kernels.loop.kernel import LoopKernel
from autotune.kernels.loop.problem import LoopProblem
from autotune.kernels.loop.variants import Variant, written_anyhow
from autotune.kernels.raw.pure import PureRawKernel, Copying
from autotune.runtime.options import resolve
from autotune.runtime.steps import positions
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
    if isinstance(call.kernel, LoopKernel):
        return _of_definition(call.kernel._description, call.form, call.leaves, is_generic)
    raw = _of_raw_kernel(call)
    if not isinstance(call.kernel, PureRawKernel):
        return raw
    form = Form((), call.paths, (None,) * len(call.leaves))
    leaves = [x if isinstance(x, ArrayType) else 0 for x in call.leaves]
    copies = _of_definition(Copying(raw.writes), form, leaves, is_generic)
    return copies._replace(guards=raw.guards, deciding=raw.deciding)


def possible_writes(call: Invocation) -> tuple[int, ...]:
    """Of a Python kernel: the leaves that it may write, whatever its numbers are."""
    definition = call.kernel._description
    if isinstance(definition, Variant):  # pure, or a derivative
        return ()
    return written_anyhow(Variant(definition), _infos(call.leaves), call.form)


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


def _of_definition(
    definition: Any, form: Form | None, leaves: Sequence[Any], is_generic: bool
) -> Effects:
    given, unrolled = _infos(leaves), set[object]()
    while True:
        try:
            program, guards, _ = definition.trace(given, unrolled, is_generic=is_generic, form=form)
            break
        except symbolic.Undecided as undecided:
            assert undecided.loop is not None
            unrolled.add(undecided.loop.key)

    def described(result: ir.Result) -> Any:
        if isinstance(result, ir.Returned):
            shape = program.layouts[result.array.position].shape
            shape = shape if is_generic else tuple(map(symbolic.hint, shape))
            return ArrayType(shape, result.array.type.name, dense_strides(shape, result.order))
        if isinstance(result, tuple):
            return tuple(map(described, result))  # type: ignore[arg-type]
        return None if result is None else NumberType(result.type.name, result.type.weak, result)

    writes, result = tuple(sorted(written_arguments(program))), described(program.result)
    guards = (*definition.guards, *guards)
    return Effects(writes, result, program, guards, program.assumptions.deciding)


def _infos(leaves: Sequence[Any]) -> list[Any]:
    return [
        ArrayInfo(x.dtype, x.shape, x.strides) if isinstance(x, ArrayType) else x for x in leaves
    ]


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
    """Of a pure raw kernel, it is the launch alone."""
    options = resolve(call.kernel._settings)._replace(tune=False)
    return Kernel._open_leaves(call.kernel, call.form, _stand_ins(call.leaves), options)


def _stand_ins(leaves: Sequence[Any]) -> tuple[Any, ...]:
    def view(number: int, x: ArrayType) -> View:
        strides = x.strides or dense_strides(x.shape, range(len(x.shape)))
        itemsize = ir.Type(x.dtype).size
        return View(number * _APART, x.shape, [n * itemsize for n in strides], x.dtype, x.place)

    return tuple(view(n, x) if isinstance(x, ArrayType) else x for n, x in enumerate(leaves, 1))
