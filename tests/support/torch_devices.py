"""PyTorch on one device, for the tests of autograd and of its compiler."""

import warnings
from importlib import import_module

import numpy as np
import pytest
from libraries import Torch


class Compiling(Torch):
    """On a GPU it compiles with Inductor. On the CPU that would spend minutes in a C++ compiler."""

    def __init__(self, device):
        super().__init__(device)
        self.torch.compiler.reset()
        self.graphs = 0
        self._generator = np.random.default_rng(0)

    def random(self, *shape):
        return self.put(self._generator.uniform(-1, 1, shape))

    def compile(self, function, *, fullgraph=True, **settings):
        name = "inductor" if self.device == "cuda" else "aot_eager_decomp_partition"

        def backend(graph, inputs):
            with warnings.catch_warnings(action="ignore"):
                compiled = import_module("torch._dynamo").lookup_backend(name)(graph, inputs)
            self.graphs += 1
            return compiled

        return self.torch.compile(function, fullgraph=fullgraph, backend=backend, **settings)

    def raw(self, dialect):
        if self.device == "cuda" and dialect.platform != "cuda":
            pytest.skip("an OpenCL kernel takes no CUDA tensor")
        return dialect
