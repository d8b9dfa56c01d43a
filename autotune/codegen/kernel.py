"""Wraps a thread's code in a kernel: its parameters, its place in the grid, its reductions."""

from __future__ import annotations

import math
from typing import NamedTuple

from autotune import ir
from autotune.codegen.dialects import DIALECTS
from autotune.codegen.statements import Printer
from autotune.lower.exchange import SHIFT
from autotune.lower.integers import limits
from autotune.lower.nest import Atomic, Buffer, Check
from autotune.lower.rewrite import Body, all_of, compare, nodes, operands
from autotune.lower.staging import Member
from autotune.lower.thread import Thread

ENTRY = "autotuned"

_IS_FIRST_THREAD = compare("equal", ir.Var("thread", ir.INT32), 0)

_CUDA_BLOCK_REDUCTION = """
    __shared__ $T warps[32];
    const int count = blockDim.x * blockDim.y * blockDim.z, lane = thread % 32;
    const int width = min(32, count - (thread - lane));
    for (int distance = 16; distance; distance /= 2) {
        const $T b = __shfl_down_sync(0xffffffffu >> (32 - width), a, distance);
        if (lane + distance < width) a = $COMBINED;
    }
    __syncthreads();
    if (lane == 0) warps[thread / 32] = a;
    __syncthreads();
    for (int warp = 1; thread == 0 && 32 * warp < count; warp++) {
        const $T b = warps[warp];
        a = $COMBINED;
    }
    return a;"""


class Generated(NamedTuple):
    """The kernel takes each buffer (on OpenCL with its offset), the fault word if it checks
    bounds, the params, and on OpenCL the local memory of its stage."""

    text: str
    buffers: tuple[Buffer, ...]
    checks_bounds: bool
    params: tuple[ir.Param, ...]


def generate(thread: Thread, platform: str, bounds: tuple[int, int]) -> Generated:
    """`bounds` are CUDA's launch bounds."""
    return _KERNELS[platform](thread, platform, bounds).generate()


class _Kernel(Printer):
    def __init__(self, thread: Thread, platform: str, bounds: tuple[int, int]) -> None:
        super().__init__(DIALECTS[platform], thread.nest, thread.exchange)
        self.thread, self.bounds = thread, bounds
        self.index = self.type(self.nest.index_type)
        self.axes = range(min(self.nest.ndim, 3))
        self.buffers = tuple(dict.fromkeys(stream.buffer for stream in self.nest.streams))
        self.checks_bounds = any(isinstance(each, Check) for each in ir.walk(self.nest.body))

    def generate(self) -> Generated:
        for reduction in self.nest.reductions:
            type, name = reduction.value.type, self.expr(reduction.value)
            self.line(f"{self.type(type)} {name} = {self.expr(_identity(reduction))};")
        self.run_threads()
        holds_result = self.reduce_block() if self.nest.reductions else []
        for reduction in self.nest.reductions:
            # A block with nothing to say leaves the element alone.
            tests = [compare("not_equal", reduction.value, _identity(reduction))]
            with self.braces(f"if ({self.bare(all_of([*holds_result, *tests]))})"):
                self.locate(reduction.place.stream, self.nest.origin(reduction.place.stream))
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

    def reduce_block(self) -> list[ir.Expr]:
        """Combines the threads' shares; gives the tests that find the thread with the result."""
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


class _GpuKernel(_Kernel):
    group: str
    size: str
    member: str
    barrier: str

    def builtin(self, template: str, axis: int) -> str:
        return f"({self.index}){template.format(number=axis, letter='xyz'[axis])}"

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
            self.line(f"const {self.index} {self.flat(axis)} = {start} + {member};")
        if self.nest.reductions or self.thread.stage:
            x, y, z = (self.builtin(self.member, axis) for axis in range(3))
            width, height = (self.builtin(self.size, axis) for axis in range(2))
            values = (f"{x} + {width} * ({y} + {height} * {z})", x, width)
            for var, value in zip(Member.of(self.nest), values, strict=True):
                self.let(var, value)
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
        inside = " && ".join(f"{self.flat(axis)} < {self.count(axis)}" for axis in axes)
        with self.braces(inside and f"if ({inside})"):
            self.unravel_z()
            self.body(body)

    def stage_type(self) -> list[str]:
        """That of the stage's elements, if there is one."""
        if self.exchanged:
            place = self.exchanged[0]
            return [self.pack_type(place, self.nest.pack_width(place.stream))]
        return [self.stored(self.thread.stage.memory.type)] if self.thread.stage else []


