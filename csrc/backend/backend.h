/* What a platform must do for the rest of the core: one table of functions. */
#ifndef AT_BACKEND_BACKEND_H
#define AT_BACKEND_BACKEND_H

#include <pthread.h>
#include <stddef.h>

#include "launch/grid.h"

typedef struct at_backend at_backend;

enum { AT_UUID_BYTES = 16 };

/* Lives as long as the process, so that nothing which refers to one has to count. */
typedef struct {
    const at_backend *backend;
    at_place place;
    void *handle, *context;
    void *stream; /* our own, for copies and trials */
    char name[256];
    char driver[128];
    char uuid[2 * AT_UUID_BYTES + 1]; /* in hexadecimal, the same in every process; or empty */
    at_limits limits;
    bool is_cpu, has_float64, has_atomics64, has_exact_divide;
    int capability; /* CUDA's compute capability: 90 for 9.0 */
    int64_t cores, cache_bytes;
    int64_t memory_bytes; /* OpenCL only */
    double peak_gbps;     /* 0 where the device does not tell */
} at_device;

/* A kernel that is loaded on a device. */
typedef struct {
    const at_device *device;
    void *module, *function;
    at_limits limits;
    int registers, local_bytes;
    int carveout;              /* CUDA: shared memory's percent of the cache; 0 leaves it open */
    int64_t required_block[3]; /* zeros if any will do */
    pthread_mutex_t mutex;     /* OpenCL keeps arguments in the kernel object */
} at_program;

typedef struct {
    const at_geometry *geometry;
    int count;
    void **values;
    const size_t *sizes;
} at_launch;

typedef enum { AT_TO_DEVICE, AT_TO_HOST, AT_WITHIN_DEVICE } at_direction;

/* Something to time. Both functions queue their work on `stream`. */
typedef struct {
    bool (*reset)(void *state, void *stream, at_error *); /* untimed; may be NULL */
    bool (*run)(void *state, void *stream, at_error *);
    void *state;
    int repeats; /* runs in one sample */
} at_work;

enum { AT_MAX_SAMPLES = 32 };

/* All the others are called between enter and leave. */
struct at_backend {
    bool (*enter)(const at_device *, bool *switched, at_error *);
    void (*leave)(bool switched);

    bool (*allocate)(const at_device *, int64_t size, at_pointer *, at_error *);
    void (*release)(const at_device *, at_pointer);
    /* A copy to or from the host is done with the host's memory when it returns. */
    bool (*copy)(void *stream, at_direction, at_pointer to, at_pointer from, int64_t size,
                 at_error *);

    /* Fills in the program, whose device, limits and carveout are set. `unload` takes a
     * half-made one. */
    bool (*load)(at_program *, const void *code, size_t size, const char *entry, at_error *);
    void (*unload)(at_program *);
    bool (*launch)(at_program *, void *stream, const at_launch *, at_error *);
    /* NULL where modules have no variables that the host can fill. */
    bool (*find_symbol)(const at_program *, const char *name, at_pointer *, int64_t *size,
                        at_error *);

    /* Makes later work on `then` wait for what is queued on `first`. */
    bool (*order)(void *first, void *then, at_error *);
    bool (*wait)(void *stream, at_error *);
    /* Whether work on the stream goes into a graph; NULL where there are none. */
    bool (*is_capturing)(void *stream);

    /* A marker is reached once what was queued before it is done. NULL where launches wait. */
    bool (*mark)(void *stream, void **marker, at_error *);
    bool (*poll_marker)(void *marker, bool *is_reached, at_error *);
    void (*drop_marker)(void *marker);

    /* A graph holds the runs of one sample, and may be dropped while it is queued. NULL where there
     * are none. */
    bool (*make_graph)(const at_work *, void **graph, at_error *);
    bool (*launch_graph)(void *graph, void *stream, at_error *);
    void (*drop_graph)(void *graph);

    /* Microseconds a run, for each of `count` samples on the device's own stream. */
    bool (*time)(const at_device *, const at_work *, int count, double samples[], at_error *);
};

/* Runs `call` with the device current, and gives its result. */
#define AT_ON_DEVICE(device, error, call)                                                          \
    __extension__({                                                                                \
        bool switched_ = false;                                                                    \
        bool done_ = (device)->backend->enter(device, &switched_, error);                          \
        if (done_) {                                                                               \
            done_ = (call);                                                                        \
            (device)->backend->leave(switched_);                                                   \
        }                                                                                          \
        done_;                                                                                     \
    })

void at_device_set_uuid(at_device *, const unsigned char bytes[AT_UUID_BYTES]);

bool at_program_load(at_program *, const at_device *, const void *code, size_t size,
                     const char *entry, int carveout, at_error *);
void at_program_unload(at_program *);

static inline bool at_work_reset(const at_work *work, void *stream, at_error *error) {
    return !work->reset || work->reset(work->state, stream, error);
}

/* Queues the runs of one sample. */
bool at_work_repeat(const at_work *, void *stream, at_error *);

#endif
