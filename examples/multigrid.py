"""Multigrid V-cycles for Poisson's equation, -(u_xx + u_yy) = f, on the unit square.

A level has 2**n + 1 points a side, and the boundary of `u` holds its Dirichlet values.
"""

import math

import numpy as np

import autotune as at


@at.func
def neighbours(u, i, j):
    return u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]


@at.func
def defect(u, f, i, j):
    return f[i, j] + (neighbours(u, i, j) - 4 * u[i, j]) * (len(u) - 1) ** 2


@at.kernel
def smooth(u, f):
    """A red-black Gauss-Seidel sweep, in place. A colour is two lattices, of odd and even rows."""
    last = len(u) - 1
    h2 = 1 / last**2
    for colour in range(2):
        for row in range(2):
            column = (row + colour) % 2
            for i, j in at.grid(range(1 + row, last, 2), range(1 + column, last, 2)):
                u[i, j] = (neighbours(u, i, j) + h2 * f[i, j]) / 4


@at.kernel
def restrict_residual(u, f, r, coarse_u, coarse_f):
    """Poses the coarse problem: the residual by full weighting, and a first guess of zero."""
    for i, j in at.grid(r, halo=1):
        r[i, j] = defect(u, f, i, j)
    for m, n in at.grid(coarse_f, halo=1):
        i, j = 2 * m, 2 * n
        corners = r[i - 1, j - 1] + r[i - 1, j + 1] + r[i + 1, j - 1] + r[i + 1, j + 1]
        coarse_f[m, n] = (4 * r[i, j] + 2 * neighbours(r, i, j) + corners) / 16
        coarse_u[m, n] = 0


@at.kernel
def correct(u, e):
    """Adds the bilinear interpolant of the coarse error `e`, which is zero on the boundary."""
    for m, n in at.grid(len(e) - 1, len(e) - 1):
        u[2 * m, 2 * n] += e[m, n]
        u[2 * m + 1, 2 * n] += (e[m, n] + e[m + 1, n]) / 2
        u[2 * m, 2 * n + 1] += (e[m, n] + e[m, n + 1]) / 2
        u[2 * m + 1, 2 * n + 1] += (e[m, n] + e[m + 1, n] + e[m, n + 1] + e[m + 1, n + 1]) / 4


@at.kernel
def sum_squared_residual(u, f, total):
    total[0] = 0
    for i, j in at.grid(u, halo=1):
        total[0] += defect(u, f, i, j) ** 2


def residual_norm(u, f):
    total = np.zeros_like(u, shape=1)
    sum_squared_residual(u, f, total)
    return math.sqrt(total[0]) / (len(u) - 1)


def hierarchy(u, f):
    """The solution, right-hand side and residual of each level, in the layout of `u`."""
    levels = [(u, f, np.zeros_like(u))]
    while (side := len(levels[-1][0])) > 3:
        levels.append(tuple(np.zeros_like(u, shape=(side // 2 + 1,) * 2) for _ in range(3)))
    return levels


def v_cycle(levels):
    (u, f, r), *coarser = levels
    smooth(u, f)  # which solves the coarsest level, with its one unknown
    if coarser:
        coarse_u, coarse_f, _ = coarser[0]
        restrict_residual(u, f, r, coarse_u, coarse_f)
        v_cycle(coarser)
        correct(u, coarse_u)
        smooth(u, f)


def solve(u, f, cycles):
    """Improves `u` in place. Gives the residual's norm at the start and after each cycle."""
    levels, norms = hierarchy(u, f), [residual_norm(u, f)]
    for _ in range(cycles):
        v_cycle(levels)
        norms.append(residual_norm(u, f))
    return norms


def main(levels=8):
    f = np.random.default_rng(0).standard_normal((2**levels + 1,) * 2)
    norms = solve(np.zeros_like(f), f, cycles=8)
    for cycle in range(1, len(norms)):
        factor = norms[cycle] / norms[cycle - 1]
        print(f"cycle {cycle}: residual {norms[cycle]:.2e}, {factor:.3f} of the last")
    print(f"{at.stats().searches} searches for {levels} levels: small launches need none")


if __name__ == "__main__":
    main()
