"""Tuples, dicts, dataclasses and constants as arguments."""

import copy
import enum
import gc
import inspect
import math
import pickle
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pytest
from fake_cuda import with_fake_driver
from libraries import DLPackOnly, PyOpenCL
from plain_kernels import fresh

import autotune as at
from autotune._core import count_plans
from autotune.kernels.loop.arguments import take_apart
from autotune.runtime.options import Options


class Scheme(enum.Enum):
    UPWIND = "upwind"
    CENTRAL = "central"


class Side(enum.IntEnum):
    LEFT = -1
    RIGHT = 1


class Grid(NamedTuple):
    n: int
    h: float

    @property
    def length(self):
        return self.n * self.h


@dataclass
class State:
    u: Any
    v: Any
    grid: Grid = field(default_factory=lambda: Grid(8, 0.5))
    extra: Any = None

    GAMMA = 1.5

    def flux(self, i):
        return self.GAMMA * self.u[i] / self.grid.h


@dataclass(frozen=True, slots=True)
class Frozen:
    u: Any
    v: Any
    grid: Grid = field(default_factory=lambda: Grid(8, 0.5))
    extra: Any = None


def state(kind=State, n=8, **members):
    return kind(np.arange(n, dtype=float) ** 2, np.ones(n), **members)


def twice(x):
    return 2 * x


def square(x):
    return x * x


def agree(kernel, *arguments):
    """With `py_func`, in what it returns and in every array."""
    expected = copy.deepcopy(arguments)
    np.testing.assert_equal(kernel(*arguments), kernel.py_func(*expected))
    names = list(kernel.__signature__.parameters)[: len(arguments)]
    np.testing.assert_equal(take_apart(names, arguments)[1], take_apart(names, expected)[1])


@at.kernel
def advect(s, scheme=Scheme.UPWIND, limit=twice):
    for i in at.grid(s.v, halo=1):
        if scheme is Scheme.UPWIND:
            s.v[i] = limit(s.u[i] - s.u[i - 1]) / s.grid.h
        else:
            s.v[i] = limit(s.u[i + 1] - s.u[i - 1]) / (2 * s.grid.h)
        if s.extra is not None:
            s.v[i] += s.extra[i]


@pytest.mark.parametrize("kind", [State, Frozen])
def test_dataclasses_named_tuples_and_constants(device, kind):
    agree(advect, state(kind))
    agree(advect, state(kind, extra=np.full(8, 3.0)), Scheme.CENTRAL, square)


def test_tuples_and_dicts(device):
    @at.kernel
    def mix(pairs, named, shape, grid):
        n, h = grid
        for weight, x in pairs:
            named["out"] += weight * x
        for i in at.grid(shape):
            for name, value in named["shifts"].items():
                named["out"][i] += value if name == "up" else -value
            named["out"][i] += named.get("gap", h) + pairs[1][0]
        return len(named), "out" in named, grid[0] + n, sum(named["shifts"].values()), grid.length

    x, y = np.arange(12.0).reshape(2, 6)
    named = {"out": np.zeros(6), "shifts": {"up": 4, "down": 0.5}}
    agree(mix, ((2, x), (0.25, y)), named, (6,), Grid(3, 2.0))


def test_the_order_of_a_dict_counts():
    @at.kernel
    def digits(d):
        total = 0
        for key in d:
            total = 10 * total + d[key]
        return total

    assert digits({"a": 1, "b": 2}) == 12
    assert digits({"b": 2, "a": 1}) == 21
    assert digits({"".join(["b"]): 3, "a": 4}) == 34
    assert digits({}) == 0


def test_methods_helpers_and_other_kernels(device):
    def centre(s, i):
        return s.flux(i) if s.u[i] > 4 else -s.flux(i)

    @at.kernel
    def outer(s, inner, functions):
        inner(s, Scheme.CENTRAL, functions[0])
        flux = s.flux
        for i in at.grid(s.v):
            s.v[i] += centre(s, i) + flux(i) + functions[1](s.u[i]) + s.extra(s.grid.length)

    advect_inner = at.kernel(advect.py_func)

    @at.kernel
    def inner(s, scheme, limit):
        s.v[...] = limit(s.u) if scheme == Scheme.CENTRAL else 0

    agree(outer, state(extra=twice), inner, (square, math.sqrt))

    @at.kernel
    def caller(both):
        advect_inner(both["s"], limit=square)

    agree(caller, {"s": state()})


