"""Autograd records a call, in plain code and in compiled code alike."""

import dataclasses
import gc
import weakref

import numpy as np
import pytest
from plain_kernels import fresh, gather, scale

import autotune as at


@at.kernel
def react(u, rate):
    u[1:-1] += rate * np.sin(u[2:]) * u[:-2]
    return (u * u).sum()


@at.kernel
def step(u, v, speed):
    for i in at.grid(v, halo=1):
        v[i] = 2 * u[i] - v[i] + speed[i] * (u[i - 1] - 2 * u[i] + u[i + 1])


@at.kernel
def square_into(x, out):
    out[:] = x * x + out


def reacted(u, rate):
    u = u.clone()
    return u, react(u, rate)


def overwritten(x, out):
    scale(x, out := out * 3, 1.5)
    return out


def through_views(u, rate):
    u = u * 1
    react(u[1:], rate)
    square_into(u[:2], u[3:5])
    square_into(u[0:6:2], u[1:6:2])
    return u


def overlapping(u):
    u = u * 1
    square_into(u[:-1], u[1:])
    square_into(u, u)
    return u


def two_buffers(u, speed):
    u, v, speed = u * 1, u.new_zeros(u.shape), speed * speed
    for _ in range(3):
        step(u, v, speed)
        u, v = v, u
    return u


@dataclasses.dataclass(frozen=True)
class State:
    u: object
    count: object


@at.kernel
def structured(state, terms, *, weight=2.0):
    state.u[:] *= terms["a"][0] * terms["a"][1] * weight
    state.count[:] += 1
    return None, (state.u + 1, state.u.sum()), state.count.sum()


def with_structures(u, a):
    state = State(u * 1, u.new_zeros(2).long())
    _, (more, _unused), _ = structured(state, {"a": (a, 0.5)}, weight=3.0)
    return state.u, more


VECTOR, NUMBER = (6,), ()
USES = {
    "in place, with a result": (reacted, VECTOR, NUMBER),
    "pure": (lambda u, rate: react.pure(u, rate), VECTOR, NUMBER),
    "an unused output": (lambda u: react.pure(u, 0.5)[1], VECTOR),
    "an old value that is lost": (overwritten, VECTOR, VECTOR),
    "views": (through_views, VECTOR, NUMBER),
    "overlap": (overlapping, VECTOR),
    "inputs overwritten later": (two_buffers, VECTOR, VECTOR),
    "structures": (with_structures, VECTOR, VECTOR),
}


@pytest.mark.parametrize("use", USES)
def test_gradients_equal_finite_differences(pytorch, use):
    function, *shapes = USES[use]
    inputs = [pytorch.random(*shape).requires_grad_() for shape in shapes]
    assert pytorch.torch.autograd.gradcheck(function, inputs, nondet_tol=1e-12)


@pytest.mark.parametrize("use", USES)
def test_compiled_gradients_equal_plain_ones(pytorch, use):
    torch, (function, *shapes) = pytorch.torch, USES[use]
    inputs = [pytorch.random(*shape).requires_grad_() for shape in shapes]

    def outcome(function):
        outputs = function(*inputs)
        loss = sum(x.sin().sum() for x in (outputs if type(outputs) is tuple else [outputs]))
        return outputs, torch.autograd.grad(loss, inputs, materialize_grads=True)

    torch.testing.assert_close(outcome(pytorch.compile(function)), outcome(function))


def test_a_compiled_function_may_write_its_argument(pytorch):
    rate = pytorch.random().requires_grad_()

    def gradients(function):
        u = pytorch.torch.linspace(0, 1, 9, device=rate.device, dtype=rate.dtype).requires_grad_()
        function(new := u * 1, rate)
        return new, pytorch.torch.autograd.grad((new * new).sum(), (u, rate))

    pytorch.torch.testing.assert_close(gradients(pytorch.compile(react)), gradients(react))


def test_one_graph_has_the_gradients_for_all_sizes(pytorch):
    compiled = pytorch.compile(two_buffers, dynamic=True)
    for size in (20, 33, 64):
        inputs = [pytorch.random(size).requires_grad_() for _ in range(2)]
        got, expected = (
            pytorch.torch.autograd.grad(each(*inputs).sum(), inputs)
            for each in (compiled, two_buffers)
        )
        pytorch.torch.testing.assert_close(got, expected)
    assert pytorch.graphs == 1


def test_what_pytorch_may_not_overwrite_is_left_alone(pytorch):
    torch, x = pytorch.torch, pytorch.random(4).requires_grad_()
    with torch.inference_mode():
        frozen = pytorch.random(4)
    for out, cause in [
        (pytorch.random(4).requires_grad_(), "^a leaf Variable"),
        (pytorch.random(5).requires_grad_()[1:], "view of a leaf Variable"),
        (pytorch.random(2, 4).unbind()[0], "multiple views"),
        (frozen, "inference tensor"),
    ]:
        before = out.tolist()
        with pytest.raises(RuntimeError, match=cause):
            scale(x, out)
        assert out.tolist() == before


