/* What XLA hands to one execution of a custom call, in the core's terms. */
#ifndef AT_XLA_FRAME_H
#define AT_XLA_FRAME_H

#include "backend/backend.h"
#include "xla/ffi_api.h"

typedef struct {
    const xla_CallFrame *call;
    at_place place;
    void *stream; /* NULL on the CPU */
} at_xla_frame;

/* XLA calls a handler once just to ask for its version. Answers that, if it is what it asks. */
bool at_xla_answer_metadata(const xla_CallFrame *);

/* On a GPU, the place's index is -1 if no buffer holds anything. */
bool at_xla_frame_open(at_xla_frame *, const xla_CallFrame *, at_platform, at_error *);

/* NULL if the call has no such attribute. */
const int64_t *at_xla_integer(const xla_CallFrame *, const char *name);
const xla_Array *at_xla_array(const xla_CallFrame *, const char *name);

/* Buffers are dense, in C order. */
bool at_xla_view(const at_xla_frame *, const xla_Buffer *, at_view *, at_error *);

/* Between the host and a buffer, in the order of the frame's stream. */
bool at_xla_copy(const at_xla_frame *, at_direction, void *to, const void *from, size_t size,
                 at_error *);

/* Memory for work on the frame's stream. It may be released as soon as that work is queued. */
bool at_xla_allocate(const at_xla_frame *, int64_t size, void **memory, at_error *);
void at_xla_release(const at_xla_frame *, int64_t size, void *memory);

/* For a handler to return. */
xla_Error *at_xla_error(const xla_CallFrame *, const char *message, bool lacks_memory);

#endif
