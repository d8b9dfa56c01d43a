#include "launch/grid.h"

#include <inttypes.h>

static int64_t divide_up(int64_t count, int64_t size) {
    return count / size + (count % size != 0);
}

void at_permute_block(const int64_t block[], int length, const int order[], int ndim,
                      int64_t permuted[]) {
    for (int axis = 0; axis < ndim; axis++)
        permuted[axis] = 1;
    for (int at = 0; at < length && ndim > 0; at++)
        permuted[order[at < ndim ? at : ndim - 1]] *= block[at];
}

bool at_needs_linear_grid(const int64_t threads[], int ndim, const int64_t block[3]) {
    int64_t blocks[3];
    at_cover(threads, ndim, block, blocks);
    return ndim > 3 || blocks[1] > AT_MAX_GRID_YZ || blocks[2] > AT_MAX_GRID_YZ;
}

void at_cover(const int64_t threads[], int ndim, const int64_t block[3], int64_t blocks[3]) {
    int64_t folded[3] = {1, 1, 1};
    for (int axis = 0; axis < ndim; axis++)
        folded[axis < 2 ? axis : 2] *= threads[axis];
    for (int axis = 0; axis < 3; axis++)
        blocks[axis] = divide_up(folded[axis], block[axis]);
}

at_reciprocal at_reciprocal_of(uint64_t divisor, int bits) {
    int shift = divisor > 1 ? 64 - __builtin_clzll(divisor - 1) : 0;
    __uint128_t excess = ((__uint128_t)1 << shift) - divisor;
    return (at_reciprocal){(uint64_t)((excess << bits) / divisor) + 1, shift};
}

bool at_check_geometry(const at_geometry *geometry, const at_limits *limits, at_error *error) {
    const int64_t *block = geometry->block;
    double threads = (double)block[0] * (double)block[1] * (double)block[2];
    if (!geometry->any_block && threads > (double)limits->threads)
        return at_fail(error, AT_VALUE_ERROR,
                       "block (%" PRId64 ", %" PRId64 ", %" PRId64 ") has %.0f threads, but at "
                       "most %" PRId64 " can run",
                       block[0], block[1], block[2], threads, limits->threads);
    for (int axis = 0; axis < 3; axis++) {
        if (block[axis] < 1 || (!geometry->any_block && block[axis] > limits->block[axis]))
            return at_fail(error, AT_VALUE_ERROR,
                           "block has %" PRId64 " threads along %c, but 1 to %" PRId64 " can run",
                           block[axis], "xyz"[axis], limits -> block[axis]);
        if (geometry->grid[axis] < 0 || geometry->grid[axis] > limits->grid[axis])
            return at_fail(error, AT_VALUE_ERROR,
                           "grid has %" PRId64 " blocks along %c, but 0 to %" PRId64 " can run",
                           geometry->grid[axis], "xyz"[axis], limits -> grid[axis]);
    }
    if (geometry->shared < 0 || geometry->shared > limits->shared)
        return at_fail(error, AT_VALUE_ERROR,
                       "%" PRId64 " bytes of dynamic shared memory are asked for, but at most "
                       "%" PRId64 " are free",
                       geometry->shared, limits->shared);
    return true;
}