def test_nothing_is_recorded_without_grad_mode(pytorch):
    torch = pytorch.torch
    for mode in (torch.no_grad, torch.inference_mode):
        weights = torch.nn.Parameter(torch.ones(4, device=pytorch.device))
        with mode():
            assert not react(weights, 0.0).requires_grad
            scale(weights, weights)
        assert weights.tolist() == [2] * 4
        assert weights.is_leaf


def test_backward_notices_that_an_input_has_changed(pytorch):
    x = pytorch.random(6).requires_grad_() * 1
    _, total = react.pure(x, 0.5)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_only_what_the_adjoint_reads_is_saved(pytorch):
    def saved_by(function, *inputs):
        saved = {}
        with pytorch.torch.autograd.graph.saved_tensors_hooks(
            lambda x: saved.setdefault(x.data_ptr(), x), lambda x: x
        ):
            function(*inputs)
        return len(saved)

    def steps(u, v, speed):
        for _ in range(4):
            step(u, v, speed)
            u, v = v, u

    def tracked():
        return pytorch.random(8).requires_grad_().clone()

    assert saved_by(scale, tracked(), tracked()) == 0
    assert saved_by(steps, tracked(), tracked(), pytorch.random(8)) == 1
    assert saved_by(steps, tracked(), tracked(), tracked()) == 4 + 1


def test_a_graph_frees_its_tensors_without_the_collector(pytorch):
    rate = pytorch.random().requires_grad_()
    reacted(pytorch.random(6), rate)[1].backward()
    gc.disable()
    try:
        u, total = reacted(pytorch.random(6), rate)
        total.backward()
        memory = weakref.ref(u.untyped_storage())
        del u
        assert memory() is None
    finally:
        gc.enable()


def test_a_gather_and_a_number_from_the_host(pytorch):
    @at.kernel
    def counted(x, index, out):
        gather(x, index, out)
        return 2 * len(out)

    x, out = pytorch.random(3).requires_grad_(), pytorch.random(4)
    assert counted(x, pytorch.put(np.array([2, 0, 2, 2])), out) == 8
    out.sum().backward()
    assert x.grad.tolist() == [1, 0, 3]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_captured_value_must_last_until_backward(pytorch, is_compiled):
    factor = 2

    @at.kernel
    def times(x):
        return factor * x

    function = pytorch.compile(times) if is_compiled else times
    x = pytorch.random(3).requires_grad_()
    early = function(x).sum()
    factor = 3
    with pytest.raises(RuntimeError, match=r"times has other code or captured values"):
        early.backward()
    function(x).sum().backward()
    assert x.grad.tolist() == [3] * 3


@pytest.mark.filterwarnings("ignore:.*jit.script.* is deprecated")
def test_what_has_no_derivative_is_refused(pytorch):
    torch, x = pytorch.torch, pytorch.random(6).requires_grad_()
    with pytest.raises(RuntimeError, match=r"react.* has no second derivatives"):
        torch.autograd.grad(react.pure(x, 0.5)[1], x, create_graph=True)
    with pytest.raises(at.KernelError, match="complex"):
        scale(x, pytorch.random(6) * 1j)
    with pytest.raises(ValueError, match=r"'x'.*all its arrays are tensors"):
        scale(x.cpu(), np.zeros(6))
    scale(x.detach(), out := pytorch.random(6))
    with torch.autograd.forward_ad.dual_level(), pytest.raises(ValueError, match=r"'x'.*tangent"):
        scale(torch.autograd.forward_ad.make_dual(x.detach(), out), out.clone())


def test_a_raw_kernel_has_no_gradient(pytorch, raw):
    saxpy = pytorch.raw(raw).saxpy()
    x, y = pytorch.random(8).float().requires_grad_(), pytorch.random(8).float()
    for function in (saxpy, saxpy.pure, pytorch.compile(saxpy, fullgraph=False)):
        with pytest.raises(ValueError, match=r"'x'.*requires grad.*raw kernel"):
            function(2.0, x, y)


def test_integer_results_need_no_derivative(pytorch):
    @at.kernel
    def signs(x, out):
        out[:] = x > 0

    x, out = pytorch.random(5).requires_grad_(), pytorch.put(np.zeros(5, "int8"))
    signs(x, out)
    assert out.tolist() == (x > 0).tolist()


def test_a_kernel_is_explained_for_tensors_that_require_grad(pytorch):
    x = pytorch.random(5).requires_grad_()
    assert len(fresh(scale).explain(x, x * 1)) == 1
