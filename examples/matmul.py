"""A tiled matrix product in CUDA, with five parameters and constraints between them."""

from pathlib import Path

import numpy as np

import autotune as at

SOURCE = Path(__file__).with_name("matmul.cu")
PARAMS = {
    "THREADS_X": [16, 8, 32],
    "THREADS_Y": [16, 8],
    "WORK_X": [2, 4, 8],
    "WORK_Y": [2, 4, 8],
    "DEPTH": [8, 16, 32],
}
WHERE = [
    lambda THREADS_X, THREADS_Y: THREADS_X * THREADS_Y >= 128,
    lambda THREADS_X, WORK_X: 32 <= THREADS_X * WORK_X <= 128,
    # The threads share the loading of each tile evenly.
    lambda THREADS_X, WORK_Y, DEPTH: WORK_Y * DEPTH % THREADS_X == 0,
    lambda THREADS_Y, WORK_X, DEPTH: WORK_X * DEPTH % THREADS_Y == 0,
]


def reference(a, b, c):
    np.matmul(a, b, out=c)


@at.cuda(SOURCE, params=PARAMS, where=WHERE, reference=reference)
def matmul(a, b, c, *, THREADS_X, THREADS_Y, WORK_X, WORK_Y):
    (m, k), n = a.shape, b.shape[1]
    if b.shape != (k, n) or c.shape != (m, n):
        raise ValueError(f"cannot multiply {a.shape} by {b.shape} into {c.shape}")
    return at.Launch(
        threads=(-(-n // WORK_X), -(-m // WORK_Y)),
        block=(THREADS_X, THREADS_Y),
        args=(a, b, c, m, n, k),
        flops=2 * m * n * k,
    )


def main(m=2048, n=2048, k=2048):
    random = np.random.default_rng(0)
    a, b = random.standard_normal((m, k), np.float32), random.standard_normal((k, n), np.float32)
    c = np.empty((m, n), np.float32)
    matmul(a, b, c)
    np.testing.assert_allclose(c, a @ b, atol=1e-4 * k**0.5)
    print(matmul.reports[-1])


if __name__ == "__main__":
    main()
