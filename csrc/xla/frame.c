#include "xla/frame.h"

#include <stdlib.h>
#include <string.h>

#include "backend/cuda.h"

#define ENUMERATOR(name, value) XLA_##name = (value),
enum { AT_XLA_CONSTANTS(ENUMERATOR) };

#define VALUE(name, value) (value),
static const int dtypes[AT_NO_DTYPE] = {AT_XLA_DTYPES(VALUE)};

enum { MOST_GPUS = 64 };
enum { MOST_ALIGNMENT = 16 }; /* that XLA's allocator may be asked for */

bool at_xla_answer_metadata(const xla_CallFrame *call) {
    if (!call->extension_start || call->extension_start->type != XLA_Extension_Metadata)
        return false;
    xla_Metadata *metadata = ((xla_Metadata_Extension *)call->extension_start)->metadata;
    metadata->api_version =
        (xla_Api_Version){sizeof(xla_Api_Version), NULL, AT_XLA_MAJOR, AT_XLA_MINOR};
    /* Without traits, XLA keeps the call out of its CUDA graphs. So a call may tune, wait for a
     * value and take temporaries, and its launches may differ from one execution to the next. */
    metadata->traits = 0;
    metadata->state_type_id = 0;
    return true;
}

static bool succeeded(const xla_CallFrame *call, xla_Error *failure) {
    if (failure)
        call->api->XLA_FFI_Error_Destroy(&(xla_Error_Destroy_Args){
            .struct_size = sizeof(xla_Error_Destroy_Args), .error = failure});
    return !failure;
}

static bool holds_anything(const xla_Buffer *buffer) {
    for (int64_t axis = 0; axis < buffer->rank; axis++)
        if (buffer->dims[axis] == 0)
            return false;
    return true;
}

/* XLA's own number for a device is not the driver's if JAX sees only some of them. */
static bool locate(const xla_CallFrame *call, int *index, at_error *error) {
    *index = -1;
    for (int64_t at = 0; at < call->args.size + call->rets.size; at++) {
        const xla_Buffer *buffer =
            at < call->rets.size ? call->rets.rets[at] : call->args.args[at - call->rets.size];
        if (holds_anything(buffer))
            return at_cuda_locate(at_host_pointer(buffer->data).offset, index, error) &&
                   (*index >= 0 ||
                    at_fail(error, AT_DEVICE_ERROR, "XLA's buffers are in no GPU's memory"));
    }
    return true;
}

bool at_xla_frame_open(at_xla_frame *frame, const xla_CallFrame *call, at_platform platform,
                       at_error *error) {
    *frame = (at_xla_frame){.call = call, .place = {platform, 0}};
    if (platform == AT_CPU)
        return true;
    xla_Stream_Get_Args asked = {.struct_size = sizeof asked, .ctx = call->ctx};
    if (!succeeded(call, call->api->XLA_FFI_Stream_Get(&asked)))
        return at_fail(error, AT_DEVICE_ERROR, "XLA gave the call no stream");
    frame->stream = asked.stream;
    return locate(call, &frame->place.index, error);
}

static const void *attribute(const xla_CallFrame *call, const char *name, int type) {
    const xla_Attrs *all = &call->attrs;
    for (int64_t at = 0; at < all->size; at++)
        if (all->types[at] == type && all->names[at]->len == strlen(name) &&
            memcmp(all->names[at]->ptr, name, all->names[at]->len) == 0)
            return all->attrs[at];
    return NULL;
}

const int64_t *at_xla_integer(const xla_CallFrame *call, const char *name) {
    const xla_Scalar *scalar = attribute(call, name, XLA_AttrType_SCALAR);
    return scalar && scalar->dtype == dtypes[AT_INT64] ? scalar->value : NULL;
}

const xla_Array *at_xla_array(const xla_CallFrame *call, const char *name) {
    return attribute(call, name, XLA_AttrType_ARRAY);
}

