"""Prints OpenCL C 1.2."""

from __future__ import annotations

from typing import ClassVar

from autotune import ir
from autotune.targets.c.atomics import NATIVE_NAMES
from autotune.targets.c.printer import ENTRY, INTEGERS, Printer


class OpenCLPrinter(Printer):
    prelude = f"""\
#pragma OPENCL FP_CONTRACT OFF
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif
{INTEGERS.format(long="long")}"""
    table, shared = "__constant", "__local"
    long_format = "l"
    infinity, nan = "INFINITY", "NAN"
    spaces: ClassVar = {ir.Space.GLOBAL: "__global ", ir.Space.SHARED: "__local "}
    builtins: ClassVar = {
        "thread": "get_local_id({number})",
        "block": "get_group_id({number})",
        "block_size": "get_local_size({number})",
    }
    helpers: ClassVar = {
        "from_float16": "return vload_half(0, (const half *)&a);",
        "to_float16": "u16 bits;\nvstore_half_rte(a, 0, (half *)&bits);\nreturn bits;",
        "high_half": "return mul_hi(a, b);",
    }

    def head(self) -> str:
        """An array is a buffer and an offset in bytes."""
        listed = []
        for buffer in self.arguments:
            name, pointer = buffer.name, self.pointer_type(buffer)
            listed.append(self.parameter(buffer))
            if buffer is not ir.FAULT_WORD:
                listed[-1] += f", i64 {name}offset"
                self.line(f"{name} = ({pointer})((__global u8 *){name} + {name}offset);")
        listed += map(self.parameter, self.kernel.scalars)
        if shared := self.kernel.launch_sized:  # the parameter's type sets its alignment
            name, pointer = shared.name, self.pointer_type(shared)
            listed.append(f"__local uint4 *{name}packs")
            self.line(f"{pointer}const {name} = ({pointer}){name}packs;")
        return "__kernel void {}(\n    {}) {{".format(ENTRY, ",\n    ".join(listed))

    def barrier(self, barrier: ir.Barrier) -> str:
        return (
            f"barrier(CLK_LOCAL_MEM_FENCE{' | CLK_GLOBAL_MEM_FENCE' * barrier.orders_arguments});"
        )

    def truth(self, test: str) -> tuple[str, list[str]]:
        """OpenCL's %s takes only a literal. The last e is a hexadecimal digit, or none for zero."""
        letters = [f"{test} ? '{a}' : '{b}'" for a, b in zip("True", "Fals", strict=True)]
        return "c%c%c%c%.0x", [*letters, f"{test} ? 0u : 0xeu"]

    def math(self, name: str, type: ir.Type) -> str:
        return name

    def swap(self, bits: int) -> str:
        return f"{'atom' if bits == 64 else 'atomic'}_cmpxchg(word, old.bits, next.bits)"

    def native_atomic(self, op: str, type: ir.Type, by_swapping: str) -> str:
        is_native = op in NATIVE_NAMES and type.name in ("int32", "uint32")
        return f"return atomic_{NATIVE_NAMES[op]}(a, b);" if is_native else by_swapping
