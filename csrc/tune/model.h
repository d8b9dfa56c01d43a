/* A Gaussian process over the trials of a search, which says what is most worth trying next. */
#ifndef AT_TUNE_MODEL_H
#define AT_TUNE_MODEL_H

#include "tune/forecast.h"

/* Every trial so far, in the order asked. */
typedef struct {
    size_t parameters, count, finished;
    at_level *points;
    double *times; /* NaN while pending, infinity for a failure */
} at_history;

typedef struct at_model at_model;

/* `features` must not be empty, and must outlive the model. */
at_model *at_model_new(const at_features *features, at_error *error);
void at_model_free(at_model *model);

/* Catches up with `history`, whose finished times must not all be equal, and updates `forecast`. */
bool at_model_update(at_model *model, const at_history *history, at_forecast *forecast,
                     at_error *error);

/* The place in `candidates` (indices into the forecast) of the largest expected improvement. */
size_t at_model_choose(const at_model *model, const at_forecast *forecast, const size_t *candidates,
                       size_t count);

#endif
