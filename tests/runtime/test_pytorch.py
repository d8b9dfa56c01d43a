"""Tensors are read safely, and PyTorch learns what a kernel does to them."""

import warnings
from importlib import import_module

import numpy as np
import pytest
from libraries import Torch
from numpy.testing import assert_array_equal
from plain_kernels import add, fresh, gather, increment, scale

import autotune as at
from autotune import _core
from autotune.runtime.arrays import DTYPES


@pytest.fixture(autouse=True)
def compile_once(cache_dir, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "pytorch"))


@pytest.fixture(params=["cpu", "cuda"])
def tensors(request):
    library = Torch(request.param)
    at.layout(library.put(np.ones(1)))  # from here on, the core reads tensors itself
    return library


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_tensors_whose_memory_is_not_their_value_are_refused(tensors):
    torch, z = tensors.torch, tensors.put(np.arange(4) * 1j)
    out = tensors.put(np.zeros(4, complex))
    scale(z, out)
    for x, cause in [
        (z.conj(), "conjugate"),
        (z.conj().imag, "negative"),
        (torch.ones(4).to_sparse(), "dense"),
        (torch.ones(4, device="meta"), "meta"),
        (torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]), "dense"),
        (torch.ones(4).to_mkldnn(), "dense"),
        (torch.ones([1] * 13), "at most 12 axes"),
        (torch._efficientzerotensor(4, device=tensors.device), "no memory"),
    ]:
        with pytest.raises(ValueError, match=f"'x'.*{cause}"):
            scale(x, out)
    assert_array_equal(tensors.get(out), np.arange(4) * 2j)


def test_the_core_reads_tensors_without_python(tensors, monkeypatch):
    torch = tensors.torch
    if torch.__version__ < "2.10":
        pytest.skip("this PyTorch's C interface lacks some of what the core asks")
    monkeypatch.delattr("autotune.runtime.arrays._describe")
    for name in DTYPES:
        x = torch.empty(3, 5, dtype=getattr(torch, name), device=tensors.device).T[1:]
        view = _core.read(x, "x")
        assert (view.offset, view.shape, view.strides) == (x.data_ptr(), (4, 3), (1, 5))
        assert (view.dtype, view.place[0]) == (name, tensors.device)
    weights = torch.nn.Parameter(tensors.put(np.zeros(())))
    with torch.no_grad():
        assert _core.read(weights, "x").offset == weights.data_ptr()


def test_bfloat16_tensors(tensors):
    x = tensors.put(np.arange(100)).bfloat16()
    increment(x)
    assert x.tolist() == list(range(1, 101))


@pytest.fixture(params=["plain", "subclass"])
def wrap(request, tensors):
    """The core reads a plain tensor, and Python a subclass."""
    subclass = type("Subclass", (tensors.torch.Tensor,), {})
    return lambda x: x if request.param == "plain" else x.as_subclass(subclass)


def test_pytorch_for_rocm_is_refused(monkeypatch):
    torch = Torch("cpu").torch

    class OnAmd(torch.Tensor):
        device = torch.device("cuda:0")

    monkeypatch.setattr(torch.version, "hip", "7.0")
    with pytest.raises(ValueError, match=r"'x'.*AMD.*ROCm"):
        increment(torch.ones(4).as_subclass(OnAmd))
    monkeypatch.undo()  # or the core would remember it


# Tensors without memory


def wrapper(torch, step, x):
    class Wrapper(torch.Tensor):
        def __new__(cls, inner):
            where = {"storage_offset": inner.storage_offset(), "device": inner.device}
            self = cls._make_wrapper_subclass(cls, inner.shape, inner.stride(), **where)
            self.inner = inner
            return self

        @classmethod
        def __torch_dispatch__(cls, operator, types, args, kwargs=None):
            return cls(operator(args[0].inner, *args[1:], **kwargs or {}))

    step(Wrapper(x))


def make_fx(*args, **kwargs):
    return import_module("torch.fx.experimental.proxy_tensor").make_fx(*args, **kwargs)


def export(torch, step, x):
    module = type("Module", (torch.nn.Module,), {"forward": lambda self, x: step(x)})
    return torch.export.export(module(), (x,), strict=False).module()


STAND_INS = {
    "fake": lambda torch, step, x: step(torch._subclasses.FakeTensorMode().from_tensor(x)),
    "wrapper": wrapper,
    "fx": lambda torch, step, x: torch.fx.symbolic_trace(step),
    "functionalize": lambda torch, step, x: torch.func.functionalize(step)(x),
    "vmap": lambda torch, step, x: torch.vmap(step)(x.expand(3, -1)),
    "grad": lambda torch, step, x: torch.func.grad(lambda x: step(x.detach()))(x),
    "jvp": lambda torch, step, x: torch.func.jvp(step, (x,), (x,)),
}


@pytest.mark.filterwarnings("ignore:.*jit.script.* is deprecated")
@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("kind", STAND_INS)
def test_stand_ins_and_their_slices_are_refused(tensors, kind, start, capfd):
    x, out = tensors.put(np.ones(8, "float32")), tensors.put(np.zeros(4, "float32"))
    scale(x[start : start + 4], out)
    with pytest.raises((ValueError, TypeError), match=r"argument 'x'.*no memory"):
        STAND_INS[kind](tensors.torch, lambda x: scale(x[start : start + 4], out), x)
    assert "aoti" not in capfd.readouterr().err, "PyTorch's C interface logs its failures"


