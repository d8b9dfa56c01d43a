"""Runs a program on NumPy arrays, slowly."""

import itertools
import operator

import numpy as np
from oracle import twins

from autotune import ir
from autotune.frontend import ArrayInfo
from autotune.frontend.fold import convert, fold
from autotune.ir import symbolic
from autotune.ir.verify import verify
from autotune.runtime.views import at_address
from autotune.transform.programs import choose, prepare
from autotune.transform.temporaries import place

WAYS = ("as written", "alone", "fused")
"""The front end's program itself, and what `prepare` and `place` make of it."""
POISON = 0x5B  # what new memory is filled with
QUICK = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}  # as `fold` does


class Leave(Exception):
    pass


def describe(arguments):
    return [info(a) if isinstance(a, np.ndarray) else a for a in arguments]


def info(array):
    strides = tuple(stride // array.itemsize for stride in array.strides)
    address, readonly = array.ctypes.data, not array.flags.writeable
    phase = address % ir.SECTOR_BYTES
    return ArrayInfo(array.dtype.name, array.shape, strides, phase, readonly, ("cpu", address))


def plan(definition, arguments, way=WAYS[0], *, is_generic=False, form=None):
    """The trace, and the program to run."""
    unrolled = set()
    while True:
        try:
            trace = definition.trace(
                describe(arguments), unrolled, is_generic=is_generic, form=form
            )
            return trace, transformed(trace.program, way)
        except symbolic.Undecided as undecided:
            if undecided.loop is None or undecided.loop.key in unrolled:
                raise
            unrolled.add(undecided.loop.key)


def transformed(program, way):
    verify(program)
    if way != WAYS[0]:
        program = prepare(program, fuse=way == "fused")
        verify(program)
        program = choose(program, lambda _: True)
    return program


def call(definition, *arguments, way=WAYS[0]):
    """Gives the trace, and what the function returns."""
    trace, program = plan(definition, arguments, way)
    return trace, Machine(program, arguments, is_placed=way != WAYS[0]).run()


def run(definition, *arguments, way=WAYS[0]):
    return call(definition, *arguments, way=way)[0]


def value(x, names):
    if isinstance(x, ir.Op):
        args = [value(arg, names) for arg in x.args]
        if x.name in QUICK and x.type.name in ("int64", "float64"):
            number = QUICK[x.name](*args)
            return number if abs(number) < 2**63 else convert(number, x.type)
        if x.name.startswith("reciprocal"):
            return symbolic.OPERATIONS_ON_HINTS[x.name](*args)
        consts = [ir.Const(number, arg.type) for number, arg in zip(args, x.args, strict=True)]
        return fold(x.name, consts, x.type).value
    return x.value if isinstance(x, ir.Const) else names[x.name]


class Machine:
    """One call. If the program `is_placed`, its temporaries lie in an arena, and nests store at
    once, as on a device."""

    def __init__(self, program, arguments, *, is_placed=False):
        self.program, self.launches = program, 0
        self.placement = place(program) if is_placed else None
        self.host, self.roots, self.views, self.waiting = {}, {}, {}, None
        for position, (named, given) in enumerate(zip(program.arguments, arguments, strict=True)):
            if isinstance(named, ir.Array):
                self.roots[position] = given
                for axis in range(given.ndim):
                    self.host[ir.extent(named, axis).name] = given.shape[axis]
                    self.host[ir.stride(named, axis).name] = given.strides[axis] // given.itemsize
            elif isinstance(named, ir.Param):
                self.host[named.name] = convert(np.asarray(given).item(), named.type)

    def guards_hold(self):
        with np.errstate(all="ignore"):
            fixed = itertools.takewhile(lambda each: isinstance(each, ir.Let), self.program.body)
            self.execute(fixed, self.host)
        return all(value(test, self.host) for test in self.program.assumptions.guards())

    def run(self):
        assert self.guards_hold()
        if self.placement:
            self.arena = np.full(self.number(self.placement.arena_bytes), POISON, np.uint8)
        with np.errstate(all="ignore"):
            self.execute(self.program.body, self.host)
            return self.result(self.program.result)

    def result(self, result):
        if isinstance(result, ir.Returned):
            array = self.view(result.array)
            return array[()] if result.is_number else array
        if isinstance(result, tuple):
            return tuple(map(self.result, result))
        if result is None:
            return None
        number = value(result, self.host)
        return number if result.type.weak else np.dtype(result.type.name).type(number)

    def number(self, x):
        if isinstance(x, ir.Sym):
            return value(symbolic.as_expr(x), self.host)
        return value(x.expr, self.host) if isinstance(x, ir.Computed) else x

    def view(self, array):
        if array.position < len(self.program.arguments):
            return self.roots[array.position]
        layout = self.program.layouts[array.position]
        root, shape = self.roots[layout.root], tuple(map(self.number, layout.shape))
        strides = tuple(self.number(stride) * layout.itemsize for stride in layout.strides)
        address, dtype = root.ctypes.data + self.number(layout.offset), np.dtype(array.type.name)
        return at_address(address, shape, strides, dtype, root).view(dtype)

    def create(self, array):
        layout = self.program.layouts[array.position]
        shape = [self.number(extent) for extent in layout.shape]
        moves = ((n - 1) * self.number(s) for n, s in zip(shape, layout.strides, strict=True))
        size = (1 + sum(moves) if all(shape) else 1) * layout.itemsize
        if not self.placement or array.position not in self.placement.offsets:
            return np.full(size, POISON, np.uint8)
        holders = (self.roots.get(each.position) for each in self.placement.holders[array.position])
        named = {each.ctypes.data for each in holders if each is not None}
        slots = (self.arena[self.number(x) :] for x in self.placement.offsets[array.position])
        slot = next(each for each in slots if each.ctypes.data not in named)
        assert len(slot) >= size
        return slot

    def launch(self, nest):
        self.launches += 1
        values = {name: self.number(x) for name, x in nest.values.items()}
        values |= {
            name: self.host[self.program.arguments[n].name] for name, n in nest.scalars.items()
        }
        ranges = [range(self.number(r.start), self.number(r.stop), r.step) for r in nest.ranges]
        self.views = {array: self.view(array) for array in ir.arrays_in(ir.Run(nest))}
        self.waiting = [] if nest.is_simultaneous and not self.placement else None
        points = list(itertools.product(*ranges))
        if self.placement and not any(isinstance(s, ir.Update) for s in ir.walk(nest.body)):
            points = points[1::2] + points[::2]  # so that a race shows, whichever way it runs
        for point in points:
            names = dict(zip((index.name for index in nest.indices), point, strict=True))
            self.block(ir.ITERATION, nest.body, values | names)
        for write in self.waiting or ():
            self.write(*write)

    def locate(self, element, names):
        match element.memory:
            case ir.Array():
                array = self.views[element.memory]
            case ir.Local(name):
                array = names[name]
            case ir.Table(_, of, shape, values):
                array = np.array(values, of.name).reshape(shape)
        index = tuple(value(subscript, names) for subscript in element.subscripts)
        if not all(0 <= i < n for i, n in zip(index, array.shape, strict=True)):
            assert not element.is_in_bounds, f"{element.memory.name}{index} is said to be in bounds"
            raise IndexError(element.memory.label)
        return array, index

    def write(self, statement, array, index, number):
        if isinstance(statement, ir.Update):
            of, stored = statement.value.type, statement.element.memory.type
            old = ir.Const(convert(array[index].item(), of), of)
            number = convert(fold(statement.op, (old, ir.Const(number, of)), of).value, stored)
        array[index] = number

    def block(self, label, body, names):
        try:
            self.execute(body, names)
        except Leave as leave:
            if leave.args != (label,):
                raise

    def execute(self, body, names):
        for statement in body:
            match statement:
                case ir.Let(var, x) | ir.Assign(var, x):
                    names[var.name] = value(x, names)
                case ir.Load(var, element):
                    array, index = self.locate(element, names)
                    names[var.name] = array[index].item()
                case ir.Store(element, x) | ir.Update(_, element, x):
                    write = (statement, *self.locate(element, names), value(x, names))
                    if self.waiting is None or isinstance(element.memory, ir.Local):
                        self.write(*write)
                    else:
                        self.waiting.append(write)
                case ir.Declare(var):
                    names[var.name] = convert(0, var.type)
                case ir.Allocate(local):
                    names[local.name] = np.zeros(value(local.size, names), local.type.name)
                case ir.If(test, then, orelse):
                    self.execute(then if value(test, names) else orelse, names)
                case ir.For(var, start, stop, step, inner):
                    ends = [value(x, names) for x in (start, stop, step)]
                    for names[var.name] in range(*ends) if ends[2] else ():
                        self.execute(inner, names)
                case ir.Forever(inner):
                    while True:
                        self.execute(inner, names)
                case ir.Block(label, inner):
                    self.block(label, inner, names)
                case ir.Exit(label):
                    raise Leave(label)
                case ir.Run(nest):
                    self.launch(nest)
                case ir.Create(array):
                    self.roots[array.position] = self.create(array)
                case ir.Rebind(variables, sources):
                    named = [self.view(each) for each in sources]
                    self.roots |= zip((each.position for each in variables), named, strict=True)
                case ir.Fetch(var, array):
                    names[var.name] = convert(self.view(array).item(), var.type)
                case ir.Raise(kind, parts):
                    texts = (
                        part if isinstance(part, str) else format(value(part[0], names), part[1])
                        for part in parts
                    )
                    raise kind("".join(texts))
                case _:
                    raise NotImplementedError(statement)


def assert_same(got, wanted, rtol=0.0):
    if isinstance(wanted, tuple | list):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair, rtol)
    elif rtol and wanted is not None:
        np.testing.assert_allclose(got, wanted, rtol=rtol, strict=True)
    else:
        np.testing.assert_array_equal(got, wanted, strict=True)


def agree(definition, *arguments, rtol=0.0, ways=WAYS):
    """Asserts that the translation does and returns what `py_func` does, and gives the trace."""
    expected = twins(arguments)
    with np.errstate(all="ignore"):
        wanted = definition.py_func(*expected)
    for way in ways:
        given = arguments if way == ways[-1] else twins(arguments)
        trace, got = call(definition, *given, way=way)
        assert_same((*given, got), (*expected, wanted), rtol)
    return trace


def ranges_of(trace):
    return tuple(axis.hint for axis in trace.program.nests[0].ranges)
