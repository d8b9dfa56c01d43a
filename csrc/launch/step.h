/* One launch, with everything settled but the call's pointers and scalars. */
#ifndef AT_LAUNCH_STEP_H
#define AT_LAUNCH_STEP_H

#include "backend/backend.h"
#include "launch/argument.h"

enum { AT_MAX_SLOTS = 480 };

typedef enum {
    AT_SLOT_POINTER,  /* an array's address, or its OpenCL buffer */
    AT_SLOT_OFFSET,   /* where the array starts in that buffer, in bytes */
    AT_SLOT_SCALAR,   /* a scalar of the call, converted */
    AT_SLOT_CONSTANT, /* bytes that are the same in every call */
    AT_SLOT_FAULT,    /* the word where the kernel reports a subscript out of bounds */
    AT_SLOT_LOCAL,    /* OpenCL local memory of `size` bytes */
} at_slot_kind;

typedef struct {
    at_slot_kind kind;
    int position; /* among the call's arguments */
    at_dtype dtype;
    const char *bytes; /* a constant, or a scalar's name for messages; not owned */
    size_t size;
} at_slot;

/* A variable of the module that is filled before the launch, from an array or a constant. */
typedef struct {
    at_pointer address;
    at_slot source;
} at_symbol;

typedef struct {
    at_program *program;
    at_geometry geometry;
    int slot_count, symbol_count;
    at_slot *slots;
    at_symbol *symbols;
} at_step;

bool at_step_queue(const at_step *, const at_argument arguments[], void *stream, at_pointer fault,
                   at_error *);

#endif
