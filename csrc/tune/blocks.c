#include "tune/blocks.h"

#include <string.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

/* Candidates depend on sizes only through these, so that one search serves a whole bucket. */
static void round_up(const int64_t sizes[3], int64_t rounded[3]) {
    for (int axis = 0; axis < 3; axis++)
        for (rounded[axis] = 1; rounded[axis] < sizes[axis];)
            rounded[axis] *= 2;
}

static void add(at_blocks *found, const int64_t block[3]) {
    for (int at = 0; at < found->count; at++)
        if (memcmp(found->blocks[at], block, sizeof *found->blocks) == 0)
            return;
    if (found->count < AT_MAX_CANDIDATE_BLOCKS)
        memcpy(found->blocks[found->count++], block, sizeof *found->blocks);
}

/* Cuts the wish down to the room, then gives what is missing from `size` to y, z and x. */
static void add_fitted(at_blocks *found, const int64_t room[3], int64_t size, int64_t x,
                       int64_t y) {
    int64_t block[3] = {least(least(x, size), room[0]), 1, 1};
    block[1] = least(least(y, size / block[0]), room[1]);
    block[2] = least(size / (block[0] * block[1]), room[2]);
    block[1] = least(size / (block[0] * block[2]), room[1]);
    block[0] = least(size / (block[1] * block[2]), room[0]);
    add(found, block);
}

void at_gpu_blocks(const int64_t threads[3], const at_limits *limits, bool crossed,
                   at_blocks *found) {
    static const int64_t sizes[] = {256, 128, 512, 64, 1024};
    static const int64_t wide[] = {32, 128, 64, 16, 1024};
    static const int64_t narrow[] = {16, 8, 4, 32, 64};
    int64_t room[3];
    round_up(threads, room);
    for (int axis = 0; axis < 3; axis++)
        while (room[axis] > 1 && room[axis] > limits->block[axis])
            room[axis] /= 2;
    found->count = 0;
    /* With few shapes to choose from, there is time for more sizes. */
    size_t size_count = room[1] == 1 ? COUNT(sizes) : 3;
    for (size_t at = 0; at < size_count; at++) {
        int64_t size = sizes[at];
        while (size > 1 && size > limits->threads)
            size /= 2;
        for (size_t width = 0; width < COUNT(wide); width++) {
            int64_t x = crossed ? narrow[width] : wide[width];
            /* Neighbours along both y and z can share loads; then all in one plane. */
            if (!crossed && x < size)
                add_fitted(found, room, size, x, size / x >= 8 ? 4 : size / x / 2);
            add_fitted(found, room, size, x, size);
        }
    }
}

void at_cpu_blocks(const int64_t points[3], int64_t cores, bool crossed, at_blocks *found) {
    /* Long rows for the vector units, few enough of them that their neighbours stay in cache. */
    static const int64_t rows[] = {32, 8, 1 << 20, 128};
    static const int64_t squares[] = {32, 16, 64, 8};
    const int64_t longest_row = 1 << 14;
    const int64_t smallest = 1 << 12; /* below this a block costs more to hand out than to run */
    int64_t room[3];
    round_up(points, room);
    int64_t share = room[0] * room[1] * room[2] / 4;
    for (int64_t core = 1; core < cores; core *= 2)
        share /= 2;
    int64_t size = share > smallest ? least(share, 1 << 20) : smallest;
    found->count = 0;
    /* Smaller blocks even out the cores' loads. That is the best guess if they are still large. */
    bool is_large = size > 8 * smallest;
    bool smaller_first = is_large && !crossed;
    if (smaller_first)
        add_fitted(found, room, size / 8, longest_row, rows[0]);
    for (size_t at = 0; at < COUNT(rows); at++) {
        int64_t x = crossed ? squares[at] : longest_row;
        int64_t y = crossed ? 8 * squares[at] : rows[at];
        int64_t plane = least(x, room[0]) * least(y, room[1]);
        add_fitted(found, room, crossed ? least(size, plane * room[2]) : size, x, y);
    }
    if (!smaller_first)
        add_fitted(found, room, is_large ? size / 8 : smallest / 4, longest_row, rows[0]);
}
