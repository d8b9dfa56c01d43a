/* The threads that run kernels on the CPU. A forked child starts its own. */
#ifndef AT_BACKEND_POOL_H
#define AT_BACKEND_POOL_H

#include <stdint.h>

typedef void (*at_task)(const void *state, int64_t number);

/* The cores that this process may use. */
int at_pool_size(void);

/* Runs tasks 0 to count - 1, and returns when all are done. The caller works too, so they are
 * done even if no thread could be started. */
void at_pool_run(at_task task, const void *state, int64_t count);

#endif
