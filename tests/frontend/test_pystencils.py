"""What `create_kernel` takes, against what pystencils' own kernels do with it."""

import functools
import pickle

import numpy as np
import pytest
from oracle import noise

import autotune as at
from autotune import _core

ps = pytest.importorskip("pystencils")
sp = pytest.importorskip("sympy")

from pystencils.sympyextensions import integer_functions as whole  # noqa: E402
from pystencils.sympyextensions.bit_masks import bit_conditional  # noqa: E402
from pystencils.sympyextensions.pointers import mem_acc  # noqa: E402
from pystencils.sympyextensions.typed_sympy import AutoCast  # noqa: E402
from pystencils.types.quick import Arr, Ptr, SInt  # noqa: E402

X, Y = ps.DEFAULTS.spatial_counters[:2]
A, B, T = sp.symbols("a b t")
N = ps.TypedSymbol("n", ps.index_t)
F, G = ps.fields("f, g: float64[2D]")
CELL = np.dtype([("x", "i4"), ("y", "i4"), ("way", "i4"), ("old", "f8")], align=True)
CELLS = ps.Field.create_generic("cells", 1, CELL, field_type=ps.FieldType.INDEXED)
SLOPE = ps.Assignment(G[0, 0], G[0, 0] + F[1, 0] - F[0, -1])
COPY = ps.Assignment(G[0, 0], F[0, 0])


def real(*shape, seed=0):
    """Halves, whose sums and products are exact."""
    return np.rint(8 * noise(shape, "float64", seed)) / 2


def planes(**more):
    return {"f": real(9, 8), "g": real(9, 8, seed=1), **more}


def cells():
    return np.array([(1, 2, 0, 7.0), (4, 1, 1, 8.0), (7, 6, 2, 9.0)], CELL)


# Each case gives assignments, keywords of create_kernel, and arguments.


def uneven_ghost_layers():
    return SLOPE, {"ghost_layers": [(0, 3), 2]}, planes()


def slice_with_steps_and_negative_ends():
    return SLOPE, {"iteration_slice": ps.make_slice[-7:-1:2, -1]}, planes()


def slice_with_symbols():
    return SLOPE, {"iteration_slice": ps.make_slice[:N, N - 2 :]}, planes(n=5)


def red_cells_in_place():
    rule = ps.Assignment(F[0, 0], F[1, 0] + F[0, -1])
    red = ps.make_slice[:-1, 1 + whole.int_rem(X, 2) :: 2]
    return rule, {"iteration_slice": red, "skip_independence_check": True}, {"f": real(9, 8)}


def triangle():
    return COPY, {"iteration_slice": ps.make_slice[:, X:]}, planes()


def index_field_with_tables():
    """As a boundary condition is written. It stores to a member too."""
    way, table = ps.TypedSymbol("way", "int32"), ps.TypedSymbol("cx", Arr(SInt(32), 3))
    weights = sp.Symbol("weights")
    shift = sp.IndexedBase(table, shape=(3,))[way]
    weight = sp.IndexedBase(weights, shape=(3, 2))[way, 1]
    rules = [
        ps.Assignment(table, (1, 0, -1)),
        ps.Assignment(weights, ((0, 0.5), (0, 2), (0, A))),
        ps.Assignment(way, CELLS[0]("way")),
        ps.Assignment(G[shift, 1], weight * F[0, -shift] + CELLS[0]("old")),
        ps.Assignment(CELLS[0]("old"), F[0, 0] + ps.tcast(Y, "float64")),
    ]
    return rules, {"index_field": CELLS, "index_dtype": "int32"}, planes(cells=cells(), a=3.0)


def field_of_records():
    kind = np.dtype([("count", "u1"), ("mass", "f8")], align=True)
    records = np.zeros((9, 8), kind, order="F")
    records["mass"] = real(9, 8)
    field = ps.Field.create_generic("r", 2, kind)
    rules = [ps.Assignment(G[0, 0], field[1, 0]("mass")), ps.Assignment(field[0, 0]("count"), 3)]
    return rules, {}, {"r": records, "g": real(9, 8)}


def absolute_access():
    table = ps.fields("table(2): float64[2D]", field_type=ps.FieldType.CUSTOM)
    row = ps.fields("row: int64[2D]")
    rule = ps.Assignment(G[0, 0], table.absolute_access((row[0, 0], 1), (1,)))
    rows = np.arange(72).reshape(9, 8) % 3
    return rule, {}, {"table": real(3, 2, 2), "row": rows, "g": real(9, 8)}


def buffers():
    sent, received = ps.fields("sent, received(2): float64[1D]", field_type=ps.FieldType.BUFFER)
    rules = [ps.Assignment(sent[0], F[0, 0]), ps.Assignment(G[0, 0], received(1))]
    arguments = planes(sent=real(25), received=real(12, 2))
    return rules, {"iteration_slice": ps.make_slice[1::3, 2:-2]}, arguments


