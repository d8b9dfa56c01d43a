/* Blocks and grids, always in x, y, z order. */
#ifndef AT_LAUNCH_GRID_H
#define AT_LAUNCH_GRID_H

#include "error.h"
#include "layout/view.h"

enum { AT_MAX_GRID_YZ = 65535 };

typedef struct {
    int64_t grid[3];
    int64_t block[3];
    int64_t shared; /* dynamic shared memory, in bytes */
    bool any_block; /* OpenCL: the runtime picks the work-group size for grid * block threads */
} at_geometry;

typedef struct {
    int64_t threads;
    int64_t block[3];
    int64_t grid[3];
    int64_t shared;
} at_limits;

/* Lays a block that is given fastest axis first onto axes of this order. Entries that have no
 * axis multiply the slowest one, so the block keeps its size. */
void at_permute_block(const int64_t block[], int length, const int order[], int ndim,
                      int64_t permuted[]);

/* Whether a loop with these threads per axis needs the linear grid, for any block that is at
 * least `block`. */
bool at_needs_linear_grid(const int64_t threads[], int ndim, const int64_t block[3]);

/* The blocks along each axis that cover the threads. Axes past the third count as part of z. */
void at_cover(const int64_t threads[], int ndim, const int64_t block[3], int64_t blocks[3]);

/* n / divisor == (high_half(n * multiplier) + n) >> shift, for 0 <= n < 2^(bits - 1). */
typedef struct {
    uint64_t multiplier;
    int shift;
} at_reciprocal;

at_reciprocal at_reciprocal_of(uint64_t divisor, int bits);

bool at_check_geometry(const at_geometry *geometry, const at_limits *limits, at_error *error);

#endif
