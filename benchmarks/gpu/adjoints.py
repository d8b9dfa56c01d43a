"""Pullbacks of stencils, beside those of `torch.compile` and `jax.jit`; and of a long time loop."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Sequence
from typing import Any

import cupy
import torch

import autotune as at
from autotune.kernels.derived import derivative
from autotune.report.tables import Table
from benchmarks.gpu import kernels
from benchmarks.gpu.programs import Call, jax, wall_us

N, SIDE, STEPS = 512, 4096, 1000
PEERS = ("torch.compile", "jax.jit")
WEIGHTS = (-3 * 205 / 72, 8 / 5, -1 / 5, 8 / 315, -1 / 560)


@at.kernel
def wave(u, old, c, new):
    for i, j, k in at.grid(u, halo=4):
        lap = WEIGHTS[0] * u[i, j, k]
        for r in range(1, 5):
            across = u[i - r, j, k] + u[i + r, j, k] + u[i, j - r, k] + u[i, j + r, k]
            lap += WEIGHTS[r] * (across + u[i, j, k - r] + u[i, j, k + r])
        new[i, j, k] = 2 * u[i, j, k] - old[i, j, k] + c[i, j, k] * lap


@at.kernel
def leapfrog(old, u, c, steps):
    for _ in range(steps):
        for i, j in at.grid(u, halo=1):
            lap = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j]
            old[i, j] = 2 * u[i, j] - old[i, j] + c[i, j] * lap
        old, u = u, old


def _inside(x: Any, halo: int, axis: int = 0, shift: int = 0) -> Any:
    moves = (shift * (each == axis) for each in range(3))
    return x[tuple(slice(halo + move, N - halo + move) for move in moves)]


def _around(x: Any, halo: int, distance: int) -> Any:
    first, *others = (_inside(x, halo, axis, d) for axis in range(3) for d in (-distance, distance))
    return sum(others, first)


def _jacobi(src: Any) -> Any:
    return _around(src, 1, 1) / 6


def _wave(u: Any, old: Any, c: Any) -> Any:
    lap = sum((WEIGHTS[r] * _around(u, 4, r) for r in range(1, 5)), WEIGHTS[0] * _inside(u, 4))
    return 2 * _inside(u, 4) - _inside(old, 4) + _inside(c, 4) * lap


# Each kernel writes the inside of its last array, and the formula gives that from the others.
STENCILS = {"7-point": (kernels.jacobi, _jacobi, 2, 1), "wave, radius 4": (wave, _wave, 4, 4)}


def _with_torch(formula: Callable[..., Any], halo: int, arrays: Sequence[Any]) -> Call:
    def step(*given: Any) -> Any:
        out = given[-1].clone()
        out[(slice(halo, -halo),) * 3] = formula(*given[:-1])
        return out

    torch.compiler.reset()
    *given, cotangent = (torch.from_dlpack(each) for each in arrays)
    given = [each.requires_grad_() for each in given]
    torch._functorch.config.donated_buffer = False  # or its graph could run backwards only once
    out = torch.compile(step, dynamic=False, fullgraph=True)(*given)
    return lambda: torch.autograd.grad(out, given, cotangent, retain_graph=True)


def _with_jax(formula: Callable[..., Any], halo: int, arrays: Sequence[Any]) -> Call:
    def step(*given: Any) -> Any:
        return given[-1].at[(slice(halo, -halo),) * 3].set(formula(*given[:-1]))

    jitted = jax.jit(lambda *given: jax.vjp(step, *given[:-1])[1](given[-1]))
    given = [jax.dlpack.from_dlpack(each) for each in arrays]
    return lambda: jitted(*given)


def _dot(a: Any, b: Any) -> float:
    return float((a * b).sum(dtype="float64"))


def _check(kernel: Any, arguments: Sequence[Any], cotangents: Sequence[Any], step: float) -> None:
    """Against a central difference for each array."""
    gradients = at.vjp(kernel, *arguments)[1](*cotangents)
    for place, gradient in enumerate(gradients):
        if gradient is not None:
            direction, ends = cupy.sign(gradient) * step, []
            for moved in (arguments[place] + direction, arguments[place] - direction):
                outputs = kernel.pure(*arguments[:place], moved, *arguments[place + 1 :])
                ends.append(sum(map(_dot, outputs, cotangents)))
            wanted, got = (ends[0] - ends[1]) / 2, _dot(gradient, direction)
            assert abs(got - wanted) < 0.01 * abs(wanted), (kernel, place, got, wanted)


def _stencil(
    kernel: Any, formula: Callable[..., Any], count: int, halo: int, peers: Sequence[str]
) -> dict[str, Any]:
    *arrays, cotangent = (cupy.random.random((N, N, N), "float32") for _ in range(count + 1))
    _check(kernel, arrays, [cotangent], 0.25)
    pullback, scratch = at.vjp(kernel, *arrays)[1], arrays[-1].copy()
    calls: dict[str, Call] = {
        "forward": lambda: kernel(*arrays[:-1], scratch),
        "pure": lambda: kernel.pure(*arrays),
        "pullback": lambda: pullback(cotangent),
    }
    calls["forward"]()
    expected = pullback(cotangent)
    cupy.cuda.Device().synchronize()
    for name, make in zip(PEERS, (_with_torch, _with_jax), strict=True) if peers else ():
        calls[name] = make(formula, halo, [*arrays, cotangent])
        for got, wanted in zip(jax.block_until_ready(calls[name]()), expected, strict=True):
            assert cupy.allclose(cupy.from_dlpack(got), wanted, 1e-3, 1e-3), f"{name} differs"
    plans = derivative(kernel, range(count)).adjoint.explain(*arrays, (cotangent,))
    assert not any(re.search(r"\b(atom|red)\.", plan.ptx) for plan in plans), "it has atomics"
    return wall_us(calls) | {"configs": [plan.config for plan in plans]}


def _time_loop() -> dict[str, float]:
    """The wave is smooth, so that a finite difference holds over all its steps."""
    x = cupy.linspace(0, cupy.pi, SIDE, dtype="float32")
    u = cupy.sin(40 * x)[:, None] * cupy.sin(30 * x)
    arguments, cotangents = (u.copy(), u, cupy.full_like(u, 0.25), STEPS), (u.copy(), u.copy())
    pullback, pool = at.vjp(leapfrog, *arguments)[1], cupy.get_default_memory_pool()
    slope = _dot(pullback(*cotangents)[2], 1)
    ends = [leapfrog.pure(u, u, arguments[2] + step, STEPS) for step in (1e-3, -1e-3)]
    wanted = (sum(map(_dot, ends[0], cotangents)) - sum(map(_dot, ends[1], cotangents))) / 2e-3
    assert abs(slope - wanted) < 0.02 * abs(wanted), (slope, wanted)

    def gradient() -> Any:
        return at.vjp(leapfrog, *arguments)[1](*cotangents)

    alone, state = leapfrog.with_options(fuse=False), (u.copy(), u.copy())
    del pullback, ends
    pool.free_all_blocks()
    before = pool.total_bytes()
    gradient()
    fields = (pool.total_bytes() - before) / u.nbytes
    times = wall_us({"forward": lambda: alone(*state, arguments[2], STEPS), "both": gradient})
    return {"states": fields / 2, "forward_us": times["forward"], "vjp_us": times["both"]}


def _release() -> None:
    cupy.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()


def run(arguments: argparse.Namespace) -> dict[str, Any]:
    def is_chosen(name: str) -> bool:
        return not arguments.cases or any(part in name for part in arguments.cases)

    found: dict[str, Any] = {}
    for name in filter(is_chosen, STENCILS):
        found[name] = _stencil(*STENCILS[name], arguments.peers)
        _release()
    columns = ("forward", "pure", "pullback", *PEERS)
    rows = [
        (
            name,
            *(f"{row[x]:.0f}" if x in row else None for x in columns),
            f"{row['pullback'] / row['forward']:.2f}",
        )
        for name, row in found.items()
    ]
    header = ("stencil", *columns, "pullback / forward")
    print(Table(header, rows, f"Gradients for all arguments at {N}³ in float32, in µs").text())
    if is_chosen("time loop"):
        loop = found["time loop"] = _time_loop()
        print(
            f"at.vjp and its pullback, for {STEPS} steps of a wave at {SIDE}²: "
            f"{loop['vjp_us'] / loop['forward_us']:.2f} unfused forward runs, and the memory of "
            f"{loop['states']:.0f} states of two fields"
        )
        _release()
    return found
