"""A kernel's IR after each step of the compiler. Nothing is compiled, and no device is needed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any
from unittest import mock

import numpy as np

from autotune import ir
from autotune.analysis.aliases import with_aliases
from autotune.ir.build import nodes
from autotune.ir.text import Level
from autotune.kernels.loop.leaves import described
from autotune.kernels.loop.problem import LoopProblem
from autotune.passes import pipeline
from autotune.runtime.options import Options
from autotune.schedule import space
from autotune.schedule.space import ScheduleSpace
from autotune.targets import BACKENDS
from autotune.transform.flatten import Flattened, Settings

_GPU = 1024, (1024, 1024, 64), (2**31 - 1, 65535, 65535), 48 << 10
_UNLIMITED = 2**62, (2**62,) * 3, (2**62,) * 3, 0
CUDA, OPENCL, CPU = (
    ir.Target(*limits, cores=4, is_cpu=name == "cpu", **BACKENDS[name].capabilities)
    for name, limits in {"cuda": _GPU, "opencl": _GPU, "cpu": _UNLIMITED}.items()
)


def problem_of(kernel: Any, *arguments: Any) -> LoopProblem:
    """That of its only loop, on a GPU."""
    (problem,) = kernel._open(arguments, Options(device="sm_90")).call.problems
    return problem


class Lowering:
    """Of a kernel's only loop, which is treated as a long one however small its arrays are."""

    def __init__(
        self,
        kernel: Any,
        *arguments: Any,
        config: Mapping[str, int] | None = None,
        target: ir.Target = CUDA,
        **settings: Any,
    ) -> None:
        self._session = kernel._open(arguments, Options(device="sm_90"))  # owns the views
        views = self._session.arguments
        program = kernel._description.trace([described(*pair) for pair in views.items()]).program
        program = with_aliases(program)
        (nest,) = program.nests
        self.steps: dict[str, Level] = {"trace": program}
        """The result of each, in order."""
        with (
            pipeline.observed(self.steps.__setitem__),
            mock.patch.multiple(space, _SHORT_ON_CPU=0, _SHORT_ON_GPU=0),
        ):
            flat = pipeline.specialise(nest, program, target, Settings(**settings))
            self.flat: Flattened = flat
            self.space: ScheduleSpace = space.space_of(flat, target)
            self.choices = self.space.complete(config) if config else self.space.default()
            self.schedule = self.space.schedule(self.choices)
            self.kernel = pipeline.lower(self.schedule, target)

    def after(self, step: str) -> Any:
        return self.steps[step]

    def tile(self, step: str) -> ir.UnrolledTile:
        return only(self.after(step).body, ir.UnrolledTile)

    def before(self, step: str) -> Any:
        names = list(self.steps)
        return self.steps[names[names.index(step) - 1]]


def arrays(count: int, shape: int | tuple[int, ...], dtype: str = "float32") -> list[Any]:
    return [np.zeros(shape, dtype) for _ in range(count)]


def accesses(body: ir.Body) -> list[str]:
    """Each load and store in short: "read p0[-1]", or "write p1[0:4]" for a pack. A multiple of a
    stride is shown as "2 rows", and a computed index as "?"."""
    found = []
    for each in ir.walk(body):
        if isinstance(each, ir.Read | ir.Write):
            base, (terms, start), index = each.address
            width = len(each.vars if isinstance(each, ir.Read) else each.values)
            name = base.var.name if isinstance(base, ir.Pointer) else base.name
            rows = [f"{factor} rows" for _, factor in terms]
            place = [*rows, f"{start}:{start + width}" if width > 1 else str(start)]
            found.append(
                f"{type(each).__name__.lower()} {name}[{', '.join(place + ['?'] * bool(index))}]"
            )
    return found


def operations(body: ir.Body) -> Counter[str]:
    operands = (operand for each in ir.walk(body) for operand in each.operands)
    return Counter(
        node.name for each in operands for node in nodes(each) if isinstance(node, ir.Op)
    )


def only(body: ir.Body, kind: type[ir.Kind]) -> ir.Kind:
    (statement,) = ir.find(body, kind)
    return statement


def march_of(kernel: Any, *arguments: Any) -> ir.March:
    """That of its first time loop, on a GPU."""
    return kernel._open(arguments, Options(device="sm_90", fuse_steps=2)).call.problems[0].march
