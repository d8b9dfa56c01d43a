"""Keys and shared kernels rest on the text, so a change to any field must change it."""

from dataclasses import fields, replace

import numpy as np
import pytest
from lowering import Lowering, arrays
from oracle import tile
from small_kernels import cross, divide

from autotune import ir
from autotune.ir.text import text, without_names

F32 = ir.FLOAT32
A, B, SIZE = ir.Var("a", F32), ir.Var("b", F32), ir.Param("n", ir.INT)
HERE = ir.Location("here.py", 1, "")
ARRAY, LOCAL = ir.Array("x", F32, 1, 0), ir.Local("local", F32, ir.Const(4, ir.INT))
TABLE = ir.Table("table", F32, (2,), (1.0, 2.0))
BUFFER = ir.Buffer("x", F32, ir.Space.GLOBAL, position=0)
POINTER = ir.Pointer(ir.Var("p", ir.POINTER), BUFFER, ir.Param("origin", ir.INT), (ir.UNIT,), 0)
ADDRESS, ELEMENT = ir.Address(POINTER), ir.Element(ARRAY, (SIZE,), HERE)
GUESS = ir.Speculation(ADDRESS, (A,), ())
FLAT = ir.FlatNest(1, ir.INT, False, (POINTER,), None, {}, (), False, False)
NEST = ir.Nest((), (), (), {"n": 4}, {}, None, 0, HERE)
FIELD = ir.Field("f", BUFFER, None, SIZE, (), (), 1)
SWEEP = ir.Sweep("s", A, (), (), (), None)
CHAIN = ir.Chain(1, ir.INT, (), (), (), (), (), {}, (), frozenset(), (), False)
CHAINED = ir.Chained(CHAIN, {}, {}, (), (), (), ())

# Different values, for each annotation that the IR's fields have.
VALUES = {
    "bool": [False, True],
    "int": [0, 1, 2],
    "int | None": [None, 0, 1],
    "str": ["one", "other"],
    "Literal['', 'rolled', 'unrolled', 'scalar', 'vector']": ["", "rolled", "unrolled", "vector"],
    "Shift": [(0, 0, 0), (1, 0, 0), (0, 0, 1)],
    "Integer": [0, 1],
    "Field | Sweep": [FIELD, SWEEP],
    "Field | Sweep | None": [None, FIELD, replace(SWEEP, name="earlier")],
    "Chained": [CHAINED, CHAINED._replace(chain=replace(CHAIN, ndim=2))],
    "Buffer | None": [None, BUFFER],
    "Box": [((None, None),), ((SIZE, None),), ((None, SIZE),)],
    "tuple[Tap, ...]": [(), (ir.Tap(A, FIELD, ir.HERE),)],
    "Type": [F32, ir.INT64, ir.INT],
    "Var": [A, B],
    "Param": [SIZE, ir.Param("m", ir.INT)],
    "Expr": [A, B, A + B, ir.Const(1, ir.INT), ir.Const(1, ir.INT64)],
    "Expr | None": [None, A, ir.Const(0, ir.INT)],
    "tuple[int, ...]": [(), (0,), (1,), (0, 1)],
    "tuple[Number, ...]": [(), (0.0,), (-0.0,), (0.0, 0.0)],
    "tuple[Var, ...]": [(A,), (B,), (A, B)],
    "tuple[Var | None, ...]": [(A,), (A, None), (None, A)],
    "tuple[Expr, ...]": [(), (A,), (B,), (A, B)],
    "tuple[Expr, Expr] | None": [None, (A, B), (B, A)],
    "Body": [(), (ir.Declare(A),), (ir.Declare(B),)],
    "Array": [ARRAY, replace(ARRAY, name="y")],
    "tuple[Array, ...]": [(ARRAY,), (replace(ARRAY, name="y"),), (ARRAY, ARRAY)],
    "Nest": [NEST, NEST._replace(body=(ir.Declare(A),)), NEST._replace(is_simultaneous=True)],
    "type[BaseException]": [ValueError, IndexError],
    "tuple[str | tuple[Expr, str], ...]": [(), ("a",), ((A, ""),), ((A, ".2f"),), ((B, ""),)],
    "Location": [HERE],
    "Local": [LOCAL, replace(LOCAL, size=SIZE), replace(LOCAL, type=ir.INT32)],
    "Element": [ELEMENT, replace(ELEMENT, subscripts=(A,)), replace(ELEMENT, memory=TABLE)],
    "Space": list(ir.Space),
    "Place": list(ir.Place),
    "Buffer": [BUFFER, replace(BUFFER, name="y"), replace(BUFFER, size=SIZE)],
    "Pointer": [POINTER, replace(POINTER, var=ir.Var("q", ir.POINTER))],
    "Pointer | None": [None, POINTER],
    "tuple[Pointer, ...]": [(), (POINTER,)],
    "tuple[Offset, ...]": [(ir.UNIT,), (ir.Offset(((SIZE, 1),)),), (ir.Offset(((SIZE, 2),)),)],
    "bytes": [b"a", b"b"],
    "tuple[bytes, ...]": [(b"a, b",), (b"a", b"b")],
    "tuple[str, ...]": [("d",), ("x",)],
    "Var | None": [None, A],
    "Mapping[str, int]": [{}, {"n": 0}, {"n": 1}],
    "Address": [ADDRESS, ADDRESS.shifted(1), ADDRESS._replace(index=A), ir.Address(BUFFER)],
    "Speculation | None": [
        *(None, GUESS, GUESS._replace(likely=ADDRESS.shifted(1))),
        *(GUESS._replace(along=()), GUESS._replace(along=(), across=(A,))),
    ],
}