class _CudaKernel(_GpuKernel):
    group, size, member = "blockIdx.{letter}", "blockDim.{letter}", "threadIdx.{letter}"
    barrier = "__syncthreads();"

    def reduce_block(self) -> list[ir.Expr]:
        for reduction in self.nest.reductions:
            type, partial = reduction.value.type, self.expr(reduction.value)
            name = f"at_block_{reduction.op}_{self.type(type)}"
            combined = self.expr(ir.Op(reduction.op, (ir.Var("a", type), ir.Var("b", type)), type))
            body = self.fill(_CUDA_BLOCK_REDUCTION, type, {"COMBINED": combined})
            self.define(name, f"{self.type(type)} {name}({self.type(type)} a, int thread)", body)
            self.line(f"{partial} = {name}({partial}, thread);")
        return [_IS_FIRST_THREAD]

    def head(self, params: list[str]) -> str:
        listed = ",\n    ".join((*self.pointers(), *self.fault_pointer(), *params))
        bounds = f"__launch_bounds__{self.bounds}"
        head = f'extern "C" __global__ void {bounds} {ENTRY}(\n    {listed}) {{'
        return "\n    ".join(
            (head, *(f"extern __shared__ {type} stage[];" for type in self.stage_type()))
        )


class _OpenCLKernel(_GpuKernel):
    group, size, member = (
        "get_group_id({number})",
        "get_local_size({number})",
        "get_local_id({number})",
    )
    barrier = "barrier(CLK_LOCAL_MEM_FENCE);"

    def reduce_block(self) -> list[ir.Expr]:
        # All reductions share one barrier: PoCL's compile time explodes with their number.
        shares = {self.expr(each.value): each for each in self.nest.reductions}

        def combined(name: str, lane: str) -> str:
            op, share = shares[name].op, shares[name].value
            return self.expr(ir.Op(op, (share, ir.Var(f"{name}s[{lane}]", share.type)), share.type))

        for name, reduction in shares.items():
            self.line(f"__local {self.stored(reduction.value.type)} {name}s[32];")
        count = " * ".join(self.builtin(self.size, axis) for axis in range(3))
        self.line(f"const int count = {count}, lane = thread % 32;")
        with self.braces("for (int turn = 0; 32 * turn < count; turn++)"):
            with self.braces("if (thread / 32 == turn)"):
                for name in shares:
                    self.line(f"{name}s[lane] = turn ? {combined(name, 'lane')} : {name};")
            self.line("barrier(CLK_LOCAL_MEM_FENCE);")
        with self.braces("for (int other = 0; thread == 0 && other < min(count, 32); other++)"):
            for name in shares:
                self.line(f"{name} = other ? {combined(name, 'other')} : {name}s[0];")
        return [_IS_FIRST_THREAD]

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


class _HostKernel(_Kernel):
    def head(self, params: list[str]) -> str:
        # The compiler heeds restrict on parameters alone, so the work is in a function of its own.
        declared = [*self.pointers(), *self.fault_pointer(), *params]
        types = [
            each[: each.index("*") + 1] if "*" in each else each.split()[0] for each in declared
        ]
        values = "".join(f",\n        *({type} *)values[{slot}]" for slot, type in enumerate(types))
        signature = ",\n    ".join(
            ("static void run(const i64 *position, const i64 *block", *declared)
        )
        return (
            f"{signature});\n\n"
            f"void {ENTRY}(void **values, const i64 *position, const i64 *block) {{\n"
            f"    run(position, block{values});\n}}\n\n{signature}) {{"
        )

    def run_threads(self) -> None:
        for axis in self.axes:
            count, end = self.count(axis), f"first{axis} + block[{axis}]"
            self.line(f"const i64 first{axis} = position[{axis}] * block[{axis}];")
            self.line(f"const i64 stop{axis} = {end} < {count} ? {end} : {count};")
        self._loop(self.axes[-1])

    def _loop(self, axis: int) -> None:
        name = self.flat(axis)
        if axis == 0 and self._is_vectorisable():
            sums = ", ".join(self.expr(each.value) for each in self.nest.reductions)
            self.line("#pragma omp simd" + f" reduction(+: {sums})" * bool(sums))
        with self.braces(f"for (i64 {name} = first{axis}; {name} < stop{axis}; {name}++)"):
            if axis == 2:
                self.unravel_z()
            if axis:
                self._loop(axis - 1)
            else:
                self.body(self.thread.body)

    def _is_vectorisable(self) -> bool:
        """Whether it is safe to promise; without the promise the compiler may still prove it."""
        sums = all(
            each.op == "add" and each.value.type.kind != "b" for each in self.nest.reductions
        )
        obstacles = ir.For | ir.Forever | Atomic | Check
        statements = list(ir.walk(self.thread.body))
        computed = any(
            not isinstance(node, ir.Const)
            for each in statements
            if isinstance(each, ir.Store)
            for operand in operands(each)[:-1]
            for node in nodes(operand)
        )
        is_straight = not any(isinstance(each, obstacles) for each in statements)
        return sums and is_straight and not computed and not self.nest.has_aliases

    def reduce_block(self) -> list[ir.Expr]:
        return []


_KERNELS = {"cuda": _CudaKernel, "opencl": _OpenCLKernel, "cpu": _HostKernel}


def _identity(reduction: Atomic) -> ir.Const:
    type = reduction.value.type
    if reduction.op == "add":
        return ir.Const(0, type)
    low, high = (-math.inf, math.inf) if type.kind == "f" else limits(type)
    return ir.Const(high if reduction.op == "minimum" else low, type)
