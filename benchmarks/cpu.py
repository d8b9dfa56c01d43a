"""The CPU back end beside Numba (parallel=True) and pystencils (OpenMP), on all cores.

    python benchmarks/cpu.py [--jacobi SIDE] [--d3q19 SIDE] [--rounds COUNT]

We get arrays in C and in Fortran order. The peers get the same memory as C-contiguous arrays, with
their loops and offsets turned to suit it, and may use fast maths. Every output is checked.
"""

import argparse
import os
import runpy
import sys
import time
from pathlib import Path
from statistics import median

import numba
import numpy as np
import pystencils as ps
import sympy as sp

import autotune as at
from autotune.cli.scratch import scratch_cache

LBM = runpy.run_path(str(Path(__file__).parents[1] / "examples/lattice_boltzmann.py"))
VELOCITIES, C, W = LBM["C"], np.float64(LBM["C"]), np.float64(LBM["W"])
OMEGA, FORCE = 1.2, 1e-5
CALLS_A_TURN = 5
REST_S = 0.25  # every tool's idle threads spin for a while, and would slow the next one
CORES = len(os.sched_getaffinity(0))


@at.kernel
def jacobi(src, dst):
    """It multiplies by a sixth, as the peers' fast maths would."""
    for i, j, k in at.grid(dst, halo=1):
        dst[i, j, k] = (
            src[i - 1, j, k]
            + src[i + 1, j, k]
            + src[i, j - 1, k]
            + src[i, j + 1, k]
            + src[i, j, k - 1]
            + src[i, j, k + 1]
        ) * (1 / 6)


@at.kernel
def d3q19_in_vectors(src, dst, omega, force):
    for i, j, k in at.grid(dst.shape[:3], halo=1):
        f = np.array([src[i - x, j - y, k - z, q] for q, (x, y, z) in enumerate(VELOCITIES)])
        rho = f.sum()
        u = f @ C * (1 / rho)
        cu = C @ u
        equilibrium = W * rho * (1 - 1.5 * (u @ u) + cu * (3 + 4.5 * cu))
        dst[i, j, k] = f + omega * (equilibrium - f) + 3 * W * C[:, 0] * force


# The peers share one description of each rule: pairs of a target and its value. `src` and `dst`
# give the element at an offset, and of a velocity if there are any.


def jacobi_rule(src, dst):
    around = sum(src(c) for c in LBM["C"] if sum(map(abs, c)) == 1)
    return [(dst((0, 0, 0)), sp.Mul(1 / 6, around, evaluate=False))]


def d3q19_rule(src, dst):
    velocities, f = np.array(LBM["C"]), sp.symbols("f:19")
    rho, scale, still, *u = sp.symbols("rho scale still u:3")
    rule = [(f[q], src(tuple(-c), q)) for q, c in enumerate(velocities)]
    rule += [(rho, sum(f)), (scale, 1 / rho)]
    rule += [(u[axis], scale * (velocities[:, axis] @ f)) for axis in range(3)]
    rule += [(still, 1 - 1.5 * sum(each**2 for each in u))]
    for q, (c, w) in enumerate(zip(velocities, LBM["W"], strict=True)):
        cu, change = sp.symbols(f"cu{q} change{q}")
        rule += [(cu, c @ u), (change, w * rho * (still + cu * (3 + 4.5 * cu)) - f[q])]
        rule += [(dst((0, 0, 0), q), f[q] + OMEGA * change + 3 * w * c[0] * FORCE)]
    return rule


def with_numba(rule, src, dst):
    """Straight-line source, with a loop for each spatial axis in the order of memory."""
    axes = at.layout(src).order[::-1]

    def reader(name):
        def element(offset, *q):
            subscripts = [*(f"i{axis} + {step}" for axis, step in enumerate(offset)), *map(str, q)]
            return sp.Symbol(f"{name}[{', '.join(subscripts[axis] for axis in axes)}]")

        return element

    lines = ["def kernel(src, dst):"]
    for depth, axis in enumerate((axis for axis in axes if axis < 3), 1):
        loop = "prange" if depth == 1 else "range"
        lines.append(f"{' ' * depth}for i{axis} in {loop}(1, dst.shape[{axes.index(axis)}] - 1):")
    lines += [f"    {target} = {value}" for target, value in rule(reader("src"), reader("dst"))]
    names = {"prange": numba.prange}
    exec("\n".join(lines), names)
    kernel = numba.njit(parallel=True, fastmath=True, error_model="numpy")(names["kernel"])
    src, dst = src.transpose(axes), dst.transpose(axes)
    return lambda: kernel(src, dst)