@pytest.mark.parametrize("left", [0, 8, 119])
def test_a_storage_that_was_freed_or_shrunk_is_refused(tensors, wrap, left):
    whole = tensors.put(np.zeros(16)).clone()
    views = [wrap(each) for each in (whole[:15], whole[2::4], whole.view(4, 4).T[:3], whole[14])]
    whole.untyped_storage().resize_(120)
    for x in views:
        assert at.layout(x).shape == x.shape
    whole.untyped_storage().resize_(left)
    for x in views:
        with pytest.raises(ValueError, match=f"'x'.*no memory.*need 120 bytes.*has {left}"):
            increment(x)


# The version counter


def test_only_writes_move_the_version(tensors, wrap):
    x, whole = tensors.put(np.ones(4)), tensors.put(np.zeros(9))
    kernel, arguments = fresh(scale), (wrap(x), wrap(whole[1::2]))
    kernel.explain(*arguments)
    for calls in range(3):
        assert (x._version, whole._version) == (0, calls)
        kernel(*arguments)


def test_backward_notices_that_a_saved_tensor_was_overwritten(tensors):
    weight, x = tensors.put(np.ones(4)).requires_grad_(), tensors.put(np.full(4, 3.0))
    loss = (weight * x).sum()
    scale(x, x.clone())
    loss.backward(retain_graph=True)
    assert_array_equal(tensors.get(weight.grad), 3)
    increment(x.detach()[2:])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_launch_that_fails_half_way_moves_the_version(tensors, wrap):
    out = tensors.put(np.zeros(2))
    with pytest.raises(IndexError):
        gather(tensors.put(np.ones(4)), tensors.put(np.array([0, 9])), wrap(out))
        at.synchronize()
    assert out._version == 1


def test_a_raw_kernel_moves_the_version_unless_the_pointer_is_const(raw):
    torch = Torch("cpu").torch
    x, y = torch.ones(64), torch.zeros(64)
    raw.saxpy().with_options(tune=False)(2.0, x, y)
    assert (x._version, y._version, y.sum()) == (0, 1, 128)


def test_inference_tensors_have_no_version_to_move(tensors, wrap):
    ordinary = tensors.put(np.zeros(4))
    with tensors.torch.inference_mode():
        x = wrap(tensors.put(np.zeros(4)))
        increment(x)
        increment(ordinary)
    increment(x)
    assert (x.tolist(), ordinary._version) == ([2] * 4, 1)


# Tracers and modes


def jit_trace(torch, step, x):
    """By its private name, which newer versions still have."""
    return torch.jit._trace.trace(step, x, check_trace=False)


TRACERS = {
    "make_fx": lambda torch, step, x: make_fx(step)(x),
    "pre-dispatch": lambda torch, step, x: make_fx(step, pre_dispatch=True)(x),
    "export": export,
    "jit": jit_trace,
}


@pytest.mark.filterwarnings("ignore:Converting a tensor", "ignore:.*jit.trace.* is deprecated")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_tracer_cannot_drop_a_kernel(tracer):
    """With a NumPy array among its arguments, it can be no operator."""
    torch, kernel = Torch("cpu").torch, fresh(add)
    state, x, ones = torch.zeros(4), torch.ones(4), np.ones(4, "float32")
    for calls in range(2):  # cold, then warm
        with pytest.raises(ValueError, match=r"'x'.*tracing.*kernel add"):
            TRACERS[tracer](torch, lambda x: (kernel(state, ones, state), x + 1)[1], x)
        assert state.tolist() == [calls] * 4
        kernel(state, ones, state)


@pytest.mark.filterwarnings("ignore:.*jit.trace.* is deprecated")
@pytest.mark.parametrize("tracer", [*TRACERS, "fullgraph"])
def test_a_kernel_in_a_custom_operator_is_traced(tensors, tracer):
    torch = tensors.torch

    @torch.library.custom_op("autotune_tests::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        scale(x, out := torch.empty_like(x))
        return out

    twice.register_fake(lambda x: torch.empty_like(x))
    if tracer == "fullgraph":
        graph = torch.compile(lambda x: twice(x) + 1, fullgraph=True, backend="aot_eager")
    else:
        graph = TRACERS[tracer](torch, lambda x: twice(x) + 1, tensors.put(np.zeros(3)))
    assert graph(tensors.put(np.arange(3.0))).tolist() == [1, 3, 5]


@pytest.mark.filterwarnings("ignore:Converting a tensor", "ignore:.*jit.trace.* is deprecated")
def test_jit_trace_records_an_autograd_function_whole(tensors):
    class Twice(tensors.torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            scale(x, out := x.clone())
            return out

    with pytest.warns(RuntimeWarning, match="jit.trace does not see the kernel scale"):
        graph = jit_trace(tensors.torch, lambda x: Twice.apply(x), tensors.put(np.zeros(3)))
    assert graph(tensors.put(np.arange(3.0))).tolist() == [0, 2, 4]


def test_another_dispatch_mode_sees_an_operator_or_gets_a_warning(tensors, wrap):
    seen = []

    class Recorder(import_module("torch.utils._python_dispatch").TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args, kwargs=None):
            seen.append(operator.name())
            return operator(*args, **kwargs or {})

    x = wrap(tensors.put(np.zeros(4)))
    with Recorder():
        increment(x)
    assert [each.partition("_")[0] for each in seen] == ["autotune::increment"]
    with Recorder(), pytest.warns(match="Recorder does not see the kernel scale") as caught:
        scale(np.ones(4), tensors.torch.ones(4))
    assert [each.filename for each in caught] == [__file__]
    with warnings.catch_warnings(action="error"), tensors.torch.device(tensors.device):
        increment(x)
    assert x.tolist() == [2] * 4
