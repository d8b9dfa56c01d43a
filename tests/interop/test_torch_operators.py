"""A call is an operator to torch.compile and to PyTorch's other tracers."""

import collections
import dataclasses
import enum
import functools
import os
import subprocess
import sys
import warnings
from importlib import import_module

import numpy as np
import pytest
from conftest import import_framework
from dialects import Dialect
from plain_kernels import TUNED, fresh, gather, increment, scale

import autotune as at


@at.kernel
def curvature(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] - 2 * u[1:-1, 1:-1], u.sum()


@at.kernel
def diffuse(u, steps, *, rate=0.1):
    for _ in range(steps):
        u[1:-1] += rate * (u[2:] + u[:-2] - 2 * u[1:-1])


@at.kernel
def halve(x):
    count = 0
    while np.abs(x).max() > 0.1:
        x *= 0.5
        count += 1
    return count


@at.kernel
def bump_then_read(a, b, out):
    a += 1
    out[:] = 2 * b


class Mode(enum.Enum):
    ON, OFF = 1, 2


@dataclasses.dataclass
class State:
    x: object
    mode: Mode
    nothing: None = None


Pair = collections.namedtuple("Pair", "first second")


def square(x):
    return x * x


@at.kernel
def structured(state, outputs, pair, helper):
    if state.mode is Mode.ON:
        outputs["y"][:] = helper(state.x) + pair.first[0] * pair.second
    return None, (state.x + 1,)


def doubling(function):
    @functools.wraps(function)
    def wrapper(x):
        return function(2 * x) + 1

    return wrapper


@at.kernel
@doubling
def wrapped(x):
    return 3 * x


class Model:
    factor = 3

    def __init__(self):
        self.held = curvature

    @at.kernel
    def apply(self, x):
        return self.factor * x


def overlapping(x):
    y, out = x * 2, x.new_empty(x[1:].shape)
    bump_then_read(y[1:], y[:-1], out)
    return y, out


def uses(model):
    return {
        "a written temporary": lambda x: (scale(x + 1, out := x.new_empty(x.shape)), out - x)[1],
        "the kernel itself": increment,
        "a written view": lambda x: diffuse(x.T[1:], 2),
        "results": lambda x: curvature(x.T)[0] + curvature(x)[1],
        "overlap": overlapping,
        "a number from the host": lambda x: x + halve(x),
        "structures": lambda x: structured(
            State(x * 2, Mode.ON), {"y": x}, Pair((1.5, 2), 3), square
        ),
        "NumPy's scalars": lambda x: diffuse(x, np.int32(2), rate=np.float32(0.3)),
        "pure": lambda x: diffuse.pure(x, 2),
        "options": lambda x: scale.with_options(fastmath=True)(x * 3, x),
        "a method": lambda x: model.apply(x),
        "an attribute": lambda x: model.held(x),
        "a wrapper": lambda x: wrapped(x),
    }


def check(pytorch, compiled, plain, x, *more):
    """Results and writes alike."""
    y = x.clone()
    pytorch.torch.testing.assert_close((compiled(x, *more), x), (plain(y, *more), y))


@pytest.mark.parametrize("use", uses(None))
def test_a_call_is_part_of_the_graph(pytorch, use):
    function = uses(Model())[use]
    compiled = pytorch.compile(function)
    for _ in range(2):
        check(pytorch, compiled, function, pytorch.random(5, 6))
    assert pytorch.graphs == 1


def test_inductor_keeps_views_and_copies_apart(pytorch):
    """Each of these goes wrong in silence if the operator just says which tensors it writes."""
    torch = pytorch.torch

    def function(x, inside, whole, z):
        increment(row := x[1].clone())
        increment(x[2, 1:])
        old = inside.clone()
        increment(inside)
        bump_then_read(whole, whole.clone(), first := torch.empty_like(whole))
        bump_then_read(y := x * 2, y.detach(), second := torch.empty_like(x))
        increment(z)
        return row * 2, old + inside, first, second

    def outcome(function):
        x = torch.arange(60.0, device=pytorch.device).view(10, 6)
        given = x[:5].clone(), x[3:], x[6:].clone(), x[0] * 1j
        return function(*given), given

    options = {"cpp.vec_isa_ok": False, "cpp_cache_precompile_headers": False}  # those take long
    with warnings.catch_warnings(action="ignore"):
        got = outcome(torch.compile(function, fullgraph=True, dynamic=True, options=options))
    torch.testing.assert_close(got, outcome(function))