def with_pystencils(rule, src, dst):
    """Its fields know the arrays' sizes and strides, and it orders the loops by them."""

    def reader(name, array):
        field = ps.Field.create_from_numpy_array(name, array, index_dimensions=array.ndim - 3)
        return lambda offset, *q: field[tuple(map(int, offset))](*q)

    pairs = rule(reader("src", src), reader("dst", dst))
    config = ps.CreateKernelConfig()
    config.cpu.openmp.enable, config.cpu.openmp.num_threads = True, CORES
    kernel = ps.create_kernel([ps.Assignment(*pair) for pair in pairs], config).compile()
    return lambda: kernel(src=src, dst=dst)


def with_autotune(rule, src, dst):
    if rule is jacobi_rule:
        return lambda: jacobi(src, dst)
    return lambda: LBM["stream_and_collide"](src, dst, OMEGA, FORCE)


def in_vectors(rule, src, dst):
    return (lambda: d3q19_in_vectors(src, dst, OMEGA, FORCE)) if rule is d3q19_rule else None


OURS = {"autotune": with_autotune, "in vectors": in_vectors}
PEERS = {"Numba": with_numba, "pystencils": with_pystencils}
TOOLS = OURS | PEERS


def race(rule, shape, slowest_first, rounds):
    """Each tool's time in ms: the median over its turns of the best call in a turn."""
    stored = 0.05 + 0.01 * np.random.default_rng(0).random([shape[axis] for axis in slowest_first])
    src = stored.transpose(np.argsort(slowest_first))
    dst = np.zeros_like(src)
    calls = {name: call for name, make in TOOLS.items() if (call := make(rule, src, dst))}
    expected = None
    for name, call in calls.items():
        dst[...] = 0
        call()
        expected = dst.copy(order="K") if expected is None else expected
        if not (dst.any() and np.allclose(dst, expected, rtol=1e-11, atol=0)):
            sys.exit(f"{name} gives another result")
    turns = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(REST_S)
            turns[name].append(min(milliseconds(call) for _ in range(CALLS_A_TURN)))
    return {name: median(times) for name, times in turns.items()}


def milliseconds(call):
    start = time.perf_counter()
    call()
    return 1e3 * (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--jacobi", type=int, default=256, metavar="SIDE")
    parser.add_argument("--d3q19", type=int, default=98, metavar="SIDE")
    parser.add_argument("--rounds", type=int, default=7, metavar="COUNT")
    arguments = parser.parse_args()
    cube, lattice = (arguments.jacobi,) * 3, (*(arguments.d3q19,) * 3, 19)
    cases = {
        "Jacobi, C": (jacobi_rule, cube, (0, 1, 2)),
        "Jacobi, Fortran": (jacobi_rule, cube, (2, 1, 0)),
        "D3Q19, velocity slowest, C": (d3q19_rule, lattice, (3, 0, 1, 2)),
        "D3Q19, velocity slowest, Fortran": (d3q19_rule, lattice, (3, 2, 1, 0)),
        "D3Q19, velocity fastest, C": (d3q19_rule, lattice, (0, 1, 2, 3)),
        "D3Q19, velocity fastest, Fortran": (d3q19_rule, lattice, (2, 1, 0, 3)),
    }
    print(f"{CORES} cores, float64; Jacobi on {cube}, D3Q19 on {lattice}")
    print(f"Numba {numba.__version__}, pystencils {ps.__version__}; times in ms\n")
    print(f"{'':34}{''.join(f'{name:>12}' for name in TOOLS)}  ours / best peer")
    with at.configure(cache_dir=scratch_cache()):
        for name, case in cases.items():
            times = race(*case, arguments.rounds)
            cells = "".join(f"{times[x]:12.2f}" if x in times else f"{'-':>12}" for x in TOOLS)
            best = min(times[each] for each in PEERS)
            ratios = ", ".join(f"{times[each] / best:.2f}" for each in OURS if each in times)
            print(f"{name:34}{cells}  {ratios}", flush=True)


if __name__ == "__main__":
    main()
