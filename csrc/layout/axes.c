#include "layout/axes.h"

#include <stdlib.h>

/* How far the largest tile and block can carry an index past an extent. */
enum { PADDING = 1 << 19 };

static int fastest_axis(const at_loop_space *space, const at_traffic *traffic, unsigned taken) {
    int best = -1;
    for (int axis = space->ndim - 1; axis >= 0; axis--) {
        int64_t stride = llabs(traffic->strides[axis]);
        if (taken >> axis & 1 || space->extents[axis] < 2 || stride == 0)
            continue;
        if (best < 0 || stride < llabs(traffic->strides[best]))
            best = axis;
    }
    return best;
}

static int elect(const at_loop_space *space, unsigned taken) {
    /* A pointer whose fastest axis has its place counts only to break ties, but a broadcast one
     * is so light that it should not outvote even that. */
    const double served = 1.0 / 64;
    double votes[AT_MAX_AXES] = {0};
    for (int at = 0; at < space->traffic_count; at++) {
        const at_traffic *traffic = &space->traffic[at];
        int axis = fastest_axis(space, traffic, taken);
        if (axis >= 0)
            votes[axis] += traffic->weight * (axis == fastest_axis(space, traffic, 0) ? 1 : served);
    }
    int best = -1;
    for (int axis = space->ndim - 1; axis >= 0; axis--) {
        if (space->extents[axis] < 2)
            votes[axis] = -1;
        if (!(taken >> axis & 1) && (best < 0 || votes[axis] > votes[best]))
            best = axis;
    }
    return best;
}

void at_order_axes(const at_loop_space *space, int order[]) {
    unsigned taken = 0;
    for (int at = 0; at < space->ndim; at++) {
        order[at] = elect(space, taken);
        taken |= 1U << order[at];
    }
}

static bool continues(const at_loop_space *space, int fast, int64_t extent, int slow) {
    for (int at = 0; at < space->traffic_count; at++) {
        const int64_t *strides = space->traffic[at].strides;
        int64_t next = 0;
        if (__builtin_mul_overflow(strides[fast], extent, &next) || strides[slow] != next)
            return false;
    }
    return true;
}

void at_merge_axes(const at_loop_space *space, const int order[], unsigned kept, int into[]) {
    int64_t extents[AT_MAX_AXES];
    for (int at = 0; at < space->ndim; at++) {
        int slow = order[at];
        extents[slow] = space->extents[slow];
        into[slow] = slow;
        if (kept >> slow & 1)
            continue;
        if (extents[slow] == 1)
            into[slow] = -1;
        for (int before = 0; before < at && into[slow] == slow; before++) {
            int fast = order[before];
            if (into[fast] == fast && !(kept >> fast & 1) &&
                continues(space, fast, extents[fast], slow)) {
                into[slow] = fast;
                extents[fast] *= extents[slow];
            }
        }
    }
}

int at_index_bits(const at_loop_space *space, int64_t widest_span) {
    double points = 1;
    for (int axis = 0; axis < space->ndim; axis++)
        points *= (double)space->extents[axis];
    double farthest = points > (double)widest_span ? points : (double)widest_span;
    return farthest + PADDING <= INT32_MAX ? 32 : 64;
}
