#include "python/torch.h"

#include <dlfcn.h>

/* An at::Tensor, which is one pointer to its implementation. */
typedef const void *const *tensor;

/* The first ten are of PyTorch's stable C interface, and give 0 for success. The others are C++,
 * and never throw as we use them; their names spell out their parameters, so a changed one is not
 * found. */
#define FUNCTIONS(X)                                                                               \
    X(int32_t, layout, (tensor, int32_t *), "aoti_torch_get_layout")                               \
    X(int32_t, device_type, (tensor, int32_t *), "aoti_torch_get_device_type")                     \
    X(int32_t, device_index, (tensor, int32_t *), "aoti_torch_get_device_index")                   \
    X(int32_t, dtype, (tensor, int32_t *), "aoti_torch_get_dtype")                                 \
    X(int32_t, ndim, (tensor, int64_t *), "aoti_torch_get_dim")                                    \
    X(int32_t, shape, (tensor, const int64_t **), "aoti_torch_get_sizes")                          \
    X(int32_t, strides, (tensor, const int64_t **), "aoti_torch_get_strides")                      \
    X(int32_t, address, (tensor, void **), "aoti_torch_get_data_ptr")                              \
    X(int32_t, storage_offset, (tensor, int64_t *), "aoti_torch_get_storage_offset")               \
    X(int32_t, storage_bytes, (tensor, int64_t *), "aoti_torch_get_storage_size")                  \
    X(bool, has_storage, (const void *), "_ZNK3c1010TensorImpl11has_storageEv")                    \
    X(bool, is_negated, (tensor), "_ZN2at6native6is_negERKNS_6TensorE")                            \
    X(bool, is_conjugated, (tensor), "_ZN2at6native7is_conjERKNS_6TensorE")                        \
    X(bool, requires_grad, (const void *), "_ZNK3c1010TensorImpl13requires_gradEv")                \
    X(bool, is_grad_enabled, (void), "_ZN3c108GradMode10is_enabledEv")                             \
    X(bool, is_key_on, (uint16_t), "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE") \
    X(void *const *, version_counter, (tensor),                                                    \
      "_ZN5torch8autograd4impl15version_counterERKN2at6TensorE")                                   \
    X(void, bump_version, (tensor), "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE")

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declaration */
#define POINTER(result, name, parameters, symbol) result(*name) parameters;
static struct {
    FUNCTIONS(POINTER)
    int32_t (*current_stream)(int32_t index, void **stream); /* NULL in a build without CUDA */
    int32_t strided, cpu, cuda, dtypes[AT_NO_DTYPE];
    bool has_cuda; /* PyTorch for ROCm gives the same device type to AMD's GPUs */
    uint16_t observer_keys[3];
    PyObject *forward_ad, *level_name, *no_level; /* a module's dict, a key, and its usual value */
    size_t payload;                               /* where a Python tensor holds its at::Tensor */
    PyObject *_Atomic types[2]; /* Tensor and Parameter; set last, once all the rest is */
} torch;

bool at_is_tensor(PyObject *object) {
    PyObject *type = (PyObject *)Py_TYPE(object);
    return type == torch.types[0] || type == torch.types[1];
}

static bool read_place(tensor self, at_view *view) {
    int32_t type = 0;
    int32_t index = 0;
    if (torch.device_type(self, &type) != 0 || torch.device_index(self, &index) != 0)
        return false;
    view->has_stream = torch.has_cuda && type == torch.cuda;
    view->place = view->has_stream ? (at_place){AT_CUDA, index} : (at_place){AT_CPU, 0};
    return view->has_stream || type == torch.cpu;
}

static bool read_dtype(tensor self, at_view *view) {
    int32_t code = 0;
    if (torch.dtype(self, &code) != 0)
        return false;
    view->dtype = AT_BOOL;
    while (view->dtype < AT_NO_DTYPE && torch.dtypes[view->dtype] != code)
        view->dtype++;
    return view->dtype != AT_NO_DTYPE;
}

/* A storage may be freed or shrunk under a tensor, and that of a stand-in starts at null. */
static bool lies_in_storage(tensor self, const at_view *view) {
    int64_t offset = 0;
    int64_t bytes = 0;
    if (torch.storage_offset(self, &offset) != 0 || torch.storage_bytes(self, &bytes) != 0)
        return false;
    int64_t start = view->data.offset - offset * at_dtypes[view->dtype].size;
    return start && at_view_span(view).stop - start <= bytes;
}