def trivial_index_axes():
    one = ps.fields("one(1): float64[2D]")
    return ps.Assignment(G[0, 0], one(0)), {}, {"one": real(9, 8), "g": real(9, 8, 1, seed=1)}


def flags_and_bytes():
    flags, mean = ps.fields("flags, mean: uint8[2D]")
    both = flags[1, 0] + flags[-1, 0]
    rules = [
        ps.Assignment(G[0, 0], bit_conditional(2, flags[0, 0], F[0, 0], -1)),
        ps.Assignment(F[0, 0], bit_conditional(7, flags[0, 0], 3)),
        ps.Assignment(T, both),  # it wraps here, but not within the next sum
        ps.Assignment(mean[0, 0], whole.int_div(both, 2) + whole.int_div(T, 4)),
    ]
    return rules, {}, planes(flags=noise((9, 8), "uint8"), mean=np.zeros((9, 8), "uint8"))


def integer_functions_and_pointers():
    k, out = ps.fields("k, out: int64[1D]")
    rounded = whole.div_ceil, whole.ceil_to_multiple, whole.round_to_multiple_towards_zero
    value = sum(100**n * function(k[0], 3) for n, function in enumerate(rounded))
    value += mem_acc(ps.TypedSymbol("p", Ptr(SInt(64))), X + 1) + AutoCast(
        ps.tcast(k[0], "float64") / 2
    )
    arguments = {"k": np.arange(-7, 8), "out": np.zeros(15, int), "p": np.arange(16) << 30}
    return ps.Assignment(out[0], value), {}, arguments


def default_dtype():
    """In float64, 1 + 2**-30 would not be 1."""
    x, y = ps.fields("x, y: [1D]")
    rules = [ps.Assignment(T, A + B), ps.Assignment(y[0], (T - 1) * 2**30 + x[0])]
    arguments = {"x": np.ones(5, "f"), "y": np.zeros(5, "f"), "a": 1.0, "b": 2.0**-30}
    return rules, {"default_dtype": "float32"}, arguments


def untyped_symbols_are_floats():
    rules = [ps.Assignment(G[0, 0], A**5), ps.Assignment(F[0, 0], sp.floor(T) * A**B)]
    return rules, {}, planes(a=2**20, b=-1, t=2.0**80)


def product_reduction():
    rule = ps.MulReductionAssignment(ps.TypedSymbol("p", "float64"), F[0, 0])
    return rule, {}, {"f": 2.0 ** (np.arange(12).reshape(3, 4) % 3), "p": np.full(1, 3.0)}


def philox():
    seed = ps.TypedSymbol("seed", "uint32")
    single = ps.random.Philox("single", "float32", ps.tcast(seed, "int64"), offsets=(N, -3))
    double = ps.random.Philox("double", "float64", 7, periodicity=(False, True), num_cells=(0, 5))
    out, rules = ps.fields("out(8): float64[2D]"), []
    numbers = []
    for generator in (single, double, double):
        vector, rule = generator.get_random_vector(N + 1)
        numbers += (vector[k] for k in range(generator.vector_size))
        rules.append(rule)
    rules += (ps.Assignment(out(k), AutoCast(x)) for k, x in enumerate(numbers))
    return rules, {}, {"out": np.zeros((9, 8, 8)), "n": 2**32 + 11, "seed": 2**32 - 2}


def flow_graph_of_tensor_fields():
    u = ps.grids.TensorField("u", 2, (2,), ghost_layers=2, layout="fortran")
    v = ps.grids.TensorField("v", 2, (), layout="fortran")
    if hasattr(ps.Staggering, "D2Q5"):  # pystencils 2.0, which stores the centre too
        faces, stored = ps.StaggeredField("faces", ps.Staggering.D2Q5), real(5, 4, 3)
    else:
        faces = ps.StaggeredField("faces", ps.Staggering.Edge2D, (), ghost_layers=[(1, 0), (2, 3)])
        stored = real(6, 9, 2)

    @ps.flow.block
    def first(eq):
        eq.let[A] = u[-2, 1](1)  # it hides the parameter of that name in this block alone
        eq.export[T] = A + faces["e"]

    @ps.flow.cases(preds=[first])
    def choice(cases):
        @cases.case(T > A)
        def large(eq):
            eq.export[B] = T - A

        @cases.case(T <= A)
        def small(eq):
            eq.export[B] = 2 * T

    @ps.flow.guarded_block(X > 1, preds=[choice])
    def last(eq):
        eq.store[v()] = B
        eq.reduce["total":"float64", "+"] = B

    arguments = {"u": real(9, 8, 2), "v": real(5, 4), "faces": stored, "a": 0.5}
    return ps.flow.subgraph(last), {}, arguments | {"total": np.ones(1)}