def test_arguments_and_new_tensors_are_written_in_place(pytorch):
    schemas = []

    def compiler(graph, inputs):
        schemas.extend(x.args[0]._schema for x in graph.graph.nodes if "auto_func" in x.name)
        return graph

    def function(x):
        scale(x[1:], out := pytorch.torch.empty_like(x[1:]))
        increment(out)
        increment(x)
        increment(x[1:])
        return out

    backend = import_module("torch._dynamo.backends.common").aot_autograd(fw_compiler=compiler)
    compiled = pytorch.torch.compile(function, fullgraph=True, backend=backend)
    with warnings.catch_warnings(action="ignore"):
        check(pytorch, compiled, function, pytorch.random(5))
    assert [each.is_mutable for each in schemas] == [True] * 3, "all but the view"


def test_a_number_that_no_guard_can_see_may_choose_what_is_written(pytorch):
    @at.kernel
    def either(x, y, test):
        (x if test > 0.5 else y)[:] = test

    def function(x, test):
        either(x, y := x * 2, test)
        return y

    compiled = pytorch.compile(function)
    for test in np.float32([0.1, 0.9]):
        check(pytorch, compiled, function, pytorch.random(3), test)


def test_a_raw_kernel_is_part_of_the_graph(pytorch, raw):
    saxpy = pytorch.raw(raw).saxpy()

    def function(x):
        saxpy(2.0, x + 1, x)
        return saxpy.pure(3.0, x, x)[0] + 1

    compiled = pytorch.compile(function, dynamic=True)
    for size in (40, 41, 100):
        check(pytorch, compiled, function, pytorch.random(size).float())
    assert pytorch.graphs == 1


def test_one_graph_serves_all_sizes_and_numbers(pytorch):
    def function(x, steps, rate):
        diffuse(x, steps, rate=rate)
        return curvature(x)[0] * 2

    compiled = pytorch.compile(function, dynamic=True)
    for n in (9, 12, 33, 64):
        check(pytorch, compiled, function, pytorch.random(n, n + 3), n - 2, 1 / n)
    assert pytorch.graphs == 1


def test_a_graph_serves_only_the_calls_that_are_like_its_own(pytorch):
    @at.kernel
    def moody(x, n):
        if len(x) > 10:
            return x[n:] * 2
        x[:] = n
        return x[:2] * 3

    compiled = pytorch.compile(lambda x, n: moody(x, n) + 1, dynamic=True)
    for size, n in [(20, 3), (30, 5), (8, 3), (20, 25), (20, -4)]:
        check(pytorch, compiled, lambda x, n: moody(x, n) + 1, pytorch.random(size), n)


def test_a_change_of_what_a_kernel_captures_is_followed(pytorch):
    start = 1

    @at.kernel
    def tail(x):
        return x[start:] * 2

    def advance(x):
        nonlocal start
        start += 1
        return tail(x)

    x, compiled = pytorch.random(9), pytorch.compile(lambda x: tail(x) + 1)
    for start in (1, 1, 3):
        assert len(compiled(x)) == 9 - start
    assert pytorch.graphs == 2
    assert len(pytorch.compile(advance, fullgraph=False)(x)) == 5


def test_what_the_compiled_function_stores_is_seen(pytorch):
    model, table, x = Model(), np.ones(2), pytorch.random(3)

    @at.kernel
    def look_up(x):
        return table[1] * x

    def attribute(x):
        model.factor = 5
        return model.apply(x)

    def instance(x):
        new = Model()
        new.factor = 5
        return new.apply(x)

    def element(x):
        table[1] = 5
        return look_up(x)

    @at.kernel
    def apply(f, x):
        return f(x)

    def helper(x):
        def times(x):
            return 5 * x

        return apply(times, x)

    def kernel(x):
        @at.kernel
        def times(x):
            return 5 * x

        return times(x)

    for function in (attribute, instance, element, helper, kernel):
        assert pytorch.compile(function, fullgraph=False)(x).tolist() == (5 * x).tolist()


