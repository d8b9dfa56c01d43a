"""Kernels for CUDA and OpenCL: a thread for each tile, in blocks that share memory."""

from __future__ import annotations

from contextlib import AbstractContextManager, ExitStack

from autotune import ir
from autotune.codegen.kernel import ENTRY, KernelPrinter
from autotune.lower.exchange import SHIFT
from autotune.lower.folding import Hold
from autotune.lower.nest import identity
from autotune.lower.rewrite import Body
from autotune.lower.staging import Member

# Lanes pair off, and where both hold one element the lower takes over the other's partial result.
_CUDA_WARP_MERGE = """
    const int lane = thread % 32, width = min(32, crew - (thread - lane));
    const u32 lanes = 0xffffffffu >> (32 - width);
    for (int distance = 1; distance < 32; distance *= 2) {
        const $T b = __shfl_xor_sync(lanes, a, distance);
        if (__shfl_xor_sync(lanes, element, distance) == element && (lane ^ distance) < width)
            a = lane & distance ? $IDENTITY : $COMBINED;
    }
    return a;"""
_CUDA_BLOCK_REDUCTION = """
    __shared__ $T warps[32];
    const int lane = thread % 32, width = min(32, crew - (thread - lane));
    for (int distance = 16; distance; distance /= 2) {
        const $T b = __shfl_down_sync(0xffffffffu >> (32 - width), a, distance);
        if (lane + distance < width) a = $COMBINED;
    }
    __syncthreads();
    if (lane == 0) warps[thread / 32] = a;
    __syncthreads();
    for (int warp = 1; thread == 0 && 32 * warp < crew; warp++) {
        const $T b = warps[warp];
        a = $COMBINED;
    }
    return a;"""


class GpuPrinter(KernelPrinter):
    group: str
    size: str
    member: str

    def builtin(self, template: str, axis: int) -> str:
        return f"({self.index}){template.format(number=axis, letter='xyz'[axis])}"

    def place_in_block(self) -> None:
        if self.nest.reductions or self.thread.holds.all or self.thread.stage:
            x, y, z = (self.builtin(self.member, axis) for axis in range(3))
            width, height, depth = (self.builtin(self.size, axis) for axis in range(3))
            values = (f"{x} + {width} * ({y} + {height} * {z})", x, width)
            for var, value in zip(Member.of(self.nest), values, strict=True):
                self.let(var, value)
            self.line(f"const int crew = {width} * {height} * {depth};")

    def shared_loop(self, name: str, count: int) -> AbstractContextManager[None]:
        return self.braces(f"for (int {name} = thread; {name} < {count}; {name} += crew)")

    def run_threads(self) -> None:
        groups = [self.builtin(self.group, axis) for axis in self.axes]
        if self.nest.is_linear:
            names = [f"block{axis}" for axis in self.axes]
            self.unravel(groups[0], names, [f"blocks{axis}" for axis in self.axes[:-1]])
            groups = names
        for axis, group in enumerate(groups):
            repeat = f" * {self.thread.tile.repeat}" * (axis == 0 and self.thread.tile.repeat > 1)
            start = f"{group} * {self.builtin(self.size, axis)}{repeat}"
            member = self.builtin(self.member, axis)
            name = f"first{axis}" if axis in self.thread.walks else self.flat(axis)
            self.line(f"const {self.index} {name} = {start} + {member};")
        if self.thread.exchange:
            self._exchange()
        self._run_inside(self.axes, self.thread.body)
        if self.thread.stage:
            self.line(self.barrier)
            self._run_inside(self.axes[1:], self.thread.flush)

    def _exchange(self) -> None:
        x, y, z = (self.builtin(self.member, axis) for axis in range(3))
        width, height = (self.builtin(self.size, axis) for axis in range(2))
        magic = self.expr(ir.Param("heightmagic", self.nest.index_type))

        def let(**values: str) -> None:
            for name, value in values.items():
                self.let(ir.Var(name, self.nest.index_type), value)

        let(rank=f"{x} + {width} * {y}", across=f"rank * {magic} >> {SHIFT}")
        let(down=f"rank - across * {height}", u0=f"t0 - {x} + across", u1=f"t1 - {y} + down")
        with self.braces():
            let(t0="u0", t1="u1", slot=f"across + ({width} + 1) * (down + {height} * {z})")
            self._run_inside(self.axes, self.thread.preload)
        self.line(self.barrier)
        let(slot=f"{x} + ({width} + 1) * ({y} + {height} * {z})")

    def _run_inside(self, axes: range, body: Body) -> None:
        fixed = [axis for axis in axes if axis not in self.thread.walks]
        inside = " && ".join(f"{self.flat(axis)} < {self.count(axis)}" for axis in fixed)
        with self.braces(inside and f"if ({inside})"), ExitStack() as walks:
            for axis in reversed(self.thread.walks):
                name, count = self.flat(axis), self.count(axis)
                hop = self.expr(ir.Param(f"hop{axis}", self.nest.index_type))
                start = f"{self.index} {name} = first{axis}"
                advance = f"{name} += min({hop}, {count} - {name})"  # which cannot overflow
                self.line(self.dialect.rolled)
                walks.enter_context(self.braces(f"for ({start}; {name} < {count}; {advance})"))
            self.unravel_z()
            self.body(body)

    def stage_type(self) -> list[str]:
        """That of the stage's elements, if there is one."""
        if self.exchanged:
            place = self.exchanged[0]
            return [self.pack_type(place, self.nest.pack_width(place.stream))]
        return [self.stored(self.thread.stage.memory.type)] if self.thread.stage else []


