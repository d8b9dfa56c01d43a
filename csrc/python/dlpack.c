#include "python/dlpack.h"

enum { ON_CPU = 1, ON_CUDA = 2, ON_PINNED = 3, ON_MANAGED = 13 };

typedef struct {
    void *data;
    int32_t device_type, device_index;
    int32_t ndim;
    uint8_t type_code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
} plain_tensor;

typedef struct {
    uint32_t major, minor;
    void *unused[2];
    uint64_t flags;
    plain_tensor tensor;
} versioned_tensor;

enum { READ_ONLY = 1, COPIED = 2 };

static const char *read_tensor(const plain_tensor *tensor, at_view *view) {
    static const char kinds[] = "iuf?Ecb"; /* by type code */
    bool known =
        tensor->lanes == 1 && tensor->type_code < sizeof kinds - 1 && tensor->bits % 8 == 0;
    view->dtype = known ? at_dtype_of(kinds[tensor->type_code], tensor->bits / 8) : AT_NO_DTYPE;
    if (view->dtype == AT_NO_DTYPE)
        return "its dtype is not one that kernels take";
    if (tensor->ndim < 0 || tensor->ndim > AT_MAX_AXES)
        return "it has more than 12 axes";
    if (tensor->device_type == ON_CUDA || tensor->device_type == ON_MANAGED)
        view->place = (at_place){AT_CUDA, tensor->device_index};
    else if (tensor->device_type == ON_CPU || tensor->device_type == ON_PINNED)
        view->place = (at_place){AT_CPU, 0};
    else
        return "it is neither on the host nor on a CUDA device";

    view->data = at_advance(at_host_pointer(tensor->data), (int64_t)tensor->byte_offset);
    view->ndim = tensor->ndim;
    view->readonly = false;
    view->has_stream = view->place.platform == AT_CUDA;
    view->hides_stream = false;
    view->stream = NULL;
    uint64_t dense = 1;
    for (int axis = view->ndim - 1; axis >= 0; axis--) {
        /* Unsigned, because some exporters divide a negative stride in bytes as unsigned: this
         * product wraps back to it. */
        uint64_t stride = tensor->strides ? (uint64_t)tensor->strides[axis] : dense;
        view->strides[axis] = (int64_t)(stride * (tensor->bits / 8U));
        view->shape[axis] = tensor->shape[axis];
        dense *= (uint64_t)tensor->shape[axis];
    }
    if (!tensor->data && dense > 0)
        return "it has no memory";
    return at_view_settle(view) ? NULL : "its elements are misaligned";
}

const char *at_dlpack_read_capsule(PyObject *capsule, at_view *view) {
    if (PyCapsule_IsValid(capsule, "dltensor"))
        return read_tensor(PyCapsule_GetPointer(capsule, "dltensor"), view);
    if (!PyCapsule_IsValid(capsule, "dltensor_versioned"))
        return "its __dlpack__ returned no DLPack capsule";
    const versioned_tensor *versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (versioned->major != 1)
        return "it speaks a DLPack version other than 1";
    const char *fault = read_tensor(&versioned->tensor, view);
    view->readonly = versioned->flags & (READ_ONLY | COPIED); /* a store to a copy would be lost */
    return fault;
}
