"""Runs the kernels that CUDA would get on the CPU, with real warps, shuffles and barriers.

It reports threads that wait for ever or at different barriers, and accesses outside a buffer or
outside the span of a watched array. Memory that nothing has written holds no zeros.
"""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar
from unittest import mock

import numpy as np
from lowering import CUDA

import autotune as at
from autotune import ir
from autotune.kernels.loop import generated
from autotune.kernels.loop.slots import step_of
from autotune.runtime.steps import Step
from autotune.targets import BACKENDS
from autotune.targets.backend import Backend
from autotune.targets.c.printer import ENTRY, Printer
from autotune.targets.cpu.compiler import SystemCompiler
from autotune.targets.cpu.printer import CpuPrinter

WARPS = "warps"
"""In place of a device."""
_FAULTS = (
    "threads wait for ever",
    "threads meet at different barriers",
    "an access leaves the span of its array",
    "an access leaves its buffer",
)
_REFEREE = (ctypes.c_int64 * (2 + 2 * 64 + 2))()  # as in block.h
_RUNTIME = f"#define REFEREE {ctypes.addressof(_REFEREE)}\n"
_RUNTIME += Path(__file__).with_name("block.h").read_text()


class _Printer(CpuPrinter):
    prelude = _RUNTIME + CpuPrinter.prelude
    shared = "static _Thread_local _Alignas(64)"
    builtins: ClassVar = {
        "thread": "thread_index({number})",
        "block": "block->position[{number}]",
        "block_size": "block->size[{number}]",
    }

    def head(self) -> str:
        for slot, named in enumerate(self.parameters):
            is_array = isinstance(named, ir.Buffer)
            type = self.pointer_type(named) if is_array else self.stored(named.type)
            self.line(f"{type} {named.name} = *({type} *)block->values[{slot}];")
        if buffer := self.kernel.launch_sized:
            size = CUDA.shared_bytes // buffer.type.size
            self.line(f"{self.shared} {self.stored(buffer.type)} {buffer.name}[{size}];")
        return (
            "static void run(void);\n"
            f"void {ENTRY}(void **values, const i64 *position, const i64 *size) {{\n"
            f"    run_block(run, {self._has_meetings:d}, values, position, size);\n}}\n"
            "static void run(void) {"
        )

    def body(self, body: ir.Body) -> None:
        if body is self.kernel.body:
            for buffer in (x for x in self.kernel.buffers if x.space is ir.Space.SHARED):
                self.line(f"if (!block->current) {self._poison(buffer)}")
            self.line("meet_block(0);" * self._has_meetings)
        super().body(body)

    @property
    def _has_meetings(self) -> bool:
        return any(isinstance(x, ir.Barrier | ir.Shuffle) for x in ir.walk(self.kernel.body))

    def _poison(self, buffer: ir.Buffer) -> str:
        return f"memset({buffer.name}, 0x7b, sizeof {buffer.name});"

    def barrier(self, barrier: ir.Barrier) -> str:
        self.line("await_copies();" * barrier.awaits_copies)
        return f"meet_{'warp' if barrier.is_for_warp else 'block'}(__LINE__);"

    def statement(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Shuffle(variables, values, lane):
                for var, value in zip(variables, values, strict=True):
                    self.line(f"{self.type(var.type)} {var.name} = {self.bare(value)};")
                    self.line(
                        f"shuffle(&{var.name}, sizeof {var.name}, {self.bare(lane)}, __LINE__);"
                    )
            case ir.Clear(buffer, is_undefined):
                Printer.statement(self, statement)
                self.line(self._poison(buffer) * is_undefined)
            case ir.Copy(to, source, is_async=True):
                size = to.buffer.type.size
                self.line(f"start_copy(&{self.lvalue(to)}, &{self.lvalue(source)}, {size});")
            case ir.Prefetch(address):
                self.line(f"(void)&{self.lvalue(address)};")
            case _:
                super().statement(statement)

    def lvalue(self, address: ir.Address, width: int = 1) -> str:
        element, name = super().lvalue(address, width), address.buffer.name
        check = f"in_buffer(&{element}, {name}, sizeof {name})"
        if address.buffer.space is ir.Space.GLOBAL:
            check = f"in_span(&{element}, {name})"
        return f"(*(__typeof__(&{element})){check})"


class _Compiler(SystemCompiler):
    @staticmethod
    def options(**settings: Any) -> tuple[str, ...]:
        return *SystemCompiler.options(**settings), "-O0", "-U_FORTIFY_SOURCE"


class _Backend(Backend):
    def target(self, machine: Any) -> ir.Target:
        return CUDA


def _step_of(*arguments: Any, **keywords: Any) -> Step:
    """The CPU's launcher has no shared memory to give."""
    return step_of(*arguments, **keywords)._replace(shared=0)


@contextlib.contextmanager
def emulated_gpu() -> Iterator[None]:
    """Meanwhile, this is what the device "cpu" is."""
    _REFEREE[:2] = 0, 0
    with (
        mock.patch.dict(BACKENDS, cpu=_Backend({}, _Printer, _Compiler)),
        mock.patch.object(generated, "step_of", _step_of),
        at.configure(device="cpu"),
    ):
        try:
            yield
        finally:
            assert not _REFEREE[0], _FAULTS[_REFEREE[0] - 1]


def watch(arguments: list[Any]) -> list[Any]:
    """From now on, a kernel must keep to the span of each of these arrays."""
    arrays = (each for each in arguments if isinstance(each, np.ndarray) and each.size)
    ends = [end for each in arrays for end in np.lib.array_utils.byte_bounds(each)]
    _REFEREE[1 : 2 + len(ends)] = len(ends) // 2, *ends
    return arguments


def place_of(device: str) -> str:
    """The option `device` for a back end, or for the emulator."""
    return "cpu" if device == WARPS else device
