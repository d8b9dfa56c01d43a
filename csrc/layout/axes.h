/* The axes of a loop: which gets the threads, and which can be walked as one. */
#ifndef AT_LAYOUT_AXES_H
#define AT_LAYOUT_AXES_H

#include "layout/view.h"

/* A pointer that moves by fixed strides as the loop's indices advance. */
typedef struct {
    double weight; /* the bytes that it moves */
    int64_t strides[AT_MAX_AXES];
} at_traffic;

typedef struct {
    int ndim;
    int64_t extents[AT_MAX_AXES];
    const at_traffic *traffic;
    int traffic_count;
} at_loop_space;

/* Fastest first. Every pointer's own fastest axis comes before anyone's second. */
void at_order_axes(const at_loop_space *space, int order[]);

/* Sets into[axis] to the axis that absorbs it: itself, a faster one that it continues in every
 * pointer, or -1 if it has one point. An axis in the bit mask `kept` stays as it is. */
void at_merge_axes(const at_loop_space *space, const int order[], unsigned kept, int into[]);

/* 32 if no index, padded by the largest tile and block, can leave an int32; else 64. */
int at_index_bits(const at_loop_space *space, int64_t widest_span);

#endif