bool at_xla_view(const at_xla_frame *frame, const xla_Buffer *buffer, at_view *view,
                 at_error *error) {
    at_dtype dtype = AT_BOOL;
    while (dtype < AT_NO_DTYPE && dtypes[dtype] != buffer->dtype)
        dtype++;
    if (dtype == AT_NO_DTYPE || buffer->rank > AT_MAX_AXES)
        return at_fail(error, AT_VALUE_ERROR, "XLA gave a buffer of type %d with %lld axes",
                       buffer->dtype, (long long)buffer->rank);
    *view = (at_view){
        .data = at_host_pointer(buffer->data),
        .place = frame->place,
        .dtype = dtype,
        .ndim = (int)buffer->rank,
        .has_stream = frame->place.platform == AT_CUDA,
        .stream = frame->stream,
    };
    int64_t bytes = at_dtypes[dtype].size;
    for (int axis = view->ndim - 1; axis >= 0; axis--) {
        view->shape[axis] = buffer->dims[axis];
        view->strides[axis] = bytes;
        bytes *= buffer->dims[axis];
    }
    return at_view_settle(view) || at_fail(error, AT_VALUE_ERROR, "XLA gave a misaligned buffer");
}

/* Numbers are copied before any recipe tells its device, so these are opened here. */
static const at_device *gpu_at(int index, at_error *error) {
    static at_device gpus[MOST_GPUS];
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    if (index >= MOST_GPUS) {
        at_describe_error(error, AT_DEVICE_ERROR, "expected at most %d GPUs", MOST_GPUS);
        return NULL;
    }
    (void)pthread_mutex_lock(&mutex);
    bool is_open = gpus[index].stream || at_cuda_open(&gpus[index], index, error);
    (void)pthread_mutex_unlock(&mutex);
    return is_open ? &gpus[index] : NULL;
}

bool at_xla_copy(const at_xla_frame *frame, at_direction direction, void *to, const void *from,
                 size_t size, at_error *error) {
    if (frame->place.platform == AT_CPU) {
        memcpy(to, from, size);
        return true;
    }
    const at_device *gpu = gpu_at(frame->place.index, error);
    return gpu && AT_ON_DEVICE(gpu, error,
                               gpu->backend->copy(frame->stream, direction, at_host_pointer(to),
                                                  at_host_pointer(from), (int64_t)size, error));
}

bool at_xla_allocate(const at_xla_frame *frame, int64_t size, void **memory, at_error *error) {
    const xla_CallFrame *call = frame->call;
    xla_DeviceMemory_Allocate_Args asked = {.struct_size = sizeof asked,
                                            .ctx = call->ctx,
                                            .size = (size_t)size,
                                            .alignment = MOST_ALIGNMENT};
    if (frame->place.platform == AT_CPU) /* where XLA has no allocator of its own */
        *memory = malloc(asked.size);
    else
        *memory =
            succeeded(call, call->api->XLA_FFI_DeviceMemory_Allocate(&asked)) ? asked.data : NULL;
    return *memory ||
           at_fail(error, AT_MEMORY_ERROR,
                   "cannot allocate %lld bytes for the kernel's temporaries", (long long)size);
}

void at_xla_release(const at_xla_frame *frame, int64_t size, void *memory) {
    const xla_CallFrame *call = frame->call;
    xla_DeviceMemory_Free_Args given = {
        .struct_size = sizeof given, .ctx = call->ctx, .size = (size_t)size, .data = memory};
    if (frame->place.platform == AT_CPU)
        free(memory);
    else
        (void)succeeded(call, call->api->XLA_FFI_DeviceMemory_Free(&given));
}

xla_Error *at_xla_error(const xla_CallFrame *call, const char *message, bool lacks_memory) {
    return call->api->XLA_FFI_Error_Create(&(xla_Error_Create_Args){
        .struct_size = sizeof(xla_Error_Create_Args),
        .message = message,
        .errc = lacks_memory ? XLA_Error_Code_RESOURCE_EXHAUSTED : XLA_Error_Code_UNKNOWN,
    });
}
