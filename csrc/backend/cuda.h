/* NVIDIA GPUs, in their primary contexts. */
#ifndef AT_BACKEND_CUDA_H
#define AT_BACKEND_CUDA_H

#include "backend/backend.h"

bool at_cuda_count(int *count, at_error *);
bool at_cuda_open(at_device *, int index, at_error *);

/* 13000 for CUDA 13.0. Does not start the driver. */
bool at_cuda_version(int *version, at_error *);

/* Whether the driver was started by a process that this one was forked from. */
bool at_cuda_is_inherited(void);

/* The GPU that an address belongs to, or -1. */
bool at_cuda_locate(int64_t address, int *index, at_error *);

bool at_cuda_capturing(const at_device *, void *stream, bool *capturing, at_error *);
bool at_cuda_synchronize(const at_device *, at_error *);

/* A zeroed word that every GPU can write and the host can read at the same address. It is never
 * freed, because a captured graph may hold it. One thread at a time may ask. */
bool at_cuda_shared_word(const at_device *, volatile uint32_t **word, at_error *);

#endif