def test_states_swap_in_a_loop_that_stays_one(device):
    @at.kernel
    def march(old, new, steps):
        for _ in range(steps):
            for i in at.grid(new.u, halo=1):
                new.u[i] = (old.u[i - 1] + old.u[i + 1]) * old.grid.h
            if new.u[1] > 3:
                new.v += old.v
            old, new = new, old
        return old.grid.h

    agree(march, state(), state(grid=Grid(8, 0.25)), 11)
    planned = count_plans()
    agree(march, state(), state(grid=Grid(8, 1.0)), 20)
    assert count_plans() == planned


def test_a_state_that_the_data_choose():
    @at.kernel
    def pick(a, b):
        s = a if a.u[1] > 1 else b
        s.v += s.grid.h if s.extra is Scheme.UPWIND else -1

    for first in (0.0, 2.0):
        a, b = state(extra=Scheme.UPWIND), state(grid=Grid(8, 3.0), extra=Scheme.UPWIND)
        a.u[1] = first
        agree(pick, a, b)
    with pytest.raises(at.KernelError, match="same constants"):
        pick(a, state(extra=Scheme.CENTRAL))


def test_a_new_number_or_array_plans_nothing(device):
    s = state()
    agree(advect, s)
    old = s.v
    planned = count_plans()
    before = old.copy()
    s.grid, s.u, s.v = Grid(9, 0.125), np.arange(8.0), np.zeros(8)
    agree(advect, s)
    agree(advect, replace(s, grid=Grid(1, 4.0)))
    assert (count_plans(), old.tolist()) == (planned, before.tolist())


def test_a_warm_call_runs_no_python():
    @at.kernel
    def shift(s, d, side):
        s.v[:] = s.u + d["by"] * side

    calls, arguments = [], (state(extra=twice), {"by": 2, "none": None}, Side.LEFT)
    plain = state(Frozen), {"by": 2.5}, Side.RIGHT
    shift(*arguments)
    shift(*plain)
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code))
    shift(*plain)
    shift(*arguments)
    sys.setprofile(None)
    assert calls == []
    assert (arguments[0].v == arguments[0].u - 2).all()


def test_a_number_that_one_form_compiles_in_is_free_in_another():
    @at.kernel
    def stride(x, by):
        x[:: by[0] if len(by) == 2 else 1] += by[0]

    agree(stride, np.zeros(8), (2, 0))
    agree(stride, np.zeros(8), (3, 0))
    agree(stride, np.zeros(8), (2,))
    planned = count_plans()
    agree(stride, np.zeros(8), (3,))
    assert count_plans() == planned


def test_a_changed_constant_or_structure_is_never_the_old_plan():
    def limit(x):
        return x + 1

    class Turned(NamedTuple):
        h: float
        n: int

    kernel = fresh(advect)
    cases = [
        (state(), Scheme.UPWIND, limit),
        (state(), Scheme.CENTRAL, limit),
        (state(), Scheme.CENTRAL, square),
        (state(extra=np.ones(8)), Scheme.CENTRAL, square),
        (state(grid=Turned(8, 0.5)), Scheme.UPWIND, limit),
    ]
    planned = count_plans()
    for _ in range(2):
        for case in cases:
            agree(kernel, *case)
    assert count_plans() == planned + len(cases)
    limit.__code__ = square.__code__
    agree(kernel, *cases[0])


def test_none_beside_plain_calls():
    @at.kernel
    def total(x, weights=None, scale=None):
        if scale is None:
            scale = 1
        return scale * (x.sum() if weights is None else x @ weights)

    x = np.arange(4.0)
    for _ in range(2):
        assert [total(x), total(x, x), total(x, x, 2), total(x, scale=0.5)] == [6, 14, 28, 3]


def test_what_a_class_gives_is_guarded_and_cannot_be_hidden():
    @dataclass
    class Gas:
        p: Any
        GAMMA = 2.0

        @property
        def half(self):
            return self.p / 2

    @at.kernel
    def energy(gas):
        return gas.GAMMA * gas.half

    assert energy(Gas(3.0)) == 3
    Gas.GAMMA = 4.0
    assert energy(Gas(3.0)) == 6
    Gas.half = property(square_of_p)
    assert energy(Gas(3.0)) == 36
    hiding = Gas(3.0)
    hiding.GAMMA = 1.0
    with pytest.raises(at.KernelError, match=r"'gas\.GAMMA' is not a field"):
        energy(hiding)


def square_of_p(self):
    return self.p**2


def test_members_that_share_memory(device):
    s = state()
    with pytest.raises(ValueError, match=r"s\.v.*s\.u|s\.u.*s\.v"):
        advect(State(s.u, s.u))


