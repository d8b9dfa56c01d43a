#include "backend/backend.h"

#include <stdio.h>

void at_device_set_uuid(at_device *device, const unsigned char bytes[AT_UUID_BYTES]) {
    for (size_t at = 0; at < AT_UUID_BYTES; at++)
        (void)snprintf(device->uuid + 2 * at, 3, "%02x", bytes[at]);
}

bool at_program_load(at_program *program, const at_device *device, const void *code, size_t size,
                     const char *entry, int carveout, at_error *error) {
    *program = (at_program){.device = device,
                            .limits = device->limits,
                            .carveout = carveout,
                            .mutex = PTHREAD_MUTEX_INITIALIZER};
    if (AT_ON_DEVICE(device, error, device->backend->load(program, code, size, entry, error)))
        return true;
    at_program_unload(program);
    return false;
}

void at_program_unload(at_program *program) {
    const at_device *device = program->device;
    if (device)
        (void)AT_ON_DEVICE(device, NULL, (device->backend->unload(program), true));
    program->device = NULL;
}

bool at_work_repeat(const at_work *work, void *stream, at_error *error) {
    for (int run = 0; run < work->repeats; run++)
        if (!work->run(work->state, stream, error))
            return false;
    return true;
}
