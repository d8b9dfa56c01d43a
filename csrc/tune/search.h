/* Ask and tell: picks the next point to try from a pool of candidates, and learns from its time.
 *
 * Trials are numbered from 0, in the order in which they are asked for or recorded. Any number may
 * be pending, and they may finish in any order. A search serves one thread at a time. */
#ifndef AT_TUNE_SEARCH_H
#define AT_TUNE_SEARCH_H

#include "tune/features.h"

typedef struct at_search at_search;

at_search *at_search_new(const at_parameter *parameters, size_t count, uint64_t seed,
                         at_error *error);
void at_search_free(at_search *search);

/* Replaces the pool by a copy of `count` points, which must be distinct and untried. */
bool at_search_offer(at_search *search, const at_level *points, size_t count, at_error *error);

/* Starts a trial of a point that the caller chose, and that is not in the pool. */
bool at_search_record(at_search *search, const at_level *point, at_error *error);

/* Takes a point from the pool and starts its trial; `*point` is NULL if the pool is empty, and
 * valid until the next offer. Unless `guided`, it is a random draw in constant time. */
bool at_search_ask(at_search *search, bool guided, const at_level **point, at_error *error);

/* Finishes a pending trial, in constant time. A time that is not finite is a failure. */
bool at_search_tell(at_search *search, size_t trial, double time, at_error *error);

#endif
