// Inverts the diagonal blocks of a lower triangular matrix, one to a work-group.
//
// Pieces of STEP rows along a block's diagonal are inverted by substitution. Then neighbours are
// joined until one is left:   | A 0 |^-1  =  |  A^-1           0    |
//                             | B C |        | -C^-1 B A^-1    C^-1 |
// In those products, a work-item makes an inner block of INNER by INNER elements at a time.

#define PITCH (BLOCK + PAD)

// out = sign * left * right, for squares of `size` rows in local memory.
void multiply(__local float* out, float sign, __local const float* left,
              __local const float* right, int size) {
    for (int row = INNER * get_local_id(1); row < size; row += INNER * GROUP_Y)
        for (int column = INNER * get_local_id(0); column < size; column += INNER * GROUP_X) {
            float sums[INNER][INNER] = {{0}};
            for (int k = 0; k < size; k++)
                for (int i = 0; i < INNER; i++)
                    for (int j = 0; j < INNER; j++)
                        sums[i][j] += left[(row + i) * PITCH + k] * right[k * PITCH + column + j];
            for (int i = 0; i < INNER; i++)
                for (int j = 0; j < INNER; j++)
                    out[(row + i) * PITCH + column + j] = sign * sums[i][j];
        }
}

__kernel __attribute__((reqd_work_group_size(GROUP_X, GROUP_Y, 1)))
void invert_diagonal_blocks(__global const float* matrix, long row_stride, long column_stride,
                            int n, __global float* out) {
    __local float lower[BLOCK * PITCH], inverse[BLOCK * PITCH];
    const int x = get_local_id(0), y = get_local_id(1), first = get_group_id(0) * BLOCK;

    // A last block that the matrix does not fill is completed with the identity.
    for (int i = y; i < BLOCK; i += GROUP_Y)
        for (int j = x; j < BLOCK; j += GROUP_X) {
            const long at = (first + i) * row_stride + (first + j) * column_stride;
            lower[i * PITCH + j] = j <= i && first + i < n ? matrix[at] : (float)(i == j);
            inverse[i * PITCH + j] = 0;
        }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int j = y * GROUP_X + x; j < BLOCK; j += GROUP_X * GROUP_Y)
        for (int i = j; i < (j / STEP + 1) * STEP; i++) {
            float rest = i == j;
            for (int k = j; k < i; k++)
                rest -= lower[i * PITCH + k] * inverse[k * PITCH + j];
            inverse[i * PITCH + j] = rest / lower[i * PITCH + i];
        }
    barrier(CLK_LOCAL_MEM_FENCE);

    for (int size = STEP; size < BLOCK; size *= 2) {
        // B A^-1 is kept to the right of A, where the matrix has only zeros.
        const int down = size * PITCH, pair = 2 * (down + size);
        for (int a = 0; a < BLOCK * PITCH; a += pair)
            multiply(lower + a + size, 1, lower + a + down, inverse + a, size);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int a = 0; a < BLOCK * PITCH; a += pair)
            multiply(inverse + a + down, -1, inverse + a + down + size, lower + a + size, size);
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    for (int i = y; i < BLOCK; i += GROUP_Y)
        for (int j = x; j < BLOCK; j += GROUP_X)
            out[(long)(first + i) * BLOCK + j] = inverse[i * PITCH + j];
}
