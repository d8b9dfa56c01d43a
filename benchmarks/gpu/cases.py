"""The rows of the bandwidth table.

Besides our kernel, each case says the same thing as views of its arrays and a formula over them.
PyTorch evaluates that for the reference, and every peer builds its own kernel from it.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

import autotune as at
from benchmarks.gpu import kernels
from benchmarks.gpu.kernels import NEIGHBOURS, OMEGA, VELOCITIES, WEIGHTS

Tensors = Sequence[torch.Tensor]
FACES = ((-1, 0, 0), (1, 0, 0), (0, -1, 0), (0, 1, 0), (0, 0, -1), (0, 0, 1))


@dataclass(frozen=True)
class Case:
    name: str
    target: float
    """The share of a copy's bandwidth that we aim at."""
    kernel: at.Kernel
    allocate: Callable[[], Tensors]
    views: Callable[..., tuple[Tensors, Tensors]]
    """From the arguments: the views written, and the views read."""
    formula: Callable[..., Sequence[Any]]
    halo: int = 0
    is_reduction: bool = False


def array(shape: Sequence[int], order: Sequence[int] = (), dtype: Any = torch.float32) -> Any:
    """Random values, with the axes in `order` from the slowest to the fastest; by default, C's."""
    order = order or range(len(shape))
    stored = [shape[axis] for axis in order]
    if dtype.is_floating_point:
        values = torch.rand(stored, dtype=dtype, device="cuda") + 0.5
    else:
        values = torch.randint(-60, 60, stored, dtype=dtype, device="cuda")
    return values.permute([list(order).index(axis) for axis in range(len(shape))])


def shifted(x: Any, shift: Sequence[int] = (0, 0, 0)) -> Any:
    return x[tuple(slice(1 + d, n - 1 + d) for d, n in zip(shift, x.shape, strict=False))]


def total(*terms: Any) -> Any:
    return functools.reduce(operator.add, terms)


def stencil(
    name: str, target: float, n: int, order: Sequence[int], dtype: Any, box: bool = False
) -> Case:
    offsets = NEIGHBOURS if box else FACES
    return Case(
        name,
        target,
        kernels.box_filter if box else kernels.jacobi,
        lambda: [array((n, n, n), order, dtype) for _ in range(2)],
        lambda src, dst: ([shifted(dst)], [shifted(src, offset) for offset in offsets]),
        lambda *values: [total(*values) / len(offsets)],
        halo=1,
    )


def pointwise(name: str, target: float, kernel: at.Kernel, allocate: Callable[[], Tensors]) -> Case:
    formula = {
        kernels.copy: lambda a: [a],
        kernels.add: lambda a, b: [a + b],
        kernels.multiply: lambda a, b: [a * b],
        kernels.add_and_increment: lambda a, b: [a + b + 1],
    }[kernel]
    return Case(name, target, kernel, allocate, lambda *x: (x[-1:], x[:-1]), formula)


def permuted(name: str, shape: Sequence[int], order: Sequence[int]) -> Case:
    return pointwise(name, 0.90, kernels.copy, lambda: [array(shape, order), array(shape)])


def broadcast(
    name: str,
    target: float,
    kernel: at.Kernel,
    shape: Sequence[int],
    axes: Sequence[int],
    dtype: Any = torch.float32,
) -> Case:
    """The second operand has only these axes."""
    small = [n if axis in axes else 1 for axis, n in enumerate(shape)]

    def allocate() -> Tensors:
        a, b, out = (array(each, dtype=dtype) for each in (shape, small, shape))
        return a, b.expand(*shape), out

    return pointwise(name, target, kernel, allocate)


def fields(name: str, shape: Sequence[int], order: Sequence[int], count: int) -> Case:
    return Case(
        name,
        0.88,
        kernels.add_fields if count > 1 else kernels.copy_field,
        lambda: [array(shape, order)],
        lambda x: ([x[:, :, :, 3]], [x[:, :, :, field] for field in range(count)]),
        lambda *values: [total(*values)],
    )