def test_updates_in_place(device):
    @at.kernel
    def update(s, f, d):
        s.u += 1
        s.v[...] = s.u
        f.u[...] += 2
        d["x"] *= s.v

    agree(update, state(), state(Frozen), {"x": np.full(8, 3.0)})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("s.u = s.u + 1", "cannot assign an attribute"),
        ("s.extra += 1", r"cannot assign 's\.extra'"),
        ("s.grid.h *= 2", r"cannot assign 's\.grid\.h'"),
        ("f.u += 1", r"also assign 'f\.u'.*update f\.u\[\.\.\.\]"),
        ("d['x'] = s.u", "cannot assign 'd\\['x'\\]'"),
        ("d['n'] += 1", "cannot assign 'd\\['n'\\]'"),
        ("s.grid[0] = 1", "a member of the Grid"),
        ("d['t'][0] += 1", "tuple"),
        ("s.u[0] = s.w", "the State 's' has no field 'w'"),
        ("s.u[0] = d['y']", "the dict 'd' has no key 'y'"),
        ("s.u[0] = d.n", r"write d\['n'\]"),
        ("s.u[0] = s is f", "`is` cannot compare"),
        ("return s", "got the State 's'"),
    ],
)
def test_what_a_kernel_cannot_do_with_them(tmp_path, line, message):
    (tmp_path / "k.py").write_text(source := f"def k(s, f, d):\n    {line}\n")
    exec(compile(source, str(tmp_path / "k.py"), "exec"), names := {})
    s = state(extra=2.0)
    with pytest.raises(at.KernelError, match=message):
        at.kernel(names["k"])(s, state(Frozen), {"x": s.v, "n": 1, "t": (s.u,)})
    assert s.u.tolist() == state().u.tolist()


def cyclic():
    s = state()
    s.extra = {"back": s}
    return s


def nested(levels, width):
    value = None
    for _ in range(levels):
        value = (value,) * width
    return value


def unset():
    del (s := state()).u
    return s


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: state(grid=Grid(8, "fine")), TypeError, r"'s\.grid\.h': expected an .* got str"),
        (lambda: state(extra={"a": (1, [2])}), TypeError, r"'s\.extra\['a'\]\[1\]'.* got list"),
        (lambda: state(extra={1: 2}), TypeError, r"'s\.extra': expected strings as keys, got 1"),
        (lambda: state(extra=state().flux), TypeError, r"'s\.extra'.* got method"),
        (lambda: state(extra=np.ones(8, ">f8")), ValueError, r"'s\.extra'.*byte order"),
        (lambda: state(extra=2**64), OverflowError, r"'s\.extra'"),
        (lambda: state(extra=np.ones(3)), IndexError, r"s\.extra"),
        (lambda: state(extra=np.ones((8, 1, 1))), (TypeError, ValueError), r"s\.extra"),
        (lambda: State(np.ones(8), np.broadcast_to(1.0, 8)), ValueError, r"'s\.v' is read-only"),
        (lambda: State(None, np.ones(8)), TypeError, r"'s\.u': expected an array here, got None"),
        (lambda: state(grid=Grid(8, None)), TypeError, r"'s\.grid\.h': expected a number here"),
        (lambda: state(extra=np.longdouble(1)), TypeError, r"'s\.extra'.* got longdouble"),
        (unset, TypeError, r"'s\.u': the field has no value"),
        (cyclic, ValueError, r"'s\.extra\['back'\]': it is 's'"),
        (lambda: nested(100_000, 1), ValueError, "16 levels"),
        (lambda: nested(15, 100), ValueError, "4096 members"),
        (lambda: (1.0,) * 10**6, ValueError, r"'s\[256\]'.*at most 256"),
    ],
)
def test_errors_name_the_member(make, kind, message):
    advect(state())
    for ask in (advect, advect.explain):
        with pytest.raises(kind, match=message):
            ask(make())


@with_fake_driver
def test_members_on_a_gpu(driver):
    s = State(*(driver.array(8, dtype="float64") for _ in range(2)))
    before = at.stats().launches
    advect(s)
    advect(s)
    assert at.stats().launches == before + 2
    with pytest.raises(ValueError, match=r"s\.v.*s\.u|s\.u.*s\.v"):
        advect(State(np.ones(8), driver.array(8, dtype="float64")))


def test_stencils_take_none():
    @at.stencil
    def keep(x, s):
        x[0] = 1

    with pytest.raises(TypeError, match="'s': expected an array or a number, got State"):
        keep(np.ones(3), state())


def test_arrays_that_python_reads():
    s = state()
    advect(State(DLPackOnly(s.u), DLPackOnly(s.v)))
    advect.py_func(expected := state())
    assert s.v.tolist() == expected.v.tolist()


def test_arrays_on_a_device(opencl):
    library, s = PyOpenCL(), state()
    there = State(library.put(s.u), library.put(s.v))
    for _ in range(2):
        advect(there)
    advect.py_func(s)
    assert there.v.events and there.v.get().tolist() == s.v.tolist()


