"""Prints a finished kernel's statements, in the C that all back ends share."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager

from autotune import ir
from autotune.ir.build import cast, total
from autotune.targets.c.atomics import AtomicPrinter

ENTRY = "autotuned"
INTEGERS = """\
typedef signed char i8; typedef short i16; typedef int i32; typedef {long} i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned {long} u64;
"""


class Printer(AtomicPrinter):
    prelude: str
    table: str
    shared: str
    """What declares an array in each of those spaces."""
    restrict = "restrict"
    long_format = "ll"
    aligned = "__attribute__((aligned({})))"
    compiler_fence = '__asm__ __volatile__("" ::: "memory");'

    def __init__(self, kernel: ir.DeviceKernel) -> None:
        super().__init__()
        self.kernel = kernel
        self.arguments = [each for each in kernel.buffers if each.space is ir.Space.GLOBAL]
        self.parameters: list[ir.Buffer | ir.Param] = [*self.arguments, *kernel.scalars]
        self._passes_values = any(x.orders_arguments for x in ir.find(kernel.body, ir.Barrier))
        self._lines: list[str] = []
        self._depth = 1
        self._serial = 0
        self._labels: dict[str, str] = {}
        self._used_labels: set[str] = set()

    def source(self) -> str:
        head = self.head()
        for buffer in self.kernel.buffers:
            self._declare(buffer)
        self.body(self.kernel.body)
        parts = self.prelude.rstrip(), *self.definitions.values(), "", head, *self._lines, "}\n"
        return "\n".join(parts)

    def head(self) -> str:
        """All up to the opening brace, and what names the shared buffer that a launch sizes."""
        raise NotImplementedError

    def barrier(self, barrier: ir.Barrier) -> str:
        raise NotImplementedError

    def pointer_type(self, buffer: ir.Buffer, element: str = "") -> str:
        qualifiers = self.spaces.get(buffer.space, "") + "const " * (not buffer.is_written)
        return f"{qualifiers}{element or self.stored(buffer.type)} *"

    def parameter(self, named: ir.Buffer | ir.Param) -> str:
        if isinstance(named, ir.Param):
            return f"{self.stored(named.type)} {named.name}"
        # A compiler may carry what a restricted pointer leads to across a barrier.
        is_restricted = named.is_constant if self._passes_values else named.is_alone
        return f"{self.pointer_type(named)}{f'{self.restrict} ' * is_restricted}{named.name}"

    def array(self, buffer: ir.Buffer) -> str:
        assert isinstance(buffer.size, ir.Const)
        return f"{self.stored(buffer.type)} {buffer.name}[{buffer.size.value or 1}]"

    def _declare(self, buffer: ir.Buffer) -> None:
        if buffer.space is ir.Space.CONSTANT:
            values = ", ".join(self._entry(value, buffer.type) for value in buffer.values) or "0"
            self.definitions[buffer.name] = f"{self.table} {self.array(buffer)} = {{{values}}};"
        elif buffer.space is ir.Space.SHARED and buffer is not self.kernel.launch_sized:
            self.line(f"{self.shared} {self.array(buffer)};")

    def _entry(self, value: ir.Number, type: ir.Type) -> str:
        """An initialiser, in which no function may be called."""
        if type.kind == "c":
            parts = (self._entry(part, type.part) for part in (value.real, value.imag))
            return f"{{{', '.join(parts)}}}"
        if type.kind == "f" and not math.isfinite(value.real):
            return f"{0 if math.isnan(value.real) else math.copysign(1, value.real):.1f}f / 0.0f"
        return self.expr(ir.Const(value, type))

    # Lines.

    def line(self, text: str) -> None:
        if text:
            self._lines.append("    " * self._depth + text)

    @contextmanager
    def braces(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def let(self, var: ir.Var, value: str) -> None:
        self.line(f"const {self.type(var.type)} {var.name} = {value};")

    def _fresh(self, stem: str) -> str:
        self._serial += 1
        return f"{stem}{self._serial}"

    # Statements.

    def body(self, body: ir.Body) -> None:
        for statement in body:
            self.statement(statement)

    def statement(self, statement: ir.Statement) -> None:
        match statement:
            case ir.Let(var, value):
                self.let(var, self.bare(value))
            case ir.Assign(var, value):
                self.line(f"{var.name} = {self.bare(value)};")
            case ir.Declare(var):
                self.line(f"{self.type(var.type)} {var.name} = {self.expr(ir.Const(0, var.type))};")
            case ir.Read():
                self._read(statement)
            case ir.Write():
                self._write(statement)
            case ir.Atomic():
                self._atomic(statement)
            case ir.Print():
                self.line(f"printf({', '.join(self._printed(statement))});")
            case ir.Copy(to, source, ir.Const(int(width))):
                self.line(f"{self.lvalue(to, width)} = {self.lvalue(source, width)};")
            case ir.Locate(ir.Pointer(var, buffer) as pointer):
                declared = f"{self.pointer_type(buffer)}const {var.name}"
                self.line(f"{declared} = {buffer.name} + {pointer.index.name};")
            case ir.Clear(buffer, is_undefined):
                self.line(f"{self.array(buffer)}{' = {0}' * (not is_undefined)};")
            case ir.Barrier():
                self.line(self.barrier(statement))
            case ir.Fence(orders_memory=False):
                self.line(self.compiler_fence)
            case ir.If(test, body, orelse):
                with self.braces(f"if ({self.bare(test)})"):
                    self.body(body)
                if orelse:
                    self._lines.pop()
                    with self.braces("} else"):
                        self.body(orelse)
            case ir.Loop(var, start, test, following, body):
                self.line(self.pragma(statement))
                first = f"{self.type(var.type)} {var.name} = {self.bare(start)}"
                with self.braces(
                    f"for ({first}; {self.bare(test)}; {var.name} = {self.bare(following)})"
                ):
                    self.body(body)
            case ir.Forever(body):
                with self.braces("for (;;)"):
                    self.body(body)
            case ir.Block(label, body):
                unique = self._labels[label] = self._fresh("done")  # a tile has many copies
                with self.braces():
                    self.body(body)
                self.line(f"{unique}:;" if unique in self._used_labels else "")
            case ir.Exit(label):
                self._used_labels.add(self._labels[label])
                self.line(f"goto {self._labels[label]};")
            case _:
                raise NotImplementedError(f"{self.__class__.__name__} cannot print {statement}")

    def pragma(self, loop: ir.Loop) -> str:
        return {"rolled": "#pragma unroll 1", "unrolled": "#pragma unroll"}.get(loop.hint, "")

    # Memory.

    def lvalue(self, address: ir.Address, width: int = 1) -> str:
        """The literal part stands apart, so that the compiler can put it in the instruction."""
        base, offset, index = address
        name = base.var.name if isinstance(base, ir.Pointer) else base.name
        type = self.kernel.index_type
        terms = [offset.row.expr(type)] * bool(offset.terms) + [*filter(None, [index])]
        if not terms:
            element = f"{name}[{offset.constant}]"
        elif offset.constant:
            element = f"({name} + {self.expr(total(terms, type))})[{offset.constant}]"
        else:
            element = f"{name}[{self.bare(total(terms, type))}]"
        if width == 1:
            return element
        pack = self.pack_type(address.buffer.type, width)
        return f"*({self.pointer_type(address.buffer, pack)})&{element}"

    def pack_type(self, type: ir.Type, width: int) -> str:
        element = self.stored(type)
        name, aligned = f"{element}x{width}", self.aligned.format(width * type.size)
        self.definitions[name] = f"typedef struct {aligned} {{ {element} v[{width}]; }} {name};"
        return name

    def fetch(self, read: ir.Read) -> str:
        """Its element or pack, as it is in memory."""
        element = self.lvalue(read.address, len(read.vars))
        if read.is_volatile:
            return f"(*(volatile {self.pointer_type(read.address.buffer)})&{element})"
        return element

    def masked(self, read: ir.Read, test: ir.Expr, otherwise: ir.Expr) -> str:
        value = self.loaded(self.fetch(read), read.address.buffer.type)
        return f"{self.expr(test)} ? {value} : {self.expr(otherwise)}"

    def _read(self, read: ir.Read) -> None:
        type, width = read.address.buffer.type, len(read.vars)
        if read.mask:
            return self.let(read.results[0], self.masked(read, *read.mask))
        elements = [self.fetch(read)]
        if width > 1:
            name = self._fresh("pack")
            self.line(f"const {self.pack_type(type, width)} {name} = {elements[0]};")
            elements = [f"{name}.v[{lane}]" for lane in range(width)]
        for var, element in zip(read.vars, elements, strict=True):
            if var:
                self.let(var, self.loaded(element, type))

    def _atomic(self, atomic: ir.Atomic) -> None:
        is_complex = atomic.address.buffer.type.kind == "c"
        element = self.lvalue(atomic.address) + (".re", ".im")[atomic.part] * is_complex
        values = ", ".join(map(self.bare, filter(None, (atomic.value, atomic.expected))))
        call = f"{self.atomic_function(atomic)}(&{element}, {values})"
        return self.let(atomic.var, call) if atomic.var else self.line(f"{call};")

    def truth(self, test: str) -> tuple[str, list[str]]:
        """The format, less its first %, and the arguments that print True or False."""
        return "s", [f'{test} ? "True" : "False"']

    def _printed(self, statement: ir.Print) -> Iterator[str]:
        """The arguments of printf. The user's text is all in escapes, and so stays text."""
        formats, values = [], []
        for value, format in zip(statement.values, statement.formats, strict=True):
            if format == "s":
                format, words = self.truth(self.expr(value))
                values += words
            elif value.type.kind == "f":
                values.append(self.bare(value))
            else:
                is_unsigned = value.type.kind == "u" and format.endswith("d")
                format = format[:-1] + self.long_format + ("u" if is_unsigned else format[-1])
                values.append(self.bare(cast(value, ir.INT64)))
            formats.append(f"%{format}")
        texts = (
            "".join(f"\\{byte:03o}" for byte in x.replace(b"%", b"%%")) for x in statement.texts
        )
        yield '"{}"'.format("".join(map(operator.add, texts, (*formats, ""))))
        yield from values

    def _write(self, write: ir.Write) -> None:
        type, width = write.address.buffer.type, len(write.values)
        value = ", ".join(self.storable(each, type) for each in write.values)
        if width > 1:
            name = self._fresh("pack")
            self.line(f"const {self.pack_type(type, width)} {name} = {{{{{value}}}}};")
            value = name
        self.line(f"{self.lvalue(write.address, width)} = {value};")
