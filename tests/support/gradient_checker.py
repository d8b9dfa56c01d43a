"""Compares a kernel's gradients with finite differences of its py_func, and does so for the other
checkers' random kernels, in float64."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from typing import Any
from unittest import mock

import interpreter
import numpy as np
import random_problems
import random_programs
import random_time_loops
from oracle import load, owner, tile, twins
from program_checker import INTERPRETER, Interpreted
from random_columns import Columns
from random_serial_loops import SCHEDULES, SerialLoops
from random_small_arrays import SmallArrays
from warp_emulator import place_of

import autotune as at
from autotune import _core
from autotune.kernels.derived import derivative, sharing_of

STEP = 1e-6


def is_real(x: Any) -> bool:
    return x is not None and np.asarray(x).dtype.kind == "f"


def flat(result: Any) -> list[Any]:
    return [x for each in result for x in flat(each)] if isinstance(result, tuple) else [result]


def interpreted(kernel: at.Kernel, *arguments: Any) -> Any:
    return Interpreted(kernel, "fused")(*arguments)


def assert_gradients(
    kernel: at.Kernel,
    *arguments: Any,
    run: Callable[..., Any] = lambda kernel, *arguments: kernel(*arguments),
    in_place: bool = False,
    seed: int = 0,
    is_partial: bool = False,
) -> int:
    """Along a random direction for each argument. Gives the number of those along which the
    function is smooth enough to tell.

    `in_place` takes arrays that overlap as the kernel's own call would, and not as separate values.
    With `is_partial`, some arguments are not wanted and some outputs have no cotangent.
    """
    noise = np.random.default_rng(seed)
    wanted = [n for n in range(len(arguments)) if not is_partial or noise.random() < 0.7]
    written = run(derivative(kernel, wanted).writes, *arguments)

    def outputs(given: Sequence[Any]) -> list[Any]:
        given = twins(given) if in_place else [*map(_copied, given)]
        with np.errstate(all="ignore"):
            result = kernel.py_func(*given)
        return [*(given[leaf] for leaf in written), *([] if result is None else flat(result))]

    cotangents = tuple(
        noise.uniform(-1, 1, np.shape(x))
        if is_real(x) and not (is_partial and noise.random() < 0.25)
        else None
        for x in outputs(arguments)
    )

    def loss(given: Sequence[Any]) -> tuple[float, float]:
        pairs = zip(cotangents, outputs(given), strict=True)
        terms = [g * x for g, x in pairs if g is not None]
        return sum(map(np.sum, terms)), sum(np.abs(each).sum() for each in terms)

    views = [_core.read(each, "") for each in arguments]
    derived = derivative(kernel, wanted, sharing_of(views, written) if in_place else ())
    is_read = run(derived.reads, *arguments)
    given = [x if read else _spoilt(x) for x, read in zip(arguments, is_read, strict=True)]
    before = twins(given)
    gradients = dict(zip(wanted, run(derived.adjoint, *given, cotangents), strict=True))
    at.synchronize()
    interpreter.assert_same(given, before)

    count, (middle, size) = 0, loss(arguments)
    for group in _groups(arguments, in_place=in_place):
        if not all(leaf in gradients for leaf in group):
            continue
        if not is_real(arguments[group[0]]):
            assert all(gradients[leaf] is None for leaf in group)
            continue
        moved = _mover(arguments, group, noise, in_place=in_place)
        (up, _), (down, _), direction = loss(moved(STEP)), loss(moved(-STEP)), moved(1)
        slope, rounding = (up - down) / (2 * STEP), 1e-8 * (size + 1)
        if not abs(up + down - 2 * middle) / STEP < 1e-4 * abs(slope) + rounding:
            continue
        terms = []
        for leaf in group:
            assert np.shape(gradients[leaf]) == np.shape(arguments[leaf])
            terms.append(gradients[leaf] * (direction[leaf] - arguments[leaf]))
        got, count = sum(map(np.sum, terms)), count + 1
        assert abs(got - slope) <= 1e-4 * abs(slope) + rounding, (
            f"along the arguments {group}, the gradient gives {got} and differences give {slope}"
        )
    return count


def _copied(x: Any) -> Any:
    return x.copy("K") if isinstance(x, np.ndarray) else x


def _spoilt(x: Any) -> Any:
    return np.full_like(x, np.nan if is_real(x) else 99)


def _groups(arguments: Sequence[Any], *, in_place: bool) -> list[list[int]]:
    """The arguments that move together."""
    groups: dict[object, list[int]] = {}
    for leaf, x in enumerate(arguments):
        is_shared = in_place and isinstance(x, np.ndarray)
        groups.setdefault(id(owner(x)) if is_shared else (leaf,), []).append(leaf)
    return list(groups.values())


def _mover(
    arguments: Sequence[Any], group: list[int], noise: np.random.Generator, *, in_place: bool
) -> Callable[[float], list[Any]]:
    first = arguments[group[0]]
    is_shared = in_place and isinstance(first, np.ndarray)
    direction = noise.uniform(-1, 1, owner(first).size if is_shared else np.shape(first))

    def moved(step: float) -> list[Any]:
        given = twins(arguments)
        if is_shared:
            owner(given[group[0]])[...] += step * direction
        elif isinstance(first, np.ndarray):
            given[group[0]] = first.copy("K")
            given[group[0]] += step * direction
        else:
            given[group[0]] = type(first)(first + step * direction)
        return given

    return moved


# The random kernels. Each function gives a source and some calls' arguments, or else None.

Drawn = tuple[Any, ...] | None


def _in_float64(source: str) -> str:
    """A float32 on the way would round off much of a difference's step."""
    return source.replace("float32", "float64")