def test_errors_keep_their_types_or_name_their_cause(pytorch):
    x = pytorch.random(4)
    with pytest.raises(ValueError, match="broadcast"):
        pytorch.compile(lambda x: bump_then_read(x, x, x[1:]), fullgraph=False)(x)
    with pytest.raises(RuntimeError, match=r"ValueError.*broadcast"):
        pytorch.compile(lambda x: bump_then_read(x, x, x[2:]))(x)


def test_a_fault_arrives(pytorch):
    @at.kernel
    def positive(x):
        for i in at.grid(x):
            assert x[i] > 0, "negative"

    x, index = pytorch.random(4), pytorch.put(np.array([0, 1, 2, 9]))
    with pytest.raises(IndexError, match="out of bounds"):
        pytorch.compile(lambda x: gather(x + 1, index, x))(x)
        at.synchronize()
    with pytest.raises(AssertionError, match="negative"):
        pytorch.compile(lambda x: (positive(x - 9), x + 1)[1])(x)
        at.synchronize()


def test_tuning_waits_for_real_tensors(pytorch, spent, tmp_path):
    kernel, x = fresh(increment, cache_dir=tmp_path, budget=0.2), pytorch.random(TUNED)
    with pytorch.torch._subclasses.FakeTensorMode() as mode:
        kernel(mode.from_tensor(x))
    assert not any(spent())
    compiled = pytorch.compile(kernel)
    for _ in range(3):
        check(pytorch, compiled, lambda x: (x.add_(1), None)[1], x)
    assert spent().searches == 1


@pytest.mark.parametrize("requires_grad", [False, True])
@pytest.mark.parametrize("tracer", ["export", "make_fx"])
def test_a_traced_graph_runs_and_has_gradients(pytorch, tracer, requires_grad):
    torch = pytorch.torch

    class Module(torch.nn.Module):
        def forward(self, x):
            diffuse(x := x * 2, 2)
            return curvature(x)[0]

    sizes, example = (
        [{0: torch.export.Dim.AUTO}],
        pytorch.random(8, 6).requires_grad_(requires_grad),
    )
    if tracer == "export":
        graph = torch.export.export(Module(), (example,), dynamic_shapes=sizes).module()
    else:
        graph = make_fx(Module(), example, tracing_mode="symbolic")
    x = pytorch.random(11, 6).requires_grad_()
    got, expected = (torch.autograd.grad(f(x).sin().sum(), x) for f in (graph, Module()))
    torch.testing.assert_close(got, expected)


def make_fx(function, *args, **settings):
    return import_module("torch.fx.experimental.proxy_tensor").make_fx(function, **settings)(*args)


def operators_in(graph):
    return [x.target for x in graph.graph.nodes if getattr(x.target, "namespace", "") == "autotune"]


def test_pytorch_finds_no_fault_with_an_operator(pytorch):
    x = pytorch.random(6, 7)
    for function in (lambda x: curvature(x), lambda x: increment(x)):
        (operator,) = operators_in(make_fx(function, x))
        assert set(pytorch.torch.library.opcheck(operator, ([x],)).values()) == {"SUCCESS"}


def test_a_graph_that_has_no_guards_raises_rather_than_go_wrong(pytorch):
    start = 1

    @at.kernel
    def tail(x):
        return x[start:] * 2

    graph = make_fx(lambda x: tail(x), x := pytorch.random(5))
    start = 2
    with pytest.raises(RuntimeError, match="tail would write or return something other"):
        graph(x)


def test_only_what_needs_no_host_may_be_in_a_graph_of_the_gpu(nvrtc):
    """Fake tensors need no GPU."""
    torch = import_framework("torch")
    with at.configure(device="sm_90"), torch._subclasses.FakeTensorMode():
        x, index = torch.empty(64, device="cuda"), torch.empty(64, device="cuda", dtype=torch.int64)
        saxpy, seen = Dialect("cuda").saxpy(), []

        class Recorder(import_module("torch.utils._python_dispatch").TorchDispatchMode):
            def __torch_dispatch__(self, operator, types, args, kwargs=None):
                if operator.namespace == "autotune":
                    seen.append(torch.Tag.cudagraph_unsafe not in operator.tags)
                return operator(*args, **kwargs or {})

        @at.kernel
        def waits(x):
            if x.sum() > 0:
                x += 1

        y = torch.empty(64, device="cuda")
        with Recorder():
            diffuse(x, 3), saxpy(2.0, x, y), gather(x, index, y), waits(x)
    assert seen == [True, True, False, False]


