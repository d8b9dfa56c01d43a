/* The parts of the DLPack ABI, major version 1, that we read. */
#ifndef AT_PYTHON_DLPACK_H
#define AT_PYTHON_DLPACK_H

#include "python/module.h"

#include "layout/view.h"

enum { AT_DLPACK_CPU = 1, AT_DLPACK_CUDA = 2, AT_DLPACK_PINNED = 3, AT_DLPACK_MANAGED = 13 };

typedef struct {
    void *data;
    int32_t device_type, device_index;
    int32_t ndim;
    uint8_t type_code, bits;
    uint16_t lanes;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
} at_dlpack_tensor;

/* What a type's __dlpack_c_exchange_api__ points to. */
typedef struct {
    uint32_t major, minor;
    void *unused[4];
    int (*describe)(void *object, at_dlpack_tensor *); /* may be NULL */
    int (*current_stream)(int32_t device_type, int32_t device_index, void **stream);
} at_dlpack_exchange;

/* NULL if the tensor is read; else what is wrong with it. */
const char *at_dlpack_read(const at_dlpack_tensor *, at_view *);

/* The same for what __dlpack__ returns. The capsule stays the owner. */
const char *at_dlpack_read_capsule(PyObject *capsule, at_view *);

#endif
