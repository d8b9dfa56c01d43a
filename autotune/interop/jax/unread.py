"""An adjoint for which JAX has not kept the arguments that it does not read."""

from __future__ import annotations

from collections.abc import Container, Sequence, Set
from typing import Any

from autotune.frontend import Trace
from autotune.kernels.loop.variants import Adjoint
from autotune.transform.adjoint import read_arguments


class AdjointWithout(Adjoint):
    """One element stands for each of those. It is planned as the dense array that the call had,
    since layouts decide what may be swapped, and what is a view."""

    def __init__(self, adjoint: Adjoint, unread: Set[int]) -> None:
        super().__init__(adjoint.definition, adjoint.wanted, adjoint.sharing)
        self.unread = unread

    def trace(
        self, arguments: Sequence[Any], unrolled: Container[object] = (), **how: Any
    ) -> Trace:
        dense = [
            each._replace(strides=None, address=None) if at in self.unread else each
            for at, each in enumerate(arguments)
        ]
        trace = super().trace(dense, unrolled, **how)
        assert self.unread.isdisjoint(read_arguments(trace.program))
        return trace
