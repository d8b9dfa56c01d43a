#include "python/torch.h"

#include <dlfcn.h>

/* An at::Tensor, which is one pointer to its implementation. */
typedef const void *const *tensor;

/* The first eight are of PyTorch's stable C interface, and give 0 for success. The others are C++,
 * and never throw; their names spell out their parameters, so a changed one is not found. */
#define FUNCTIONS(X)                                                                               \
    X(int32_t, layout, (tensor, int32_t *), "aoti_torch_get_layout")                               \
    X(int32_t, device_type, (tensor, int32_t *), "aoti_torch_get_device_type")                     \
    X(int32_t, device_index, (tensor, int32_t *), "aoti_torch_get_device_index")                   \
    X(int32_t, dtype, (tensor, int32_t *), "aoti_torch_get_dtype")                                 \
    X(int32_t, ndim, (tensor, int64_t *), "aoti_torch_get_dim")                                    \
    X(int32_t, shape, (tensor, const int64_t **), "aoti_torch_get_sizes")                          \
    X(int32_t, strides, (tensor, const int64_t **), "aoti_torch_get_strides")                      \
    X(int32_t, address, (tensor, void **), "aoti_torch_get_data_ptr")                              \
    X(bool, is_negated, (tensor), "_ZN2at6native6is_negERKNS_6TensorE")                            \
    X(bool, is_conjugated, (tensor), "_ZN2at6native7is_conjERKNS_6TensorE")                        \
    X(bool, requires_grad, (const void *), "_ZNK3c1010TensorImpl13requires_gradEv")                \
    X(bool, is_grad_enabled, (void), "_ZN3c108GradMode10is_enabledEv")

/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declaration */
#define POINTER(result, name, parameters, symbol) result(*name) parameters;
static struct {
    FUNCTIONS(POINTER)
    int32_t (*current_stream)(int32_t index, void **stream); /* NULL in a build without CUDA */
    int32_t strided, cpu, cuda, dtypes[AT_NO_DTYPE];
    size_t payload;     /* where a Python tensor holds its at::Tensor */
    PyObject *types[2]; /* Tensor and Parameter; set last, once all the rest is */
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
    view->has_stream = type == torch.cuda;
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

static bool read_memory(tensor self, at_view *view) {
    int64_t ndim = 0;
    const int64_t *shape = NULL;
    const int64_t *strides = NULL;
    void *address = NULL;
    if (torch.ndim(self, &ndim) != 0 || ndim > AT_MAX_AXES || torch.shape(self, &shape) != 0 ||
        torch.strides(self, &strides) != 0 || torch.address(self, &address) != 0)
        return false;
    view->data = at_host_pointer(address);
    view->ndim = (int)ndim;
    for (int axis = 0; axis < view->ndim; axis++) {
        view->shape[axis] = shape[axis];
        view->strides[axis] = strides[axis] * at_dtypes[view->dtype].size;
    }
    return (address || at_view_size(view) == 0) && at_view_settle(view);
}

bool at_read_tensor(PyObject *object, at_view *view) {
    tensor self = (tensor)((const char *)object + torch.payload);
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
        if (*(tensor)((const char *)sample + torch.payload) == implementation)
            return true;
    return false;
}

static PyObject *know_torch(PyObject *module, PyObject *args) {
    (void)module;
    const char *path = NULL;
    PyObject *types[2] = {NULL};
    PyObject *sample = NULL;
    void *implementation = NULL;
    if (!PyArg_ParseTuple(args, "y(OO)OO&", &path, &types[0], &types[1], &sample, at_convert_handle,
                          &implementation))
        return NULL;
    void *library = torch.types[0] ? NULL : dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (library && find_functions(library) && find_payload(sample, implementation)) {
        torch.types[0] = Py_NewRef(types[0]);
        torch.types[1] = Py_NewRef(types[1]);
    }
    if (library)
        dlclose(library); /* Python never unloads it */
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {{"know_torch", know_torch, METH_VARARGS, NULL}, {0}};

int at_add_torch(PyObject *module) {
    return PyModule_AddFunctions(module, functions);
}
