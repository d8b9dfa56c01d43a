"""Inside torch.compile, what is no part of a graph runs as plain Python between two of them."""

import warnings

import numpy as np
import pytest
from libraries import Torch
from plain_kernels import fresh, scale

import autotune as at


class Scaler:
    factor = 2

    @at.kernel
    def apply(self, x, out):
        for p in at.grid(out):
            out[p] = self.factor * x[p]


def configured(kernel, x, out):
    with at.configure(tune=False):
        kernel(x, out)


def through_numpy(kernel, x, out):
    kernel(np.ones(4), twos := np.zeros(4))
    out += x * float(twos[0])


USES = {
    "call": lambda kernel, x, out: kernel(x, out=out),
    "configure": configured,
    "numpy": through_numpy,
}


@pytest.fixture(params=["cpu", "cuda"])
def tensors(request):
    library = Torch(request.param)
    library.torch.compiler.reset()
    return library


def check_compiled(tensors, use, backend):
    """`use(x, out)` doubles x, and its first call is inside the compiled function."""
    torch = tensors.torch

    @torch.compile(backend=backend)
    def step(x):
        out = torch.zeros_like(x)
        use(x + 1, out)
        return out - x

    for start in (0, 10):
        x = np.arange(start, start + 4, dtype="float32").reshape(2, 2)
        with warnings.catch_warnings(record=True, action="always") as caught:
            assert step(tensors.put(x)).tolist() == (x + 2).tolist()
        assert [each for each in caught if "autotune" in str(each.message)] == []


@pytest.mark.parametrize("use", USES)
def test_a_first_use(tensors, use):
    kernel = fresh(scale)
    check_compiled(tensors, lambda x, out: USES[use](kernel, x, out), "aot_eager")


def test_a_first_call_of_a_method(tensors):
    scaler = Scaler()
    check_compiled(tensors, lambda x, out: scaler.apply(x, out), "eager")


def test_a_first_call_of_a_raw_kernel(tensors, raw):
    if tensors.device == "cuda" and raw.platform != "cuda":
        pytest.skip("an OpenCL kernel takes no CUDA tensor")
    saxpy = raw.saxpy().with_options(tune=False)
    check_compiled(tensors, lambda x, out: saxpy(2.0, x.view(-1), out.view(-1)), "eager")


def test_compiling_goes_on_after_a_call_good_or_bad(tensors):
    graphs, kernel = [], fresh(scale)

    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph

    def attempt(x, out):
        with pytest.raises(TypeError, match="'x'"):
            kernel([1], out)
        kernel(x, out)

    check_compiled(tensors, attempt, backend)
    assert any("sub" in code or " - " in code for code in graphs)