CASES = [
    *(uneven_ghost_layers, slice_with_steps_and_negative_ends, slice_with_symbols, triangle),
    *(red_cells_in_place, index_field_with_tables, field_of_records, absolute_access),
    *(buffers, trivial_index_axes, flags_and_bytes, default_dtype, philox),
    untyped_symbols_are_floats,
    *(integer_functions_and_pointers, product_reduction, flow_graph_of_tensor_fields),
]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)


def copied(arguments):
    return {k: x.copy("K") if isinstance(x, np.ndarray) else x for k, x in arguments.items()}


@functools.cache
def posed(case):
    """Our kernel, its arguments, and what pystencils' own makes of them."""
    assignments, keywords, arguments = case()
    expected = copied(arguments)
    ps.create_kernel(assignments, **keywords).compile()(**expected)
    assert any(not np.array_equal(expected[name], x) for name, x in arguments.items())
    return at.from_pystencils(assignments, **keywords), arguments, expected


def check(run, arguments, expected):
    run(**(got := copied(arguments)))
    at.synchronize()
    np.testing.assert_equal(got, expected)


@each_case
def test_a_kernel_does_what_pystencils_own_does(device, case):
    check(*posed(case))


@each_case
def test_so_does_py_func_after_a_pickle(case):
    kernel, *rest = posed(case)
    check(pickle.loads(pickle.dumps(kernel)).py_func, *rest)


@each_case
def test_nvrtc_compiles_it(nvrtc, case):
    kernel, arguments, _ = posed(case)
    (plan,) = kernel.with_options(device="sm_90").explain(**arguments)
    assert ".entry" in plan.ptx


def test_a_staggered_field_holds_the_west_and_south_faces(device):
    """pystencils 2.0 cannot compile this kind of field."""
    flux = ps.fields("flux(2): float64[2D]", field_type=ps.FieldType.STAGGERED_FLUX)
    outflow = ps.Assignment(G[0, 0], sum(flux.staggered_access(way) for way in "NESW"))
    faces, g = real(9, 8, 2), np.zeros((9, 8))
    at.from_pystencils(outflow)(flux=faces, g=g)
    differences = np.diff(faces[1:, 1:-1, 0], axis=0) + np.diff(faces[1:-1, 1:, 1], axis=1)
    np.testing.assert_array_equal(g, np.pad(-differences, 1))


def test_an_untyped_symbol_that_is_used_as_an_integer_stays_one():
    """pystencils refuses these."""
    v, k = ps.fields("v(3): float64[1D]"), ps.fields("k: [1D]")
    at.from_pystencils([ps.Assignment(T, A + 1), ps.Assignment(v(T), 5)])(x := np.zeros((1, 3)), 1)
    at.from_pystencils(ps.Assignment(v(0), whole.bitwise_xor(A, 1)))(x, 6)
    at.from_pystencils(ps.Assignment(k[0], k[0] + A))(y := np.ones(1, int), 2**60)
    assert x.tolist() == [[7, 0, 5]] and y == 2**60 + 1


def test_records_go_by_position_too_and_a_warm_call_plans_nothing():
    assignments, _, arguments = index_field_with_tables()
    kernel = at.from_pystencils(assignments, device="cpu")  # it finds the index field itself
    expected = posed(index_field_with_tables)[2]
    check(lambda cells, f, g, a: kernel(cells, f, g, a=a, unused=1), arguments, expected)
    plans = _core.count_plans()
    check(kernel, arguments, expected)
    assert _core.count_plans() == plans
    kernel.with_options(budget=0.2).tune(**(tuned := copied(arguments)))
    np.testing.assert_equal(tuned, arguments)


def test_records_on_a_gpu(cupy):
    kernel, arguments, expected = posed(index_field_with_tables)
    records = cupy.empty(3, CELL)
    records.set(arguments["cells"])
    f, g = (cupy.asarray(arguments[name]) for name in "fg")
    kernel(cells=records, f=f, g=g, a=arguments["a"])
    np.testing.assert_equal((records.get(), g.get()), (expected["cells"], expected["g"]))


def test_records_must_suit_their_field():
    kernel, arguments, _ = posed(index_field_with_tables)
    outside, wide = cells(), [(name, "i8") for name in CELL.names]
    outside["x"][1] = 9
    for records, error, message in [
        (np.zeros(3), TypeError, "'cells': expected records with a member 'old', got"),
        (np.zeros(3, [("x", "i4")]), ValueError, "'cells' has no field 'old'"),
        (np.zeros(3, wide), TypeError, r"'cells\['old'\]' is a float64 field, got int64"),
        (outside, IndexError, "'[fg]'"),
    ]:
        with pytest.raises(error, match=message):
            kernel.with_options(device="cpu")(**copied(arguments) | {"cells": records})
    with pytest.raises(TypeError, match="missing a required argument: 'cells'"):
        kernel(**planes(a=1.0))
    with pytest.raises(TypeError, match="missing a required argument: 'a'"):
        kernel(**planes(cells=cells()))