SCRIPT = """
import os, sys
import autotune as at

@at.kernel
def times(x):
    return x * N

@at.kernel
def tail(x):
    return x[N:] + 1

assert "torch" not in sys.modules
import torch._inductor.compile_fx

torch._inductor.config.cpp.vec_isa_ok = False  # to find out takes half a minute
for N in (1, 2):
    if os.fork() == 0:  # a process that has never called a kernel
        for function in (lambda x: times(times(x)), lambda x: tail(tail(x))):
            result = torch.compile(function, fullgraph=True)(torch.arange(5))
            hits = torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"]
            print(result.tolist(), hits, flush=True)
        os._exit(0)
    os.wait()
"""


def test_inductors_caches_serve_no_other_kernel(tmp_path):
    """PyTorch comes after the kernels. Only `times` keeps its shapes, and so may keep its graph."""
    import_framework("torch")
    (script := tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
    environment |= {"PYTHONPATH": os.pathsep.join(sys.path), "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    lines = ["[0, 1, 2, 3, 4] 0", "[4, 5, 6] 0", "[0, 4, 8, 12, 16] 1", "[6] 1"]
    assert done.stdout.splitlines() == lines, done.stderr


# On a GPU alone.


@pytest.mark.parametrize("dynamic", [False, True], ids=["cuda-static", "cuda-dynamic"])
def test_calls_replay_in_graphs(torch, dynamic, spent):
    """Cold, with temporaries, results, a raw kernel and gradients."""
    torch.compiler.reset()
    saxpy, smooth = Dialect("cuda").saxpy(), fresh(diffuse, budget=0.3)

    def function(x, y):
        saxpy(2.0, y + 1, z := torch.zeros_like(y))
        smooth(u := x * z, 5)
        return curvature(u)[0].square().sum()

    def outcome(function, seed):
        generator = torch.Generator("cuda").manual_seed(seed)
        x, y = (torch.rand(1024, 1030, device="cuda", generator=generator) for _ in range(2))
        loss = function(x.requires_grad_(), y)
        loss.backward()
        return loss.item(), x.grad.clone()

    compiled = torch.compile(function, fullgraph=True, mode="reduce-overhead", dynamic=dynamic)
    got = [outcome(compiled, 0)]
    assert spent().searches
    got += [outcome(compiled, seed) for seed in (1, 2)]
    assert not spent().searches
    got += [outcome(compiled, seed) for seed in (3, 4)]
    assert not spent().launches, "a replay does not reach the core"
    expected = [outcome(function, seed) for seed in range(5)]
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"], ids="cuda-{}".format)
def test_a_fault_arrives_at_the_next_call(torch, mode):
    torch.compiler.reset()
    kernel = fresh(gather)

    @torch.compile(fullgraph=True, mode=mode)
    def function(x, index):
        kernel(x + 1, index, out := torch.empty_like(x))
        return out * 2

    x, index = torch.zeros(4, device="cuda"), torch.arange(4, device="cuda")
    for _ in range(4):
        assert function(x, index).tolist() == [2] * 4
    function(x, index + 1)
    torch.cuda.synchronize()
    with pytest.raises(IndexError, match="an earlier launch failed"):
        function(x, index)


@pytest.mark.parametrize("mode", [None, "default", "reduce-overhead"], ids="cuda-{}".format)
def test_forward_and_backward_keep_to_a_side_stream(torch, mode):
    torch.compiler.reset()
    kernel = fresh(scale, tune=False)

    def function(x):
        kernel(x * x, out := torch.empty_like(x), 3)
        return out

    function = torch.compile(function, fullgraph=True, mode=mode) if mode else function
    with torch.cuda.stream(torch.cuda.Stream()):
        for value in range(1, 6):
            x = torch.zeros(1 << 16, device="cuda")
            torch.cuda._sleep(20_000_000)  # a launch on another stream would overtake the fill
            out = function(x.fill_(value).requires_grad_())
            torch.cuda._sleep(20_000_000)
            (gradient,) = torch.autograd.grad(out, x, torch.full_like(x, 2))
            assert out.unique().tolist() == [3 * value**2]
            assert gradient.unique().tolist() == [12 * value]
            del out, gradient