class CudaPrinter(GpuPrinter):
    group, size, member = "blockIdx.{letter}", "blockDim.{letter}", "threadIdx.{letter}"
    barrier = "__syncthreads();"

    def merge_with_neighbours(self, hold: Hold) -> None:
        self._cooperate("warp", _CUDA_WARP_MERGE, hold.fold.op, hold.partial, hold.element)

    def reduce_block(self) -> AbstractContextManager[None]:
        for op, partial, _, _ in self.nest.reductions:
            self._cooperate("block", _CUDA_BLOCK_REDUCTION, op, partial)
        return self.braces("if (thread == 0)")

    def _cooperate(
        self, scope: str, template: str, op: str, partial: ir.Expr, element: ir.Var | None = None
    ) -> None:
        type, share = partial.type, self.expr(partial)
        combined = ir.Op(op, (ir.Var("a", type), ir.Var("b", type)), type)
        names = {"COMBINED": self.expr(combined), "IDENTITY": self.expr(identity(op, type))}
        name = f"at_{scope}_{op}_{self.type(type)}"
        params = f"{self.type(type)} a, int thread, int crew"
        given = f"{share}, thread, crew"
        if element:
            params, given = f"{params}, {self.index} element", f"{given}, {element.name}"
        self.define(name, f"{self.type(type)} {name}({params})", self.fill(template, type, names))
        self.line(f"{share} = {name}({given});")

    def head(self, params: list[str]) -> str:
        listed = ",\n    ".join((*self.pointers(), *self.fault_pointer(), *params))
        bounds = f"__launch_bounds__{self.bounds}"
        head = f'extern "C" __global__ void {bounds} {ENTRY}(\n    {listed}) {{'
        return "\n    ".join(
            (head, *(f"extern __shared__ {type} stage[];" for type in self.stage_type()))
        )


class OpenCLPrinter(GpuPrinter):
    group, size, member = (
        "get_group_id({number})",
        "get_local_size({number})",
        "get_local_id({number})",
    )
    barrier = "barrier(CLK_LOCAL_MEM_FENCE);"

    def reduce_block(self) -> AbstractContextManager[None]:
        # All reductions share one barrier: PoCL's compile time explodes with their number.
        shares = {self.expr(each.value): each for each in self.nest.reductions}

        def combined(name: str, lane: str) -> str:
            op, share = shares[name].op, shares[name].value
            return self.expr(ir.Op(op, (share, ir.Var(f"{name}s[{lane}]", share.type)), share.type))

        for name, reduction in shares.items():
            self.line(f"__local {self.stored(reduction.value.type)} {name}s[32];")
        self.line("const int lane = thread % 32;")
        # The test comes last: if a barrier might be skipped, PoCL runs one thread of a block twice
        # when that is one thread wide.
        with self.braces("for (int turn = 0;; turn++)"):
            with self.braces("if (thread / 32 == turn)"):
                for name in shares:
                    self.line(f"{name}s[lane] = turn ? {combined(name, 'lane')} : {name};")
            self.line(self.barrier)
            self.line("if (32 * turn + 32 >= crew) break;")
        with self.braces("for (int other = 0; thread == 0 && other < min(crew, 32); other++)"):
            for name in shares:
                self.line(f"{name} = other ? {combined(name, 'other')} : {name}s[0];")
        return self.braces("if (thread == 0)")

    def head(self, params: list[str]) -> str:
        names = [buffer.name for buffer in self.buffers]
        pairs = [
            f"{each}, i64 {name}offset" for each, name in zip(self.pointers(), names, strict=True)
        ]
        stage = (f"__local {type} *stage" for type in self.stage_type())
        listed = ",\n    ".join((*pairs, *self.fault_pointer(), *params, *stage))
        lines = []
        for name, pointer in zip(names, self.pointers(), strict=True):
            type = pointer[: pointer.index("*") + 1]
            lines.append(f"{name} = ({type})((__global u8 *){name} + {name}offset);")
        return "\n    ".join((f"__kernel void {ENTRY}(\n    {listed}) {{", *lines))
