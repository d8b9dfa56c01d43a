"""Times one tool's first Jacobi call, in this fresh process, and prints the figures as JSON.

The clock starts with the tool imported, the kernel defined, the driver up and the arrays made.
"""

import functools
import itertools
import json
import sys
import time

SIZE = 512

KERNEL_TUNER_SOURCE = """
extern "C" __global__ void jacobi(const float *__restrict__ src, float *__restrict__ dst, int n) {
    int k = blockIdx.x * block_size_x + threadIdx.x, j = blockIdx.y * block_size_y + threadIdx.y;
    int i = blockIdx.z * block_size_z + threadIdx.z, p = (i * n + j) * n + k;
    if (i > 0 && j > 0 && k > 0 && i < n - 1 && j < n - 1 && k < n - 1)
        dst[p] = (src[p - n * n] + src[p + n * n] + src[p - n] + src[p + n] + src[p - 1]
                  + src[p + 1]) / 6;
}
"""


def with_autotune(case, src, dst):
    import autotune as at

    def call():
        case.kernel(src, dst)
        return at.stats()._asdict()

    return call, functools.partial(case.kernel, src, dst)


def with_triton(case, src, dst):
    import triton

    from benchmarks.gpu import peers

    blocks = itertools.product((64, 128, 256), (1, 4), (1, 4))
    configs = peers.triton_configs(list(itertools.product(blocks, (4, 8))))
    launch = peers.triton_launch(
        case,
        (src, dst),
        lambda text, _: triton.autotune(configs, key=[])(peers.import_source(text)),
    )

    def call():
        launch()
        return {"trials": len(configs)}

    return call, launch


def with_kernel_tuner(case, src, dst):
    import cupy
    import kernel_tuner

    arguments = [cupy.asarray(src), cupy.asarray(dst), cupy.int32(SIZE)]
    sizes = {"x": (8, 16, 32, 64, 128, 256), "y": (1, 2, 4, 8, 16), "z": (1, 2, 4, 8, 16)}
    params = {f"block_size_{axis}": list(values) for axis, values in sizes.items()}
    best = {}

    def call():
        results, _ = kernel_tuner.tune_kernel(
            "jacobi",
            KERNEL_TUNER_SOURCE,
            (SIZE,) * 3,
            arguments,
            params,
            restrictions=["32 <= block_size_x * block_size_y * block_size_z <= 1024"],
            lang="cupy",
            quiet=True,
        )
        best.update(min(results, key=lambda result: result["time"]))
        return {"trials": len(results)}

    def launch():
        macros = tuple(f"-D{name}={best[name]}" for name in params)
        block = tuple(best[name] for name in params)
        kernel = cupy.RawKernel(KERNEL_TUNER_SOURCE, "jacobi", macros)
        kernel(tuple(SIZE // size for size in block), block, tuple(arguments))

    return call, launch


TOOLS = {"autotune": with_autotune, "Triton": with_triton, "Kernel Tuner": with_kernel_tuner}


def main():
    import torch

    from benchmarks.gpu import bandwidth, cases

    case = next(cases.cases(SIZE))
    arguments = case.allocate()
    call, launch = TOOLS[sys.argv[1]](case, *arguments)
    torch.cuda.synchronize()
    began = time.perf_counter()
    figures = call()
    figures["seconds"] = time.perf_counter() - began
    bandwidth.check(case, arguments, launch)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