def collide(*f: Any) -> list[Any]:
    def dot(signs: Sequence[int], values: Sequence[Any]) -> Any:
        return total(
            0, *(x if sign > 0 else -x for sign, x in zip(signs, values, strict=True) if sign)
        )

    rho = total(*f)
    u = [dot(signs, f) * (1 / rho) for signs in zip(*VELOCITIES, strict=True)]
    rest = 1 - 1.5 * total(*(each * each for each in u))
    return [
        value + OMEGA * (weight * rho * (rest + dot(c, u) * (3 + 4.5 * dot(c, u))) - value)
        for value, weight, c in zip(f, WEIGHTS, VELOCITIES, strict=True)
    ]


def lattice(name: str, target: float, n: int, order: Sequence[int]) -> Case:
    def views(src: Any, dst: Any) -> tuple[Tensors, Tensors]:
        pulled = [shifted(src[..., q], [-d for d in c]) for q, c in enumerate(VELOCITIES)]
        return [shifted(dst[..., q]) for q in range(19)], pulled

    def allocate() -> Tensors:
        return [array((n, n, n, 19), order) for _ in range(2)]

    return Case(name, target, kernels.lattice_boltzmann, allocate, views, collide, halo=1)


def cases(n: int = 512) -> Iterator[Case]:
    """Most have about n cubed elements."""
    cube, plane, four = (n, n, n), (32 * n, n * n // 32), (n // 8, n // 4, n // 4, n // 4)
    for dtype, order in itertools.product(("float32", "float64"), itertools.permutations(range(3))):
        name = f"7-point {dtype}, order {''.join(map(str, order))}"
        yield stencil(name, 0.90, n, order, getattr(torch, dtype))
    for size in (n - 1, n + 2):
        yield stencil(f"7-point at {size}", 0.80, size, (), torch.float32)
    yield stencil("27-point", 0.78, n, (), torch.float32, box=True)

    yield permuted("transposing copy", cube, (2, 1, 0))
    yield pointwise(
        "a_C + b_F", 0.90, kernels.add, lambda: [array(cube), array(cube, (2, 1, 0)), array(cube)]
    )
    yield permuted("2-D permutation", plane, (1, 0))
    yield permuted("4-D permutation", four, (2, 0, 3, 1))

    yield broadcast("1-D a + b", 0.92, kernels.add, (n**3,), (0,))
    yield broadcast("2-D A + row", 0.92, kernels.add, plane, (1,))
    yield broadcast("3-D A * v", 0.92, kernels.multiply, cube, (1,))
    yield broadcast("4-D A * v", 0.92, kernels.multiply, four, (2,))
    yield broadcast(
        "float16 A + B + 1", 0.92, kernels.add_and_increment, plane, (0, 1), torch.float16
    )
    yield pointwise(
        "2-D view", 0.92, kernels.add, lambda: [array(plane)[1:-1, 1:-1] for _ in range(3)]
    )
    yield broadcast("int8 3-D A + v", 0.90, kernels.add, (4 * n, n, n), (2,), torch.int8)

    columns = (63, 4, 4, 4, 5400 * n // 512)
    for place, order in (("fourth", (4, 3, 2, 1, 0)), ("last", (3, 4, 2, 1, 0))):
        yield fields(f"three fields added, field axis {place}", columns, order, 3)
    yield fields("one field copied", columns, (4, 3, 2, 1, 0), 1)

    yield lattice("D3Q19, velocity slowest", 0.88, n // 2, (3, 0, 1, 2))
    yield lattice("D3Q19, velocity fastest", 0.70, n // 2, (0, 1, 2, 3))
    yield Case(
        "sum of squares",
        0.90,
        kernels.sum_of_squares,
        lambda: [array(cube), torch.zeros(1, device="cuda")],
        lambda x, result: ([result], [x]),
        lambda x: [x * x],
        is_reduction=True,
    )
