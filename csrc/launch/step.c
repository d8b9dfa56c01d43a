#include "launch/step.h"

static bool fill_symbol(const at_step *step, const at_symbol *symbol, const at_argument arguments[],
                        void *stream, at_error *error) {
    const at_slot *source = &symbol->source;
    at_pointer from = at_host_pointer(source->bytes);
    at_direction direction = AT_TO_DEVICE;
    if (source->kind == AT_SLOT_POINTER) {
        const at_view *view = &arguments[source->position].view;
        from = view->data;
        direction = view->place.platform == AT_CPU ? AT_TO_DEVICE : AT_WITHIN_DEVICE;
    }
    return step->program->device->backend->copy(stream, direction, symbol->address, from,
                                                (int64_t)source->size, error);
}

bool at_step_queue(const at_step *step, const at_argument arguments[], void *stream,
                   at_pointer fault, at_error *error) {
    const int64_t *grid = step->geometry.grid;
    if (grid[0] == 0 || grid[1] == 0 || grid[2] == 0)
        return true;
    const at_device *device = step->program->device;
    bool by_handle = device->place.platform == AT_OPENCL;
    const void *values[AT_MAX_SLOTS];
    size_t sizes[AT_MAX_SLOTS];
    double converted[AT_MAX_SLOTS][2];

    for (int at = 0; at < step->slot_count; at++) {
        const at_slot *slot = &step->slots[at];
        const at_argument *argument = &arguments[slot->position];
        const at_pointer *pointer = slot->kind == AT_SLOT_FAULT ? &fault : &argument->view.data;
        sizes[at] = slot->size;
        switch (slot->kind) {
        case AT_SLOT_POINTER:
        case AT_SLOT_FAULT:
            values[at] = by_handle ? (const void *)&pointer->handle : &pointer->offset;
            break;
        case AT_SLOT_OFFSET:
            values[at] = &pointer->offset;
            break;
        case AT_SLOT_SCALAR:
            values[at] = converted[at];
            if (!at_scalar_convert(&argument->scalar, slot->dtype, converted[at], slot->bytes,
                                   error))
                return false;
            break;
        case AT_SLOT_CONSTANT:
        case AT_SLOT_LOCAL:
            values[at] = slot->bytes;
            break;
        }
    }
    for (int at = 0; at < step->symbol_count; at++)
        if (!fill_symbol(step, &step->symbols[at], arguments, stream, error))
            return false;
    at_launch launch = {step->geometry, step->slot_count, (void **)values, sizes};
    return device->backend->launch(step->program, stream, &launch, error);
}
