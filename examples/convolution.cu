// Convolves a row-major image with a filter of FILTER_Y by FILTER_X, wherever the filter fits.
// Each thread makes WORK_Y results, one below the other, so that it uses a pixel several times.

#define TILE_Y (THREADS_Y * WORK_Y)
#define PATCH_X (THREADS_X + FILTER_X - 1)
#define PATCH_Y (TILE_Y + FILTER_Y - 1)

__constant__ float filter[FILTER_Y][FILTER_X];

extern "C" __global__ void __launch_bounds__(THREADS_X * THREADS_Y)
convolve(const float* __restrict__ image, float* __restrict__ out, int height, int width) {
    const int image_height = height + FILTER_Y - 1, image_width = width + FILTER_X - 1;
    const int x = threadIdx.x, y = threadIdx.y;
    const int top = blockIdx.y * TILE_Y, left = blockIdx.x * THREADS_X;

    __shared__ float patch[PATCH_Y][PATCH_X + PAD];
    for (int row = y; row < PATCH_Y && top + row < image_height; row += THREADS_Y)
        for (int column = x; column < PATCH_X && left + column < image_width; column += THREADS_X)
            patch[row][column] = image[(size_t)(top + row) * image_width + left + column];
    __syncthreads();

    float sums[WORK_Y] = {0};
#pragma unroll
    for (int j = 0; j < FILTER_X; j++)
#pragma unroll
        for (int i = 0; i < FILTER_Y; i++)
#pragma unroll
            for (int own = 0; own < WORK_Y; own++)
                sums[own] += patch[y * WORK_Y + own + i][x + j] *
                             filter[FILTER_Y - 1 - i][FILTER_X - 1 - j];

#pragma unroll
    for (int own = 0; own < WORK_Y; own++) {
        const int row = top + y * WORK_Y + own;
        if (row < height && left + x < width)
            out[(size_t)row * width + left + x] = sums[own];
    }
}
