/* A stand-in for XLA on a GPU: it executes one custom call, on buffers of at most one axis. */
#include <stdio.h>

#include "xla/ffi_api.h"

enum { MOST_BUFFERS = 16, ARRAY = 1, SCALAR = 3, INT64 = 5 };

typedef struct {
    void *data;
    int64_t dtype, rank, length;
} fake_buffer;

void *fake_stream, *fake_pool; /* the allocator fails without a pool */
long fake_lent, fake_most_lent;
int fake_code;
char fake_message[1024];

static xla_Error *create_error(xla_Error_Create_Args *args) {
    snprintf(fake_message, sizeof fake_message, "%s", args->message);
    fake_code = args->errc;
    return (xla_Error *)fake_message;
}

static void destroy_error(xla_Error_Destroy_Args *args) {
    (void)args;
}

static xla_Error *get_stream(xla_Stream_Get_Args *args) {
    args->stream = fake_stream;
    return NULL;
}

static xla_Error *allocate(xla_DeviceMemory_Allocate_Args *args) {
    if (!fake_pool || args->alignment > 16)
        return (xla_Error *)fake_message;
    args->data = fake_pool;
    fake_most_lent = fake_lent += (long)args->size;
    return NULL;
}

static xla_Error *release(xla_DeviceMemory_Free_Args *args) {
    fake_lent -= args->data == fake_pool ? (long)args->size : 0;
    return NULL;
}

/* The operands come first among the buffers. True if it has failed. */
int fake_execute(xla_Error *(*handler)(const xla_CallFrame *), int64_t site, int64_t numbers[],
                 size_t words, fake_buffer given[], int operands, int results) {
    static const xla_Api api = {
        .XLA_FFI_Error_Create = create_error,
        .XLA_FFI_Error_Destroy = destroy_error,
        .XLA_FFI_Stream_Get = get_stream,
        .XLA_FFI_DeviceMemory_Allocate = allocate,
        .XLA_FFI_DeviceMemory_Free = release,
    };
    xla_Buffer buffers[MOST_BUFFERS];
    xla_Buffer *pointers[MOST_BUFFERS];
    for (int at = 0; at < operands + results; at++) {
        fake_buffer *each = &given[at];
        buffers[at] =
            (xla_Buffer){0, NULL, (int)each->dtype, each->data, each->rank, &each->length};
        pointers[at] = &buffers[at];
    }
    xla_ByteSpan *names[] = {&(xla_ByteSpan){"site", 4}, &(xla_ByteSpan){"numbers", 7}};
    void *values[] = {&(xla_Scalar){INT64, &site}, &(xla_Array){INT64, words, numbers}};
    xla_CallFrame frame = {
        .api = &api,
        .args = {.size = operands, .args = pointers},
        .rets = {.size = results, .rets = pointers + operands},
        .attrs = {.size = words ? 2 : 1, .types = (int[]){SCALAR, ARRAY}, names, values},
    };
    return handler(&frame) != NULL;
}
