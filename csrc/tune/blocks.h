/* The blocks worth timing. The first is the best guess. */
#ifndef AT_TUNE_BLOCKS_H
#define AT_TUNE_BLOCKS_H

#include "launch/grid.h"

enum { AT_MAX_CANDIDATE_BLOCKS = 64 };

typedef struct {
    int count;
    int64_t blocks[AT_MAX_CANDIDATE_BLOCKS][3];
} at_blocks;

/* For `threads` along x, y and z. `crossed` says that some array runs fastest along y, which
 * calls for warps that are narrow in x. */
void at_gpu_blocks(const int64_t threads[3], const at_limits *, bool crossed, at_blocks *);

/* For `points` along x, y and z, shared among `cores` threads. */
void at_cpu_blocks(const int64_t points[3], int64_t cores, bool crossed, at_blocks *);

#endif