def test_a_domain_that_makes_no_sense_is_refused():
    listed = ps.Assignment(G[0, 0], CELLS[0]("old"))
    twice = ps.Assignment(G[0, 0], CELLS.new_field_with_different_name("more")[0]("old"))
    for rules, keywords, error, message in [
        (COPY, {"ghost_layers": 1, "iteration_slice": (0, 0)}, ValueError, "give one of them"),
        (COPY, {"ghost_layers": [1]}, ValueError, "an entry for each of 2 axes"),
        (COPY, {"iteration_slice": np.s_[:, ::-1]}, ValueError, "must be positive, got -1"),
        (COPY, {"ghost_layer": 1}, TypeError, "no option 'ghost_layer'"),
        (listed, {"ghost_layers": 1}, at.KernelError, "index field takes no ghost_layers"),
        ([listed, twice], {}, at.KernelError, "name the one that lists the points"),
        (
            ps.Assignment(ps.fields("h: [3D]")[0, 0, 0], 1),
            {"index_field": CELLS},
            at.KernelError,
            "no member 'z'",
        ),
    ]:
        with pytest.raises(error, match=message):
            at.from_pystencils(rules, **keywords)
    with pytest.raises(IndexError, match="'f'"):
        at.from_pystencils(SLOPE, ghost_layers=0)(**planes())


def test_config_is_theirs_or_ours():
    theirs = ps.CreateKernelConfig(ghost_layers=3, function_name="slope")
    kernel = at.from_pystencils(SLOPE, theirs, ghost_layers=2, block=32).compile()
    kernel(**(got := planes()))
    assert (kernel.name, theirs.ghost_layers) == ("slope", 3)
    changed = np.argwhere(got["g"] != planes()["g"])
    assert (*changed.min(0), *changed.max(0)) == (2, 2, 6, 5)
    (plan,) = at.from_pystencils(SLOPE, config={"tile_x": 2}).explain(**planes())
    assert plan.config["tile_x"] == 2


def test_the_parameters_are_those_of_pystencils_without_sizes_and_strides():
    total = ps.TypedSymbol("total", "float64")
    rules = [ps.Assignment(G[0, 0], A * F[N, 0]), ps.AddReductionAssignment(total, F[0, 0])]
    ours, theirs = (make(rules, ghost_layers=1) for make in (at.from_pystencils, ps.create_kernel))
    wanted = [x for x in theirs.parameters if not x.name.startswith(("_size", "_stride"))]
    assert [(x.name, x.fields) for x in ours.parameters] == [(x.name, x.fields) for x in wanted]
    assert ours.get_fields() == theirs.get_fields() and ours.ast.target == theirs.target
    assert isinstance(ours, ps.jit.KernelWrapper) and "total[0] +=" in ours.get_ir_code()


def diffused(create_kernel, target):
    """With pystencils' own data handling, boundary handling and time loop."""
    from pystencils.boundaries import BoundaryHandling, Dirichlet, Neumann, boundaryhandling

    data = ps.create_data_handling((6, 5), default_target=target)
    u, new = data.add_array("u"), data.add_array("new")
    for name in data.array_names:
        data.fill(name, 0, ghost_layers=True)
    data.all_to_gpu()
    stencil = [(0, 1), (0, -1), (1, 0), (-1, 0)]
    walls = BoundaryHandling(data, "u", stencil, target=target, openmp=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(boundaryhandling, "create_kernel", create_kernel)
        walls.set_boundary(Dirichlet(8), ps.slicing.slice_from_direction("W", 2))
        walls.set_boundary(Neumann(), ps.slicing.slice_from_direction("N", 2))
    rule = ps.Assignment(new.center, sum(u.neighbors(stencil)) / 4)
    step = create_kernel(rule, target=target).compile()
    for _ in range(5):
        walls()
        data.run_kernel(step)
        data.swap("u", "new")
    data.all_to_cpu()
    return data.gather_array("u")


def test_data_and_boundary_handlings_run_our_kernels(device):
    before = at.stats().launches
    got = diffused(at.from_pystencils, ps.Target.CPU)
    assert got.any() and at.stats().launches - before >= 15
    np.testing.assert_array_equal(got, diffused(ps.create_kernel, ps.Target.CPU))


def test_they_pass_their_arrays_on_the_gpu_for_that_target(cupy):
    got = diffused(at.from_pystencils, ps.Target.GPU)
    np.testing.assert_array_equal(got, diffused(ps.create_kernel, ps.Target.CPU))
