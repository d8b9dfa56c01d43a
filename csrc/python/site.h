/* A site is a kernel's call as JAX has traced it: all that XLA's buffers do not tell. Compiled code
 * names it by a number, and may do so at any time, so a site and its plans are never freed.
 *
 * Everything here is called without the GIL, on any thread. */
#ifndef AT_PYTHON_SITE_H
#define AT_PYTHON_SITE_H

#include "python/objects.h"

#include "launch/key.h"

/* Where an argument comes from. The same as in autotune.interop.jax.sites. */
typedef enum {
    AT_READ_BUFFER,
    AT_WRITTEN_BUFFER, /* the next operand, which is the next result too */
    AT_UNREAD_ARRAY,   /* an operand with no axes, broadcast to its shape */
    AT_TRACED_NUMBER,  /* an operand with no axes */
    AT_GIVEN_NUMBER,   /* the next among the call's packed numbers */
    AT_CONSTANT,       /* which only Python knows */
} at_source;

typedef struct {
    at_source source;
    at_scalar type; /* of a number */
    int ndim;       /* of an array */
    int64_t shape[AT_MAX_AXES];
} at_parameter;

/* A result that the host computes. */
typedef struct {
    int place;  /* among the results */
    int source; /* a register, or -1 for the constant */
    at_register constant[2];
} at_host_result;

/* A recipe, and what it needs of a site's executions. */
typedef struct at_plan {
    struct at_plan *older;
    at_recipe_object *recipe;
    at_mask deciding;
    int64_t *key;
    size_t key_length;
    int64_t places[AT_MAX_ARGUMENTS]; /* of the recipe's outputs among the results */
    int number_count;
    at_host_result *numbers;
    pthread_mutex_t fault_word_mutex;
} at_plan;

typedef struct at_site {
    struct at_site *next; /* in its bucket */
    int64_t number;
    PyObject *planner;
    int operand_count, result_count; /* without the packed numbers, if those are an operand */
    int given_count;
    at_plan *_Atomic newest;
    int count;
    at_parameter parameters[];
} at_site;

/* Why an execution failed. */
typedef struct {
    bool lacks_memory;
    char *message; /* to be freed; NULL if there was no memory even for that */
} at_failure;

/* NULL if this process has none of that number. */
at_site *at_site_numbered(int64_t number);

void at_plan_key(const at_plan *, const at_argument arguments[], int count, at_key *);

/* The others take the GIL. */

/* Has Python plan and tune the call, and keeps the plan. */
at_plan *at_site_plan(at_site *, const at_argument arguments[], at_failure *);

/* These word a failure as Python would word the exception of a plain call. */
void at_failure_of_error(at_failure *, const at_error *);
void at_failure_of_fault(at_failure *, uint32_t code);
void at_failure_of_raise(at_failure *, const at_plan *, int number, const at_register[]);

bool at_plan_announce(const at_plan *, const int64_t grid[3], const at_geometry *);

#endif