def in_nest(*body, **changes):
    return NEST._replace(body=body, **changes)


def level_with(part):
    match part:
        case ir.Statement():
            return replace(FLAT, body=(part,))
        case ir.Buffer():
            return level_with(replace(POINTER, buffer=part))
        case ir.Pointer():
            return replace(FLAT, pointers=(part,))
        case ir.Array() | ir.Table():
            return in_nest(ir.Load(A, replace(ELEMENT, memory=part)))
        case ir.Field():
            return replace(CHAIN, fields=(part,))
        case ir.Sweep():
            return replace(CHAIN, sweeps=(part,))
    return part


STATEMENTS = [x for x in ir.Statement.__subclasses__() if x.__module__.startswith("autotune.ir")]
KINDS = [*STATEMENTS, ir.Array, ir.Table, ir.Buffer, ir.Pointer, ir.FlatNest]
KINDS += [ir.Unordered, ir.Parallel, ir.Field, ir.Sweep]


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_every_field_shows(kind):
    choices = {
        each.name: VALUES[each.type]
        for each in fields(kind)
        if each.compare or each.name == "location"
    }
    first = kind(**{name: values[0] for name, values in choices.items()})
    changed = [replace(first, **{n: x}) for n, values in choices.items() for x in values[1:]]
    texts = [text(level_with(each)) for each in (first, *changed)]
    assert sorted(set(texts)) == sorted(texts)


def test_each_kind_of_statement_has_its_own_text():
    statements = [
        kind(*(VALUES[each.type][0] for each in fields(kind) if not each.kw_only))
        for kind in STATEMENTS
    ]
    assert len({text(level_with(each)) for each in statements}) == len(statements)


def test_expressions_show_their_order_constants_and_types():
    one, narrow = ir.Const(1, ir.INT), ir.Const(1, ir.NARROW)
    exprs = [
        *(A - B, B - A, A - (B - A), (A - B) - A, A * B, A < B, A <= B),
        *(A * ir.Const(value, F32) for value in (0.0, -0.0, 1e-9, 1.0000000000000002e-9)),
        *(ir.Op("add", (each, each), each.type) for each in (one, narrow)),
        *(ir.Op("less", (each, each), ir.BOOL) for each in (one, narrow)),
        *(ir.Op("add", (SIZE, SIZE), type) for type in (ir.INT, ir.INT64)),
        *(ir.Op("cast", (A,), type) for type in (ir.INT32, ir.NARROW, ir.FLOAT64)),
        *(SIZE, ir.Param("n", ir.NARROW), *(ir.Derived("n", ir.INT, x) for x in (A, B))),
    ]
    assert len({text(level_with(ir.If(each, ()))) for each in exprs}) == len(exprs)


def test_a_nest_shows_what_the_call_has_settled():
    load, i = ir.Load(A, ELEMENT), (ir.Var("i", ir.INT),)
    changes = [{}, {"values": {"n": 5}}, {"scalars": {"n": 0}}, {"scalars": {"n": 1}}]
    changes += [{"block": (8,)}, *({"indices": i, "ranges": (ir.Range(0, 9, n),)} for n in (1, 2))]
    assert len({text(in_nest(load, **each)) for each in changes}) == len(changes)


def test_every_choice_of_a_schedule_shows():
    schedule = Lowering(cross, *arrays(2, (8, 64)), config=tile(2, 2)).schedule
    changes = {
        "roles": [(ir.Role.THREAD, ir.Role.STRIDE)],
        "tile": [ir.Tile(4, 2), ir.Tile(2, 4), ir.Tile(2, 2, repeat=2)],
        "places": [(*schedule.places[:-1], ir.Place.MEMORY)],
        "is_aligned": [False],
        "run": [32],
        "bounds": [(64, 1), (1024, 2)],
        "block": [(8, 2, 1), (4, 8, 1)],
        "waves": [1, 4],
        "serial": [ir.Serial(window=4), ir.Serial(window=8), ir.Serial(lanes=4)],
        "collective": [(A,)],
        "shared_locals": [(BUFFER,)],
    }
    assert {"nest", *changes} == set(schedule._fields)
    changed = [schedule._replace(**{n: x}) for n, values in changes.items() for x in values]
    assert len({text(each) for each in (schedule, *changed)}) == 1 + len(changed)


def test_a_kernel_shows_its_parameters_in_order():
    kernel = Lowering(divide, np.zeros(64), 3.0, np.zeros(64), config=tile()).kernel
    turned = (replace(kernel, **{n: getattr(kernel, n)[::-1]}) for n in ("buffers", "scalars"))
    assert len({text(each) for each in (kernel, *turned)}) == 3


def test_the_canonical_text_forgets_names_but_not_which_is_which():
    assert without_names("%a = %b - %a, position=3") == without_names("%y.x = %a - %y.x")
    assert without_names("%a = %b - %a") != without_names("%a = %a - %b")
