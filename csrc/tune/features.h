/* Turns a point of a search space into the numbers in which the model measures distance. */
#ifndef AT_TUNE_FEATURES_H
#define AT_TUNE_FEATURES_H

#include <stddef.h>
#include <stdint.h>

#include "error.h"

/* The index of a value in its parameter's list. A point is one level per parameter. */
typedef uint32_t at_level;

typedef struct {
    size_t count;
    const double *values; /* a NaN stands for a value that is not a number */
} at_parameter;

/* A sum of one or two table look-ups, scaled to span one unit. */
typedef struct {
    size_t parameter[2];
    double *table[2]; /* owned, unless there are two */
    double scale;
    double prior_weight; /* how much it is expected to matter before anything is measured */
} at_feature;

typedef struct {
    size_t count;
    at_feature *items;
} at_features;

/* Parameters with one value get no feature. Free `features` even after a failure. */
bool at_features_init(at_features *features, const at_parameter *parameters, size_t count,
                      at_error *error);
void at_features_free(at_features *features);

static inline double at_feature_value(const at_feature *feature, const at_level *point) {
    double sum = feature->table[0][point[feature->parameter[0]]];
    if (feature->table[1])
        sum += feature->table[1][point[feature->parameter[1]]];
    return sum * feature->scale;
}

#endif
