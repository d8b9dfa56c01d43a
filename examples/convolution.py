"""A 2-D convolution in CUDA. The filter is in __constant__ memory, and its size is compiled in."""

from pathlib import Path

import numpy as np

import autotune as at


def reference(image, weights, out):
    height, width = out.shape
    out[...] = 0
    for (i, j), weight in np.ndenumerate(weights[::-1, ::-1]):
        out += weight * image[i : i + height, j : j + width]


@at.cuda(
    Path(__file__).with_name("convolution.cu"),
    params={
        "THREADS_X": [32, 16, 64, 128],
        "THREADS_Y": [8, 2, 4, 16],
        "WORK_Y": [1, 2, 4, 8],
        "PAD": [0, 1],
    },
    where=[
        lambda THREADS_X, THREADS_Y: 128 <= THREADS_X * THREADS_Y <= 512,
        lambda THREADS_X, PAD: THREADS_X < 32 or not PAD,  # a warp on one row has no conflicts
    ],
    reference=reference,
)
def convolve(image, weights, out, *, THREADS_X, THREADS_Y, WORK_Y):
    (height, width), (rows, columns) = out.shape, weights.shape
    if image.shape != (height + rows - 1, width + columns - 1):
        raise ValueError(f"{image.shape} convolved with {weights.shape} is not {out.shape}")
    return at.Launch(
        threads=(width, -(-height // WORK_Y)),
        block=(THREADS_X, THREADS_Y),
        args=(image, out, height, width),
        defines={"FILTER_Y": rows, "FILTER_X": columns},
        constants={"filter": weights},
        flops=2 * out.size * weights.size,
    )


def main(height=2048, width=2048):
    random = np.random.default_rng(0)
    image = random.random((height + 8, width + 8), np.float32)
    weights = random.random((9, 9), np.float32)
    out, expected = np.empty((2, height, width), np.float32)
    convolve(image, weights, out)
    reference(image, weights, expected)
    np.testing.assert_allclose(out, expected, rtol=1e-5)
    print(convolve.reports[-1])


if __name__ == "__main__":
    main()
