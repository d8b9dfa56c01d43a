// c = a b, for row-major a (m by k), b (k by n) and c (m by n), of any sizes.
// A block of THREADS_X by THREADS_Y threads makes one tile of c, and each thread WORK_X by WORK_Y
// of its elements. DEPTH columns of a and rows of b are in shared memory at a time.

#define THREADS (THREADS_X * THREADS_Y)
#define TILE_X (THREADS_X * WORK_X)
#define TILE_Y (THREADS_Y * WORK_Y)

extern "C" __global__ void __launch_bounds__(THREADS)
matmul(const float* __restrict__ a, const float* __restrict__ b, float* __restrict__ c,
       int m, int n, int k) {
    // The tile of a is transposed; the padding spreads its stores over the banks.
    __shared__ __align__(16) float a_tile[DEPTH][TILE_Y + 4];
    __shared__ float b_tile[DEPTH][TILE_X];
    const int x = threadIdx.x, y = threadIdx.y, thread = y * THREADS_X + x;
    const int top = blockIdx.y * TILE_Y, left = blockIdx.x * TILE_X;
    float sums[WORK_Y][WORK_X] = {{0}};

    for (int start = 0; start < k; start += DEPTH) {
#pragma unroll
        for (int turn = 0; turn < TILE_Y * DEPTH / THREADS; turn++) {
            const int at = turn * THREADS + thread, row = at / DEPTH, step = at % DEPTH;
            const bool inside = top + row < m && start + step < k;
            a_tile[step][row] = inside ? a[(size_t)(top + row) * k + start + step] : 0;
        }
#pragma unroll
        for (int turn = 0; turn < TILE_X * DEPTH / THREADS; turn++) {
            const int at = turn * THREADS + thread, step = at / TILE_X, column = at % TILE_X;
            const bool inside = start + step < k && left + column < n;
            b_tile[step][column] = inside ? b[(size_t)(start + step) * n + left + column] : 0;
        }
        __syncthreads();
#pragma unroll
        for (int step = 0; step < DEPTH; step++)
#pragma unroll
            for (int i = 0; i < WORK_Y; i++)
#pragma unroll
                for (int j = 0; j < WORK_X; j++)
                    sums[i][j] += a_tile[step][y * WORK_Y + i] * b_tile[step][j * THREADS_X + x];
        __syncthreads();
    }

#pragma unroll
    for (int i = 0; i < WORK_Y; i++)
#pragma unroll
        for (int j = 0; j < WORK_X; j++) {
            const int row = top + y * WORK_Y + i, column = left + j * THREADS_X + x;
            if (row < m && column < n)
                c[(size_t)row * n + column] = sums[i][j];
        }
}