static bool read_memory(tensor self, at_view *view) {
    int64_t ndim = 0;
    const int64_t *shape = NULL;
    const int64_t *strides = NULL;
    void *address = NULL;
    if (!torch.has_storage(*self) || torch.ndim(self, &ndim) != 0 || ndim > AT_MAX_AXES ||
        torch.shape(self, &shape) != 0 || torch.strides(self, &strides) != 0 ||
        torch.address(self, &address) != 0)
        return false;
    view->data = at_host_pointer(address);
    view->ndim = (int)ndim;
    for (int axis = 0; axis < view->ndim; axis++) {
        view->shape[axis] = shape[axis];
        view->strides[axis] = strides[axis] * at_dtypes[view->dtype].size;
    }
    return at_view_settle(view) && (lies_in_storage(self, view) || at_view_size(view) == 0);
}

static tensor tensor_in(PyObject *object) {
    return (tensor)((const char *)object + torch.payload);
}

bool at_read_tensor(PyObject *object, at_view *view) {
    tensor self = tensor_in(object);
    int32_t layout = 0;
    view->readonly = view->hides_stream = false;
    return !torch.is_negated(self) && !torch.is_conjugated(self) &&
           !(torch.requires_grad(*self) && torch.is_grad_enabled()) &&
           torch.layout(self, &layout) == 0 && layout == torch.strided && read_place(self, view) &&
           read_dtype(self, view) && read_memory(self, view);
}

bool at_read_torch_stream(int index, void **stream) {
    return torch.current_stream && torch.current_stream(index, stream) == 0;
}

void at_tensor_mark_written(PyObject *object) {
    tensor self = tensor_in(object);
    if (*torch.version_counter(self)) /* an inference tensor has none, and bumping it would throw */
        torch.bump_version(self);
}

bool at_torch_is_observed(void) {
    const uint16_t *keys = torch.observer_keys;
    return torch.is_key_on(keys[0]) || torch.is_key_on(keys[1]) || torch.is_key_on(keys[2]) ||
           PyDict_GetItemWithError(torch.forward_ad, torch.level_name) != torch.no_level;
}

static bool find_code(void *library, const char *kind, const char *name, int32_t *code) {
    char symbol[64];
    (void)snprintf(symbol, sizeof symbol, "aoti_torch_%s_%s", kind, name);
    int32_t (*function)(void) = (int32_t(*)(void))dlsym(library, symbol);
    *code = function ? function() : -1;
    return function;
}

static bool find_functions(void *library) {
#define FIND(result, name, parameters, symbol) (torch.name = dlsym(library, symbol)) &&
    bool found = FUNCTIONS(FIND) find_code(library, "layout", "strided", &torch.strided) &&
                 find_code(library, "device_type", "cpu", &torch.cpu) &&
                 find_code(library, "device_type", "cuda", &torch.cuda);
    for (int dtype = 0; found && dtype < AT_NO_DTYPE; dtype++)
        found = find_code(library, "dtype", at_dtypes[dtype].name, &torch.dtypes[dtype]);
    torch.current_stream = dlsym(library, "aoti_torch_get_current_cuda_stream");
    return found;
}

/* PyTorch does not promise where that is, so we look for an implementation whose address we know.
 */
static bool find_payload(PyObject *sample, const void *implementation) {
    size_t size = (size_t)Py_TYPE(sample)->tp_basicsize;
    for (torch.payload = sizeof(PyObject); torch.payload < size; torch.payload += sizeof(void *))
        if (*tensor_in(sample) == implementation)
            return true;
    return false;
}

static PyObject *know_torch(PyObject *module, PyObject *args) {
    (void)module;
    const char *path = NULL;
    PyObject *types[2] = {NULL};
    PyObject *sample = NULL;
    void *implementation = NULL;
    int has_cuda = 0;
    uint16_t keys[3];
    PyObject *level[3] = {NULL};
    if (!PyArg_ParseTuple(args, "y(OO)OO&p(HHH)(O!UO)", &path, &types[0], &types[1], &sample,
                          at_convert_handle, &implementation, &has_cuda, &keys[0], &keys[1],
                          &keys[2], &PyDict_Type, &level[0], &level[1], &level[2]))
        return NULL;
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    at_lock(&mutex);
    void *library = torch.types[0] ? NULL : dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (library && find_functions(library) && find_payload(sample, implementation)) {
        torch.has_cuda = has_cuda;
        memcpy(torch.observer_keys, keys, sizeof keys);
        torch.forward_ad = Py_NewRef(level[0]);
        torch.level_name = Py_NewRef(level[1]);
        torch.no_level = Py_NewRef(level[2]);
        torch.types[0] = Py_NewRef(types[0]);
        torch.types[1] = Py_NewRef(types[1]);
    }
    at_unlock(&mutex);
    if (library)
        dlclose(library); /* Python never unloads it */
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {{"know_torch", know_torch, METH_VARARGS, NULL}, {0}};

int at_add_torch(PyObject *module) {
    return PyModule_AddFunctions(module, functions);
}
