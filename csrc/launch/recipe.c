#include "launch/recipe.h"

#include <stdlib.h>

#include "launch/mirror.h"

bool at_recipe_queue(const at_recipe *recipe, const at_argument arguments[], void *stream,
                     at_pointer fault, at_error *error) {
    for (int at = 0; at < recipe->step_count; at++)
        if (!at_step_queue(&recipe->steps[at], arguments, stream, fault, error))
            return false;
    return true;
}

static bool has_stream(const at_argument *argument) {
    return argument->kind == AT_ARRAY && argument->view.has_stream;
}

static bool is_capturing(const at_device *device, void *stream) {
    return device->backend->is_capturing && device->backend->is_capturing(stream);
}

void *at_recipe_stream(const at_recipe *recipe, const at_argument arguments[], int count) {
    if (recipe->has_stream)
        return recipe->stream;
    /* The first array's that is not CUDA's default one, unless another is capturing a graph. */
    void *stream = NULL;
    for (int at = 0; at < count; at++) {
        void *own = has_stream(&arguments[at]) ? arguments[at].view.stream : NULL;
        if (own && own != stream && (!stream || is_capturing(recipe->device, own)))
            stream = own;
    }
    return stream || recipe->device->place.platform != AT_OPENCL ? stream : recipe->device->stream;
}

/* A graph cannot depend on work outside it: its replays are the caller's to order. */
static bool needs_order(const at_device *device, void *stream, void *own) {
    return own != stream && (!is_capturing(device, stream) || is_capturing(device, own));
}

static bool order_arrays(const at_device *device, const at_argument arguments[], int count,
                         void *stream, bool arrays_first, at_error *error) {
    void *last = stream;
    for (int at = 0; at < count; at++) {
        if (!has_stream(&arguments[at]))
            continue;
        void *own = arguments[at].view.stream;
        if (own != last && needs_order(device, stream, own) &&
            !device->backend->order(arrays_first ? own : stream, arrays_first ? stream : own,
                                    error))
            return false;
        last = own;
    }
    return true;
}

bool at_await_arrays(const at_device *device, const at_argument arguments[], int count,
                     void *stream, at_error *error) {
    return order_arrays(device, arguments, count, stream, true, error);
}

static bool run_and_read_fault(const at_recipe *recipe, const at_argument arguments[], void *stream,
                               uint32_t *fault, at_error *error) {
    const at_backend *backend = recipe->device->backend;
    at_pointer host = at_host_pointer(fault);
    if (recipe->device->place.platform == AT_CPU || !recipe->checks_bounds)
        return at_recipe_queue(recipe, arguments, stream, host, error);
    at_pointer word = {0};
    if (!backend->allocate(recipe->device, sizeof *fault, &word, error))
        return false;
    bool done = backend->copy(stream, AT_TO_DEVICE, word, host, sizeof *fault, error) &&
                at_recipe_queue(recipe, arguments, stream, word, error) &&
                backend->copy(stream, AT_TO_HOST, host, word, sizeof *fault, error);
    backend->release(recipe->device, word);
    return done;
}

/* A library whose stream we cannot hold back could read an array, or reuse its memory, too soon. */
static bool finish_for_hidden_streams(const at_device *device, const at_argument arguments[],
                                      int count, void *stream, at_error *error) {
    for (int at = 0; at < count; at++)
        if (arguments[at].kind == AT_ARRAY && arguments[at].view.hides_stream)
            return is_capturing(device, stream) || device->backend->wait(stream, error);
    return true;
}

static bool run_in_place(const at_recipe *recipe, const at_argument arguments[], int count,
                         uint32_t *fault, at_error *error) {
    void *stream = at_recipe_stream(recipe, arguments, count);
    at_pointer word = at_host_pointer(recipe->fault_word);
    return order_arrays(recipe->device, arguments, count, stream, true, error) &&
           (recipe->fault_word ? at_recipe_queue(recipe, arguments, stream, word, error)
                               : run_and_read_fault(recipe, arguments, stream, fault, error)) &&
           order_arrays(recipe->device, arguments, count, stream, false, error) &&
           finish_for_hidden_streams(recipe->device, arguments, count, stream, error);
}

static bool run_staged(const at_recipe *recipe, const at_argument arguments[], int count,
                       uint32_t *fault, at_error *error) {
    const at_device *device = recipe->device;
    at_mirror *mirror = malloc(sizeof *mirror);
    if (!mirror)
        return at_out_of_memory(error);
    bool done =
        at_mirror_open(mirror, device, false, arguments, count, recipe->pointers, NULL, error) &&
        run_and_read_fault(recipe, mirror->clones, device->stream, fault, error) &&
        device->backend->wait(device->stream, error) &&
        at_mirror_copy_back(mirror, recipe->writes & recipe->pointers, device->stream, error);
    at_mirror_close(mirror);
    free(mirror);
    return done;
}

bool at_recipe_run(const at_recipe *recipe, const at_argument arguments[], int count,
                   uint32_t *fault, at_error *error) {
    const at_device *device = recipe->device;
    *fault = 0;
    bool staged = recipe->pointers && device->place.platform != AT_CPU &&
                  arguments[__builtin_ctzll(recipe->pointers)].view.place.platform == AT_CPU;
    return AT_ON_DEVICE(
        device, error,
        (staged ? run_staged : run_in_place)(recipe, arguments, count, fault, error));
}