# The limit.


@at.kernel
def chain(arrays):
    for i in at.grid(arrays[0]):
        for k in (63, 64, 127, 128, 192, len(arrays) - 1):
            arrays[k][i] += arrays[k - 1][i] + arrays[0][i]


def test_256_arrays(device):
    arrays = tuple(np.full(4, float(k)) for k in range(256))
    agree(chain, arrays)
    before = copy.deepcopy(arrays)
    assert chain.with_options(budget=0.05).tune(arrays).trials
    np.testing.assert_equal(arrays, before)


def test_256_parameters(tmp_path):
    def kernel_of(count):
        source = f"def k({', '.join(f'a{n}' for n in range(count))}):\n    a254[::a255] += a0\n"
        (tmp_path / f"k{count}.py").write_text(source)
        exec(compile(source, str(tmp_path / f"k{count}.py"), "exec"), names := {})
        return at.kernel(names["k"])

    kernel = kernel_of(256)
    for step in (2, 3):
        agree(kernel, *[1.5] * 254, np.zeros(7), step)
    with pytest.raises(ValueError, match="at most 256 arguments"):
        kernel_of(257)


def test_results_and_temporaries_past_the_64th(device):
    @at.kernel
    def reverse(arrays):
        arrays[-1][:] = arrays[-1][::-1]
        return arrays[-1] + arrays[0]

    agree(reverse, tuple(np.arange(5.0) + k for k in range(200)))


def test_each_overlap_among_many_is_seen():
    @at.kernel
    def shift(views):
        views[-1][:] = views[-2]

    for last in (0, 2, 3, 1, 3):
        memory = np.arange(12.0)
        expected = memory.copy()
        expected[last : last + 8] = expected[2:10]
        shift((*[memory[:3], memory[9:]] * 40, memory[2:10], memory[last : last + 8]))
        assert memory.tolist() == expected.tolist()


# Around the call.


def test_explain_tune_and_benchmark(device):
    s, kernel = state(n=4096), fresh(advect, budget=0.05)
    assert len(kernel.explain(s)) == 1
    report = kernel.tune(s, limit=square)
    described = ("s.u: float64[4096] C", "s.v: float64[4096] C", "s.grid.n: int", "s.grid.h: float")
    assert report.arguments == at.benchmark(kernel, s).arguments == described
    assert (s.v == 1).all()


def test_a_structure_shares_its_winner_with_plain_arguments():
    @at.kernel
    def plain(u, v, h):
        for i in at.grid(v):
            v[i] = u[i] / h

    @at.kernel
    def structured(s):
        for i in at.grid(s.v):
            s.v[i] = s.u[i] / s.grid.h

    s = state()
    ((a,), (b,)) = (
        kernel._open(arguments, Options()).call.problems
        for kernel, arguments in ((plain, (s.u, s.v, 0.5)), (structured, (s,)))
    )
    assert a.identity == b.identity


def test_compare_layouts():
    @at.kernel(tune=False)
    def scale(d):
        d["out"][...] = d["by"] * d["x"]

    rows = at.compare_layouts(scale, {"x": np.ones((8, 4)), "by": 2.0, "out": np.zeros((8, 4))})
    assert sorted(row.order for row in rows) == [(0, 1), (1, 0)]
    assert "layout of d['x'], d['out']" in repr(rows)


def test_pickles_and_executors():
    agree(advect, state())
    agree(pickle.loads(pickle.dumps(advect.with_options(block=4))), state(), Scheme.CENTRAL)
    with ThreadPoolExecutor(1) as executor:
        assert fresh(advect, executor=executor, budget=0.05).tune(state(n=4096)).trials


def test_a_member_that_is_replaced_meanwhile_outlives_the_call():
    @at.kernel(tune=False)
    def total(s):
        return s.u.sum()

    s, is_over = State(np.ones(50_000), 0), threading.Event()

    def replace_it():
        while not is_over.is_set():
            s.u = np.ones(50_000)

    total(s)
    (thread := threading.Thread(target=replace_it)).start()
    try:
        assert {total(s) for _ in range(50)} == {50_000}
    finally:
        is_over.set()
        thread.join()


def test_a_kernel_keeps_no_member_and_is_collected():
    kernel = fresh(advect)
    s = state(type("Own", (State,), {"kernel": kernel}))
    kernel(s)
    array, watch = weakref.ref(s.u), weakref.ref(kernel)
    del s
    assert array() is None
    del kernel
    if cache := getattr(inspect, "_shadowed_dict_from_mro_tuple", None):
        cache.cache_clear()  # early releases of Python 3.12 keep classes there
    gc.collect()
    assert watch() is None
