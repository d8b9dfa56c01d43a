"""A tridiagonal solve in each column of a mesh, as in a climate model's implicit vertical step."""

import numpy as np

import autotune as at

SHAPE = (63, 4, 4, 5400)  # levels, two axes of nodes, elements


@at.kernel
def solve_columns(lower, diagonal, upper, rhs, x):
    """Thomas's algorithm along axis 0. It does not pivot, so the diagonal should dominate."""
    levels = len(x)
    for p in at.grid(x.shape[1:]):
        ratio, partial = at.local(levels, x.dtype), at.local(levels, x.dtype)
        ratio[0] = upper[0, *p] / diagonal[0, *p]
        partial[0] = rhs[0, *p] / diagonal[0, *p]
        for level in range(1, levels):
            pivot = diagonal[level, *p] - lower[level, *p] * ratio[level - 1]
            ratio[level] = upper[level, *p] / pivot
            partial[level] = (rhs[level, *p] - lower[level, *p] * partial[level - 1]) / pivot
        above = 0.0
        for level in reversed(range(levels)):
            above = partial[level] - ratio[level] * above
            x[level, *p] = above


def random_systems(shape=SHAPE, dtype=np.float64, order="F"):
    """The three diagonals and the right-hand side."""
    random = np.random.default_rng(0)
    lower, diagonal, upper, rhs = (
        np.asarray(random.random(shape[::-1], dtype).T, order=order) for _ in range(4)
    )
    diagonal += 2
    lower[0] = upper[-1] = 0
    return lower, diagonal, upper, rhs


def solve_with_scipy(lower, diagonal, upper, rhs):
    """All columns, end to end, are one banded system."""
    from scipy.linalg import solve_banded

    above, on, below, b = (each.ravel("F") for each in (upper, diagonal, lower, rhs))
    bands = np.stack([np.roll(above, 1), on, np.roll(below, -1)])
    return solve_banded((1, 1), bands, b, overwrite_ab=True).reshape(rhs.shape, order="F")


def main():
    systems = random_systems()
    x = np.empty_like(systems[-1])
    solve_columns(*systems, x)
    print(f"Within {np.abs(x - solve_with_scipy(*systems)).max():.1e} of SciPy.")
    print(at.benchmark(solve_columns, *systems, x))


if __name__ == "__main__":
    main()
