"""D3Q19 lattice Boltzmann: flow along a channel, driven by a body force.

Populations are indexed f[i, j, k, q] in any layout, and have one ghost cell at each end of the
three spatial axes. The boundary conditions fill the ghosts, so the main kernel has no branches.
"""

import itertools
import math

import numpy as np

import autotune as at

C = tuple(c for c in itertools.product((0, 1, -1), repeat=3) if 0 in c)
W = tuple((1 / 3, 1 / 18, 1 / 36)[sum(map(abs, c))] for c in C)
OPPOSITE = tuple(C.index((-x, -y, -z)) for x, y, z in C)
Q = len(C)

# At this rate, bouncing back puts a wall exactly half a cell outside the fluid.
OMEGA = 1 / (1 / 2 + math.sqrt(3) / 4)


@at.func
def along(c, x, y, z):
    """The dot product. A velocity is a constant, so only the terms that count are compiled."""
    total = -0.0
    for component, value in zip(c, (x, y, z)):  # noqa: B905
        if component:
            total += component * value
    return total


@at.kernel
def stream_and_collide(src, dst, omega, force):
    for i, j, k in at.grid(dst.shape[:3], halo=1):
        f = at.local(Q, src.dtype)
        rho = ux = uy = uz = 0.0
        for q, (x, y, z) in enumerate(C):
            f[q] = src[i - x, j - y, k - z, q]
            rho += f[q]
            if x:
                ux += x * f[q]
            if y:
                uy += y * f[q]
            if z:
                uz += z * f[q]
        scale = 1 / rho
        ux, uy, uz = ux * scale, uy * scale, uz * scale
        at_rest = 1 - 1.5 * (ux**2 + uy**2 + uz**2)
        for q, c in enumerate(C):
            cu = along(c, ux, uy, uz)
            equilibrium = W[q] * rho * (at_rest + cu * (3 + 4.5 * cu))
            dst[i, j, k, q] = f[q] + omega * (equilibrium - f[q]) + 3 * W[q] * c[0] * force


@at.kernel
def wrap(f):
    """Makes axis 0 periodic. A view with swapped axes does the same for another."""
    for p in at.grid(f.shape[1:]):
        f[0, *p] = f[-2, *p]
        f[-1, *p] = f[1, *p]


@at.kernel
def bounce_back(f):
    """Puts walls at both ends of axis 1: what flows into one returns to the cell that it left."""
    for i, k in at.grid(f.shape[0], f.shape[2], halo=1):
        for q, (x, y, z) in enumerate(C):
            if y == 1:
                f[i - x, 0, k - z, q] = f[i, 1, k, OPPOSITE[q]]
            elif y == -1:
                f[i - x, -1, k - z, q] = f[i, -2, k, OPPOSITE[q]]


def at_rest(cells, dtype=np.float64, velocities_first=True):
    """The populations of a still fluid, with the velocity axis first or last in C order."""
    shape = tuple(count + 2 for count in cells)
    if velocities_first:
        f = np.moveaxis(np.empty((Q, *shape), dtype), 0, -1)
    else:
        f = np.empty((*shape, Q), dtype)
    f[...] = W
    return f


def advance(f, steps, omega=OMEGA, force=0.0, walls=False):
    """The populations after some steps; `f` serves as workspace. The force is along axis 0."""
    other = f.copy(order="K")
    for _ in range(steps):
        for axis in (0, 2) if walls else (0, 1, 2):
            wrap(f.swapaxes(0, axis))
        if walls:
            bounce_back(f)
        stream_and_collide(f, other, omega, force)
        f, other = other, f
    return f


def velocity(f, force=0.0):
    """In each fluid cell, half-way through the step's push."""
    fluid = f[1:-1, 1:-1, 1:-1]
    return (fluid @ np.array(C) - (force / 2, 0, 0)) / fluid.sum(axis=-1, keepdims=True)


def viscosity(omega=OMEGA):
    return (1 / omega - 1 / 2) / 3


def poiseuille(width, force):
    """The exact steady velocity across a channel of this many cells."""
    y = np.arange(width) + 1 / 2
    return force * y * (width - y) / (2 * viscosity())


def main(width=32, force=1e-6):
    f = advance(at_rest((16, width, 16)), steps=8 * width**2, force=force, walls=True)
    exact = poiseuille(width, force)
    error = np.abs(velocity(f, force)[0, :, 0, 0] - exact).max() / exact.max()
    print(f"The profile is within {error:.1e} of Poiseuille's parabola.")
    print(at.benchmark(stream_and_collide, f, f.copy(order="K"), OMEGA, force))


if __name__ == "__main__":
    main()
