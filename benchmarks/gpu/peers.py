"""Each case as torch.compile, Triton, CuPy and pystencils would run it.

A peer takes a case and gives a function from the arguments to a launch, which takes none.
"""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import itertools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from benchmarks.gpu.cases import Case

Launch = Callable[[], object]
Peer = Callable[..., Launch]

_FOLDER = tempfile.TemporaryDirectory(prefix="autotune-benchmarks-")
# Points along the three fastest axes, and warps.
_TRITON_SHAPES = {
    1: [((1024, 1, 1), 4), ((2048, 1, 1), 8), ((4096, 1, 1), 4), ((16384, 1, 1), 8)],
    2: [((1024, 1, 1), 4), ((512, 8, 1), 8), ((128, 8, 1), 4), ((64, 64, 1), 8), ((32, 32, 1), 4)],
    3: [((512, 1, 1), 4), ((512, 2, 2), 4), ((128, 8, 1), 4), ((128, 4, 4), 4), ((64, 64, 1), 8)],
}


class Unable(Exception):
    """The peer cannot express the case."""


def eager(case: Case) -> Callable[..., None]:
    def run(*arguments: Any) -> None:
        outputs, inputs = case.views(*arguments)
        for output, value in zip(outputs, case.formula(*inputs), strict=True):
            output.add_(value.sum()) if case.is_reduction else output.copy_(value)

    return run


def with_torch_compile(case: Case) -> Peer:
    torch.compiler.reset()
    compiled = torch.compile(eager(case), dynamic=False, fullgraph=True)
    return lambda *arguments: functools.partial(compiled, *arguments)


class _Text:
    """Records a formula as assignments that are both C and Python."""

    def __init__(self, name: str, lines: dict[str, str], suffix: str) -> None:
        self.name, self._lines, self._suffix = name, lines, suffix

    def _apply(self, template: str, other: Any = 0) -> _Text:
        operand = other.name if isinstance(other, _Text) else repr(other)
        text = template.format(self.name, operand + self._suffix * isinstance(other, float))
        name = self._lines.setdefault(text, f"v{len(self._lines)}")
        return _Text(name, self._lines, self._suffix)

    __neg__ = functools.partialmethod(_apply, "-{0}")
    __add__ = __radd__ = functools.partialmethod(_apply, "{0} + {1}")
    __mul__ = __rmul__ = functools.partialmethod(_apply, "{0} * {1}")
    __sub__ = functools.partialmethod(_apply, "{0} - {1}")
    __rsub__ = functools.partialmethod(_apply, "{1} - {0}")
    __truediv__ = functools.partialmethod(_apply, "{0} / {1}")
    __rtruediv__ = functools.partialmethod(_apply, "{1} / {0}")


def _assignments(
    case: Case, count: int, suffix: str = ""
) -> tuple[list[tuple[str, str]], list[str]]:
    """From the inputs x0, x1, ...: (name, expression) pairs, and the names of the results."""
    lines: dict[str, str] = {}
    results = case.formula(*(_Text(f"x{number}", lines, suffix) for number in range(count)))
    return [(name, text) for text, name in lines.items()], [each.name for each in results]


def _arranged(views: Sequence[Any]) -> tuple[list[int], list[list[int]]]:
    """The extents and each view's strides, with axes merged, and fastest first as a careful
    programmer would have them."""
    axes = sorted(range(views[0].ndim), key=views[0].stride)
    crossing = (
        min(axes, key=lambda axis: view.stride(axis) or 2**62)
        for view in views
        if 0 not in view.stride()
    )
    axes = list(dict.fromkeys([axes[0], *crossing, *axes]))
    extents: list[int] = []
    strides: list[list[int]] = []
    for axis in axes:
        along = [view.stride(axis) for view in views]
        if extents and along == [stride * extents[-1] for stride in strides[-1]]:
            extents[-1] *= views[0].shape[axis]
        else:
            extents.append(views[0].shape[axis])
            strides.append(along)
    return extents, [list(each) for each in zip(*strides, strict=True)]


def triton_source(
    case: Case, outputs: Sequence[Any], inputs: Sequence[Any]
) -> tuple[str, list[int]]:
    """A kernel with its strides compiled in. Its loads take whole rows, so they vectorise."""
    moving = [*inputs] if case.is_reduction else [*outputs, *inputs]
    extents, strides = _arranged(moving)
    extents[0] += 2 * case.halo
    body = ["block = tl.program_id(0)"]
    tests = []
    for axis, extent in enumerate(extents):
        size = f"B{axis}" if axis < 3 else "1"
        spread = ", ".join(
            ":" if axis == other else "None" for other in reversed(range(min(len(extents), 3)))
        )
        lanes = f" + tl.arange(0, {size})[{spread}]" * (axis < 3)
        count = f"(({extent} + {size} - 1) // {size})"
        body += [f"i{axis} = block % {count} * {size}{lanes}", f"block = block // {count}"]
        tests.append(f"(i{axis} < {extent})")
    body.append(f"inside = {' & '.join(tests)}")
    interior = f" & (i0 >= {case.halo}) & (i0 < {extents[0] - case.halo})" * bool(case.halo)
    places = [
        " + ".join(
            [
                str(view.storage_offset() - case.halo * steps[0]),
                *(f"i{a} * {s}" for a, s in enumerate(steps)),
            ]
        )
        for view, steps in zip(moving, strides, strict=True)
    ]
    for number, view in enumerate(inputs):
        place, steps = places[number - len(inputs)], strides[number - len(inputs)]
        # A corner's whole row would leave the array.
        first = view.storage_offset() - case.halo * steps[0]
        last = first + sum((n - 1) * step for n, step in zip(extents, steps, strict=True))
        fits = first >= 0 and last * view.element_size() < view.untyped_storage().nbytes()
        mask = "inside" if fits else f"inside{interior}"
        body.append(f"x{number} = tl.load(in{number} + ({place}), mask={mask}, other=0)")
    lines, results = _assignments(case, len(inputs))
    body += [f"{name} = {text}" for name, text in lines]
    for number, result in enumerate(results):
        store = f"tl.store(out{number} + ({places[number]}), {result}, mask=inside{interior})"
        body.append(
            f'tl.atomic_add(out0, tl.sum({result}), sem="relaxed")' if case.is_reduction else store
        )
    names = [*(f"out{n}" for n in range(len(outputs))), *(f"in{n}" for n in range(len(inputs)))]
    head = f"def kernel({', '.join(names)}, B0: tl.constexpr, B1: tl.constexpr, B2: tl.constexpr):"
    return "\n    ".join(
        [f"import triton\nimport triton.language as tl\n@triton.jit\n{head}", *body]
    ), extents


