"""Inverts the diagonal blocks of a lower triangular matrix in OpenCL, and checks with SciPy.

A blocked triangular solve starts with this. For an upper triangular matrix pass its transpose,
and transpose each result.
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.linalg import solve_triangular

import autotune as at

BLOCKS = (16, 32, 64)  # two of them must fit in local memory
STEPS = (4, 8, 16, 32)


def reference(matrix, out, step=16):
    block = out.shape[1]
    for first, inverse in zip(range(0, len(matrix), block), out, strict=True):
        part = matrix[first : first + block, first : first + block]
        inverse[...] = np.eye(block)
        inverse[: len(part), : len(part)] = solve_triangular(part, np.eye(len(part)), lower=True)


@at.opencl(
    Path(__file__).with_name("triangular_inverse.cl"),
    params={"PAD": [0, 1], "INNER": [1, 2, 4], "GROUP_X": [16, 4, 8, 32], "GROUP_Y": [4, 8, 16]},
    where=lambda GROUP_X, GROUP_Y: 32 <= GROUP_X * GROUP_Y <= 256,
    reference=reference,
)
def invert_diagonal_blocks(matrix, out, step=16, *, GROUP_X, GROUP_Y):
    """Fills `out[i]` with the inverse of the i-th block. Pieces of `step` rows are inverted by
    substitution, and the rest by matrix products."""
    n, block = len(matrix), out.shape[-1]
    if block not in BLOCKS:
        raise ValueError(f"out: expected blocks of one of the sizes {BLOCKS}, got {block}")
    if step not in STEPS or step > block:
        raise ValueError(f"step: expected one of {STEPS}, and at most {block}, got {step}")
    shape = (-(-n // block), block, block)
    if matrix.shape != (n, n) or out.shape != shape:
        raise ValueError(f"expected {(n, n)} and {shape}, got {matrix.shape} and {out.shape}")
    return at.Launch(
        grid=len(out),
        block=(GROUP_X, GROUP_Y),
        args=(matrix.ptr, *matrix.strides, n, out),
        defines={"BLOCK": block, "STEP": int(step)},
    )


def well_conditioned(n):
    noise = np.random.default_rng(0).uniform(-1, 1, (n, n))
    return np.tril(noise + 8 * np.eye(n)).astype(np.float32)


def main(n=128, block=64, step=16):
    matrix = well_conditioned(n)
    out, expected = np.empty((2, -(-n // block), block, block), np.float32)
    invert_diagonal_blocks(matrix, out, step)
    reference(matrix, expected)
    np.testing.assert_allclose(out, expected, atol=1e-6)
    print(invert_diagonal_blocks.reports[-1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--n", type=int, default=128)
    parser.add_argument("--block", type=int, default=64)
    parser.add_argument("--step", type=int, default=16)
    main(**vars(parser.parse_args()))