def _loop(seed: int) -> Drawn:
    with mock.patch.dict(random_problems.FAMILIES, float=["float64"]):
        problem = random_problems.Problem(Random(seed))
    if (
        problem.family != "float"
        or random_problems.watch(problem.source, problem.fresh_arguments())[1]
    ):
        return None
    source = _in_float64(problem.source)
    return source, [*problem.fresh_arguments()[:-2], np.zeros(1, "u1"), np.zeros(1, "u1")]


def _program(seed: int) -> Drawn:
    with mock.patch.object(random_programs, "DTYPES", ("float64",) * 5 + ("int32", "int64")):
        program = random_programs.Program(Random(seed))
    source, calls = _in_float64(program.source), []
    # From the second shape on, a plan is made to serve others too.
    for sizes in (
        program.first_sizes,
        *(program.sizes(least=5) for _ in range(2 * (seed % 3 == 0))),
    ):
        steps = program.random.choice([0, 1, 2, 3, 5, 8])
        calls.append(program.inputs(sizes | {"steps": steps}, is_whole=False)[0])
        try:
            program.in_numpy(*twins(calls[-1]), source=source)
        except (ValueError, IndexError):
            return None
    return source, *calls


def _time_loop(seed: int) -> Drawn:
    with mock.patch.multiple(random_time_loops, _DTYPES=("float64",), _WIDTHS=(9, 12)):
        loop = random_time_loops.TimeLoop(seed)
    if np.prod(loop.shape) > 1500:
        return None
    return loop.source, [*loop.arguments(), Random(seed).choice([1, 2, 3, 7, 10])]


def _of(kind: type) -> Callable[[int], Drawn]:
    def draw(seed: int) -> Drawn:
        drawn = kind(seed)
        if drawn.dtype != "float64" or getattr(drawn, "may_fault", False):
            return None
        arguments, noise = drawn.arguments(), np.random.default_rng(seed)
        for each in filter(is_real, arguments):  # whole numbers would tie, and sit on steps
            each += noise.uniform(0.05, 0.3, each.shape)
        return drawn.source, arguments

    return draw


KINDS = (_loop, _program, _time_loop, _of(SerialLoops), _program, _of(SmallArrays), _of(Columns))
_MAY_BE_REFUSED = ("may share its elements", "is steered by", "stores and loads again")


class GradientCheck:
    """The seed decides the kind of kernel, the kernel and its calls."""

    is_racy = False

    def __init__(self, seed: int) -> None:
        self._seed, self.is_refused = seed, False
        drawn = map(KINDS[seed % len(KINDS)], itertools.count(1000 * seed))
        self.source, *self.calls = next(filter(None, drawn))
        self.arguments = self.calls[0]
        self.cases: list[object] = []

    def __str__(self) -> str:
        described = (
            f"{x.dtype}{x.shape} by {x.strides}" if np.ndim(x) else repr(x) for x in self.arguments
        )
        return "\n".join((self.source, *described))

    def run(self, device: str, folder: Path) -> None:
        kernel, draw = load(folder, self.source), Random(self._seed)
        how: dict[str, Any] = {"seed": self._seed, "is_partial": draw.random() < 0.4}
        arrays = [x for x in self.arguments if isinstance(x, np.ndarray)]
        overlap = any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))
        how["in_place"] = overlap and draw.random() < 0.6 and all(all(x.strides) for x in arrays)
        if device == INTERPRETER:
            way = draw.choice([*interpreter.WAYS, "fused"])
            made = functools.cache(lambda kernel: Interpreted(kernel, way))
            how["run"] = lambda kernel, *arguments: made(kernel)(*arguments)
        else:
            fuse = draw.random() < 0.8
            kernel = kernel.with_options(device=place_of(device), tune=False, fuse=fuse)
        configs = [None, None, tile(4, 2, 1, block=(32, 2, 1)), draw.choice(SCHEDULES)]
        config = draw.choice(configs[: 3 if device == "cpu" else 4])
        for arguments in self.calls:
            self.arguments = arguments
            try:
                with at.configure(config=config):
                    self.cases += [how] * assert_gradients(kernel, *arguments, **how)
            except at.KernelError as error:
                self.is_refused = any(each in str(error) for each in _MAY_BE_REFUSED)
                if not self.is_refused:
                    raise
            except AssertionError:
                if device == INTERPRETER or not self._sits_on_a_step(kernel):
                    raise

    def _sits_on_a_step(self, kernel: at.Kernel) -> bool:
        """A multiply-add may take (a * b - a * b) % 7 to the other side of one."""
        ours, theirs = (twins(self.arguments) for _ in range(2))
        results = flat(kernel(*ours)), flat(kernel.py_func(*theirs))
        pairs = zip([*ours, *results[0]], [*theirs, *results[1]], strict=True)
        return not all(np.allclose(a, b) for a, b in pairs if is_real(a))
