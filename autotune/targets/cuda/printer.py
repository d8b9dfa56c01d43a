"""Prints CUDA."""

from __future__ import annotations

from typing import ClassVar

from autotune import ir
from autotune.targets.c.atomics import NATIVE_NAMES
from autotune.targets.c.printer import ENTRY, INTEGERS, Printer

_PREFETCH_LINE = """
    asm volatile("prefetch.global.L2 [%0];" :: "l"(a));"""
_PREFETCH = f"""
    #if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], 16;" :: "l"((u64)a & ~15ull));
    #else{_PREFETCH_LINE}
    #endif"""
_READ_AHEAD = """
    #if __CUDA_ARCH__ >= 800
    union { $T pack; u32 words[4]; } b;
    asm("ld.global.nc.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
        : "=r"(b.words[0]), "=r"(b.words[1]), "=r"(b.words[2]), "=r"(b.words[3]) : "l"(a));
    return b.pack;
    #else
    return *a;
    #endif"""
_COPY_ASYNC = """
    #if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.ca.shared.global [%0], [%1], $BYTES;"
        :: "r"((u32)__cvta_generic_to_shared(a)), "l"(b));
    #else
    *a = *b;
    #endif"""
_AWAIT_COPIES = """
    #if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
    #endif"""
# Enough to keep a load apart; a volatile one would also miss the first cache.
_OPAQUE = """
    union { $T value; u32 words[(sizeof($T) + 3) / 4]; } b = {a};
    for (int word = 0; word < sizeof b / 4; word++) asm("" : "+r"(b.words[word]));
    return b.value;"""
_READ_IF = """
    asm("{ .reg .pred p; setp.ne.s32 p, %2, 0; @p ld.global.nc.b$bits %0, [%1]; }"
        : "+$REGISTER"(b) : "l"(a), "r"(test));
    return b;"""


class CudaPrinter(Printer):
    prelude = INTEGERS.format(long="long long")
    function = "static __device__ __forceinline__"
    table, shared = "static __device__ const", "__shared__"
    restrict = "__restrict__"
    compiler_fence = 'asm volatile("" ::: "memory");'
    infinity, nan = "__int_as_float(0x7f800000)", "__int_as_float(0x7fc00000)"
    builtins: ClassVar = {
        "thread": "threadIdx.{letter}",
        "block": "blockIdx.{letter}",
        "block_size": "blockDim.{letter}",
    }
    helpers: ClassVar = {
        "from_float16": """
            f32 value;
            asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(a));
            return value;""",
        "to_float16": """
            u16 bits;
            if (sizeof a == 4) asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"((float)a));
            else asm("cvt.rn.f16.f64 %0, %1;" : "=h"(bits) : "d"((double)a));
            return bits;""",
        "high_half": "return $bits == 32 ? __umulhi(a, b) : __umul64hi(a, b);",
    }

    def head(self) -> str:
        listed = ",\n    ".join(map(self.parameter, self.parameters))
        if buffer := self.kernel.launch_sized:
            self.line(
                f"extern __shared__ __align__(16) {self.stored(buffer.type)} {buffer.name}[];"
            )
        bounds = f"__launch_bounds__{self.kernel.bounds}"
        return f'extern "C" __global__ void {bounds} {ENTRY}(\n    {listed}) {{'

    def barrier(self, barrier: ir.Barrier) -> str:
        if barrier.awaits_copies:
            self.define("at_await_copies", "void at_await_copies()", _AWAIT_COPIES)
            self.line("at_await_copies();")
        return "__syncwarp();" if barrier.is_for_warp else "__syncthreads();"

    def statement(self, statement: ir.Statement) -> None:
        if isinstance(statement, ir.Prefetch) and statement.is_line:
            self.define("at_prefetch_line", "void at_prefetch_line(const void *a)", _PREFETCH_LINE)
            self.line(f"at_prefetch_line(&{self.lvalue(statement.address)});")
        elif isinstance(statement, ir.Prefetch):
            self.define("at_prefetch", "void at_prefetch(void *a)", _PREFETCH)
            self.line(f"at_prefetch(&{self.lvalue(statement.address)});")
        elif isinstance(statement, ir.Copy) and statement.is_async:
            self._start_copy(statement)
        elif isinstance(statement, ir.Shuffle):
            lanes, lane = f"0xffffffffu >> (32 - {self.expr(statement.width)})", statement.lane
            for var, value in zip(statement.vars, statement.values, strict=True):
                self.let(var, f"__shfl_sync({lanes}, {self.bare(value)}, {self.bare(lane)})")
        else:
            super().statement(statement)

    def _start_copy(self, copy: ir.Copy) -> None:
        """It takes no register, so any number can be under way. It needs whole, aligned words."""
        type = copy.to.buffer.type
        if type.size < 4 or type.kind == "c":
            return super().statement(copy)
        spelt, to, source = self.stored(type), self.lvalue(copy.to), self.lvalue(copy.source)
        name, body = f"at_copy_{spelt}", self.fill(_COPY_ASYNC, type, {"BYTES": str(type.size)})
        self.define(name, f"void {name}({spelt} *a, const {spelt} *b)", body)
        return self.line(f"{name}(&{to}, &{source});")

    def fetch(self, read: ir.Read) -> str:
        if read.is_volatile:
            type = self.stored(read.address.buffer.type)
            self.define(
                f"at_opaque_{type}",
                f"{type} at_opaque_{type}({type} a)",
                _OPAQUE.replace("$T", type),
            )
            return f"at_opaque_{type}({self.lvalue(read.address)})"
        if not read.reads_ahead:
            return super().fetch(read)
        pack = self.pack_type(read.address.buffer.type, len(read.vars))
        name = f"at_read_ahead_{pack}"
        self.define(name, f"{pack} {name}(const {pack} *a)", _READ_AHEAD.replace("$T", pack))
        return f"{name}(&{super().fetch(read)})"

    def masked(self, read: ir.Read, test: ir.Expr, otherwise: ir.Expr) -> str:
        """Given a branch, the compiler moves a tile's other loads behind it, and they queue up."""
        buffer, type = read.address.buffer, read.address.buffer.type
        if not buffer.is_constant or type.size < 4 or type.kind == "c":
            return super().masked(read, test, otherwise)
        spelt, register = self.type(type), ("fd" if type.kind == "f" else "rl")[type.size == 8]
        name, body = f"at_read_if_{spelt}", self.fill(_READ_IF, type, {"REGISTER": register})
        self.define(name, f"{spelt} {name}(const {spelt} *a, {spelt} b, int test)", body)
        return f"{name}(&{self.fetch(read)}, {self.bare(otherwise)}, {self.bare(test)})"

    def swap(self, bits: int) -> str:
        return "atomicCAS(word, old.bits, next.bits)"

    def native_atomic(self, op: str, type: ir.Type, by_swapping: str) -> str:
        if type.size < 4 or op not in NATIVE_NAMES or (type.kind == "f" and op != "add"):
            return by_swapping
        is_unsigned_only = type.name == "int64" and op not in ("minimum", "maximum")
        spelt = "u64" if is_unsigned_only else self.type(type)
        call = f"    return atomic{NATIVE_NAMES[op].title()}(({spelt} *)a, ({spelt})b);"
        if type.name == "float64":
            return f"    #if __CUDA_ARCH__ >= 600\n{call}\n    #else{by_swapping}\n    #endif"
        return call
