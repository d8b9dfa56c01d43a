"""Wraps a thread's code in a kernel: its parameters, its place in the grid, its reductions."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import NamedTuple

from autotune import ir
from autotune.codegen.dialects import DIALECTS
from autotune.codegen.folds import close_folds, open_folds
from autotune.codegen.statements import Printer
from autotune.lower.folding import Hold
from autotune.lower.nest import Buffer, Check, identity
from autotune.lower.thread import Thread

ENTRY = "autotuned"


class Generated(NamedTuple):
    """The kernel takes each buffer (on OpenCL with its offset), the fault word if it checks
    bounds, the params, and on OpenCL the local memory of its stage."""

    text: str
    buffers: tuple[Buffer, ...]
    checks_bounds: bool
    params: tuple[ir.Param, ...]


class KernelPrinter(Printer):
    barrier = ""

    def __init__(self, thread: Thread, platform: str, bounds: tuple[int, int]) -> None:
        super().__init__(DIALECTS[platform], thread.nest, thread.exchange)
        self.thread, self.bounds = thread, bounds
        self.index = self.type(self.nest.index_type)
        self.axes = range(min(self.nest.ndim, 3))
        self.buffers = tuple(dict.fromkeys(stream.buffer for stream in self.nest.streams))
        self.checks_bounds = any(isinstance(each, Check) for each in ir.walk(self.nest.body))

    def generate(self) -> Generated:
        self.place_in_block()
        for op, partial, _, _ in self.nest.reductions:
            self.declare(partial, identity(op, partial.type))
        open_folds(self)
        self.run_threads()
        close_folds(self)
        if self.nest.reductions:
            with self.reduce_block():
                for reduction in self.nest.reductions:
                    op, partial, (stream, _, _), _ = reduction
                    with self.unless_identity(op, partial):
                        self.locate(stream, self.nest.origin(stream))
                        self.atomic(reduction)
        # Widest first, so that none needs padding.
        params = sorted(self.params.items(), key=lambda param: -param[1].size)
        head = self.head([f"{self.stored(type)} {name}" for name, type in params])
        parts = (
            self.dialect.prelude.rstrip(),
            *self.definitions.values(),
            "",
            head,
            *self.lines,
            "}\n",
        )
        listed = tuple(ir.Param(*param) for param in params)
        return Generated("\n".join(parts), self.buffers, self.checks_bounds, listed)

    def head(self, params: list[str]) -> str:
        raise NotImplementedError

    def run_threads(self) -> None:
        raise NotImplementedError

    def place_in_block(self) -> None:
        """Defines the variables of `Member`, where threads work together."""

    def shared_loop(self, name: str, count: int) -> AbstractContextManager[None]:
        """A loop from zero to `count` that the threads of a block share out."""
        raise NotImplementedError

    def merge_with_neighbours(self, hold: Hold) -> None:
        """Where it is cheap, threads that hold one element leave their partial results to one."""

    def reduce_block(self) -> AbstractContextManager[None]:
        """Combines the threads' shares, and opens a scope for the thread with the result."""
        raise NotImplementedError

    def pointers(self) -> list[str]:
        declared = []
        for buffer in self.buffers:
            stream = next(n for n, each in enumerate(self.nest.streams) if each.buffer == buffer)
            restrict = f"{self.dialect.restrict} " * buffer.is_alone
            declared.append(f"{self.pointer(stream)}{restrict}{buffer.name}")
        return declared

    def fault_pointer(self) -> list[str]:
        return [f"{self.dialect.memory}u32 *fault"] * self.checks_bounds

    def count(self, axis: int) -> str:
        """The threads along x, y or z."""
        return self.expr(ir.Param(f"threads{axis}", self.nest.index_type))

    def flat(self, axis: int) -> str:
        """The variable with the thread's place along x, y or z."""
        return "z" if axis == 2 and self.nest.ndim > 3 else self.thread.tiling.position(axis).name

    def unravel(self, whole: str, names: list[str], divisors: list[str]) -> None:
        """Splits a number into digits, fastest first, multiplying in place of dividing."""
        unsigned = ir.Type(f"u{self.nest.index_type.name}")
        high_half = self.helper("high_half", [unsigned] * 2, unsigned)
        for name, divisor in zip(names, divisors, strict=False):
            size = self.expr(ir.Param(divisor, self.nest.index_type))
            magic = self.expr(ir.Param(f"{divisor}magic", unsigned))
            shift = self.expr(ir.Param(f"{divisor}shift", ir.INT32))
            rest = f"{name}rest"
            self.line(
                f"const {self.index} {rest} = ({high_half}({whole}, {magic}) + {whole}) >> {shift};"
            )
            self.line(f"const {self.index} {name} = {whole} - {rest} * {size};")
            whole = rest
        self.line(f"const {self.index} {names[-1]} = {whole};")

    def unravel_z(self) -> None:
        if self.nest.ndim > 3:
            axes = range(2, self.nest.ndim)
            names = [self.thread.tiling.position(axis).name for axis in axes]
            self.unravel("z", names, [f"along{axis}" for axis in axes[:-1]])
