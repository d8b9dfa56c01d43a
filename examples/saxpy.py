"""The smallest raw kernel. It gives no block, so the first call tunes that."""

import numpy as np

import autotune as at

SOURCE = """
extern "C" __global__ void saxpy(float a, const float* x, float* y, long n) {
    long i = (long)blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] += a * x[i];
}
"""


@at.cuda(SOURCE)
def saxpy(a, x, y):
    if x.shape != y.shape:
        raise ValueError(f"expected x and y of one shape, got {x.shape} and {y.shape}")
    return at.Launch(threads=y.size, args=(a, x, y, y.size), bytes=3 * y.nbytes, flops=2 * y.size)


def main(n=1 << 24):
    x, y = np.random.default_rng(0).random((2, n), dtype=np.float32)
    expected = y + 2 * x
    saxpy(2.0, x, y)
    np.testing.assert_allclose(y, expected, rtol=1e-6)
    print(saxpy.reports[-1])


if __name__ == "__main__":
    main()
