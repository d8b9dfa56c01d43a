/* The part of XLA's foreign function interface that we use, under names of our own, since XLA
 * renames its types now and then. A test holds it against jaxlib's xla/ffi/api/c_api.h. */
#ifndef AT_XLA_FFI_API_H
#define AT_XLA_FFI_API_H

#include <stddef.h>
#include <stdint.h>

/* XLA takes handlers of older minor versions too. */
enum { AT_XLA_MAJOR = 0, AT_XLA_MINOR = 3 };

#define AT_XLA_CONSTANTS(X)                                                                        \
    X(Extension_Metadata, 1)                                                                       \
    X(AttrType_ARRAY, 1)                                                                           \
    X(AttrType_SCALAR, 3)                                                                          \
    X(Error_Code_UNKNOWN, 2)                                                                       \
    X(Error_Code_RESOURCE_EXHAUSTED, 8)

/* In the order of at_dtype. */
#define AT_XLA_DTYPES(X)                                                                           \
    X(DataType_PRED, 1)                                                                            \
    X(DataType_S8, 2)                                                                              \
    X(DataType_S16, 3)                                                                             \
    X(DataType_S32, 4)                                                                             \
    X(DataType_S64, 5)                                                                             \
    X(DataType_U8, 6)                                                                              \
    X(DataType_U16, 7)                                                                             \
    X(DataType_U32, 8)                                                                             \
    X(DataType_U64, 9)                                                                             \
    X(DataType_F16, 10)                                                                            \
    X(DataType_BF16, 16)                                                                           \
    X(DataType_F32, 11)                                                                            \
    X(DataType_F64, 12)                                                                            \
    X(DataType_C64, 15)                                                                            \
    X(DataType_C128, 18)

typedef struct xla_Error xla_Error;

typedef struct {
    size_t struct_size;
    int type;
    void *next;
} xla_Extension;

typedef struct {
    size_t struct_size;
    xla_Extension *extension_start;
    int major_version;
    int minor_version;
} xla_Api_Version;

typedef struct {
    size_t struct_size;
    xla_Api_Version api_version;
    uint32_t traits;
    int64_t state_type_id;
} xla_Metadata;

typedef struct {
    xla_Extension extension_base;
    xla_Metadata *metadata;
} xla_Metadata_Extension;

typedef struct {
    size_t struct_size;
    xla_Extension *extension_start;
    int dtype;
    void *data;
    int64_t rank;
    int64_t *dims;
} xla_Buffer;

typedef struct {
    int dtype;
    void *value;
} xla_Scalar;

typedef struct {
    int dtype;
    size_t size;
    void *data;
} xla_Array;

typedef struct {
    const char *ptr;
    size_t len;
} xla_ByteSpan;

typedef struct {
    size_t struct_size;
    xla_Extension *extension_start;
    int64_t size;
    int *types;
    xla_Buffer **args;
} xla_Args;

typedef struct {
    size_t struct_size;
    xla_Extension *extension_start;
    int64_t size;
    int *types;
    xla_Buffer **rets;
} xla_Rets;

typedef struct {
    size_t struct_size;
    xla_Extension *extension_start;
    int64_t size;
    int *types;
    xla_ByteSpan **names;
    void **attrs;
} xla_Attrs;

typedef struct {
    size_t struct_size;
    xla_Extension *extension_start;
    const char *message;
    int errc;
} xla_Error_Create_Args;

typedef struct {
    size_t struct_size;
    xla_Extension *extension_start;
    xla_Error *error;
} xla_Error_Destroy_Args;

typedef struct {
    size_t struct_size;
    xla_Extension *extension_start;
    void *ctx;
    void *stream;
} xla_Stream_Get_Args;

typedef struct {
    size_t struct_size;
    xla_Extension *extension_start;
    void *ctx;
    size_t size;
    size_t alignment;
    void *data;
} xla_DeviceMemory_Allocate_Args;

typedef struct {
    size_t struct_size;
    xla_Extension *extension_start;
    void *ctx;
    size_t size;
    void *data;
} xla_DeviceMemory_Free_Args;

typedef struct {
    size_t struct_size;
    xla_Extension *extension_start;
    xla_Api_Version api_version;
    const void *internal_api;
    xla_Error *(*XLA_FFI_Error_Create)(xla_Error_Create_Args *);
    void *unused_0;
    void (*XLA_FFI_Error_Destroy)(xla_Error_Destroy_Args *);
    void *unused_1;
    xla_Error *(*XLA_FFI_Stream_Get)(xla_Stream_Get_Args *);
    void *unused_2[4];
    xla_Error *(*XLA_FFI_DeviceMemory_Allocate)(xla_DeviceMemory_Allocate_Args *);
    xla_Error *(*XLA_FFI_DeviceMemory_Free)(xla_DeviceMemory_Free_Args *);
} xla_Api;

typedef struct {
    size_t struct_size;
    xla_Extension *extension_start;
    const xla_Api *api;
    void *ctx;
    int stage;
    xla_Args args;
    xla_Rets rets;
    xla_Attrs attrs;
} xla_CallFrame;

#endif