def import_source(source: str) -> Any:
    """Triton reads a kernel's source from its file."""
    path = Path(_FOLDER.name, f"triton_{hashlib.sha256(source.encode()).hexdigest()[:16]}.py")
    path.write_text(source + "\n")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.kernel


def triton_launch(case: Case, arguments: Sequence[Any], tuned: Callable[[str, int], Any]) -> Launch:
    """`tuned` gives the autotuned kernel for a source and its number of axes."""
    outputs, inputs = case.views(*arguments)
    source, extents = triton_source(case, outputs, inputs)
    kernel = tuned(source, len(extents))
    bases = [view.as_strided((1,), (1,), 0) for view in (*outputs, *inputs)]

    def grid(meta: dict[str, Any]) -> tuple[int]:
        blocks = 1
        for axis, extent in enumerate(extents):
            blocks *= -(-extent // meta.get(f"B{axis}", 1))
        return (blocks,)

    return functools.partial(kernel[grid], *bases)


def triton_configs(shapes: Sequence[tuple[Sequence[int], int]]) -> list[Any]:
    import triton

    names = ("B0", "B1", "B2")
    return [triton.Config(dict(zip(names, shape, strict=True)), warps) for shape, warps in shapes]


@functools.cache
def _autotuned(source: str, ndim: int, heavy: bool, dtype: object) -> Any:
    import triton
    import triton.testing

    shapes = (
        [((128, 1, 1), 4), ((256, 1, 1), 4), ((32, 4, 2), 8)]
        if heavy
        else _TRITON_SHAPES[min(ndim, 3)]
    )
    do_bench = functools.partial(triton.testing.do_bench, warmup=2, rep=10)
    return triton.autotune(triton_configs(shapes), key=[], do_bench=do_bench)(import_source(source))


def with_triton(case: Case) -> Peer:
    def bind(*arguments: Any) -> Launch:
        heavy = len(case.views(*arguments)[0]) > 1
        return triton_launch(
            case,
            arguments,
            lambda source, ndim: _autotuned(source, ndim, heavy, arguments[0].dtype),
        )

    return bind


def to_cupy(views: Sequence[Any]) -> list[Any]:
    import cupy

    return [cupy.asarray(view) for view in views]


def with_cupy(case: Case) -> Peer:
    import cupy
    import cupy.cublas

    def bind(*arguments: Any) -> Launch:
        outputs, inputs = map(to_cupy, case.views(*arguments))
        if case.is_reduction:
            flat = inputs[0].ravel()
            return functools.partial(cupy.cublas.dot, flat, flat, out=outputs[0].reshape(()))
        lines, results = _assignments(case, len(inputs), "f")
        statements = [f"T {name} = {text};" for name, text in lines]
        statements += [f"y{number} = {result};" for number, result in enumerate(results)]
        kernel = cupy.ElementwiseKernel(
            ", ".join(f"T x{number}" for number in range(len(inputs))),
            ", ".join(f"T y{number}" for number in range(len(outputs))),
            "\n".join(statements),
        )
        return functools.partial(kernel, *inputs, *outputs)

    return bind


def with_pystencils(case: Case) -> Peer:
    """With its default indexing and block. Its CuPy kernels are compiled without Jitify."""
    import pystencils as ps
    import sympy

    compiled: list[Any] = []

    def bind(*arguments: Any) -> Launch:
        outputs, inputs = map(to_cupy, case.views(*arguments))
        if case.is_reduction or outputs[0].ndim > 3 or outputs[0].dtype.itemsize < 4:
            raise Unable
        named = dict(
            zip((f"f{number}" for number in itertools.count()), (*outputs, *inputs), strict=False)
        )
        if not compiled:
            order = sorted(range(outputs[0].ndim), key=lambda axis: -outputs[0].strides[axis])
            dtype = outputs[0].dtype
            points = [
                ps.Field.create_generic(name, len(order), dtype, layout=tuple(order)).center
                for name in named
            ]
            lines, results = _assignments(case, len(inputs))
            names = {f"x{number}": point for number, point in enumerate(points[len(outputs) :])}
            names |= {name: sympy.Symbol(name) for name, _ in lines}
            rule = [ps.Assignment(names[name], sympy.sympify(text, names)) for name, text in lines]
            rule += [
                ps.Assignment(point, names[name])
                for point, name in zip(points, results, strict=False)
            ]
            kernel = ps.create_kernel(rule, target=ps.Target.CUDA, default_dtype=dtype.name)
            compiled.append(kernel.compile())
        return functools.partial(compiled[0], **named)

    return bind


PEERS: dict[str, Callable[[Case], Peer]] = {
    "torch.compile": with_torch_compile,
    "Triton": with_triton,
    "CuPy": with_cupy,
    "pystencils": with_pystencils,
}
