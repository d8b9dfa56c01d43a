/* The steps of a call, in order. Calls, trials and benchmarks all launch through here. */
#ifndef AT_LAUNCH_RECIPE_H
#define AT_LAUNCH_RECIPE_H

#include "launch/step.h"

typedef struct {
    const at_device *device;
    int step_count;
    at_step *steps;
    at_mask pointers; /* the arrays that some step is handed */
    at_mask writes;
    bool checks_bounds;
    bool has_stream; /* the `stream` option, which beats the arrays' own */
    void *stream;
    /* Where an asynchronous launch reports a fault. Without it, a launch that checks bounds is
     * waited for. */
    volatile uint32_t *fault_word;
} at_recipe;

/* Queues the steps; the device must be current. */
bool at_recipe_queue(const at_recipe *, const at_argument arguments[], void *stream,
                     at_pointer fault, at_error *);

/* The stream that a call with these arguments runs on. */
void *at_recipe_stream(const at_recipe *, const at_argument arguments[], int count);

/* A whole call: orders it with the arrays' streams, or stages host arrays on the device. A fault
 * that is known on return comes in `fault`, which is otherwise zero. */
bool at_recipe_run(const at_recipe *, const at_argument arguments[], int count, uint32_t *fault,
                   at_error *);

/* Makes `stream` wait for the streams of all the arrays that are on the device. */
bool at_await_arrays(const at_device *, const at_argument arguments[], int count, void *stream,
                     at_error *);

#endif
