/* The host as a device. A block is a box of points that one thread runs. */
#ifndef AT_BACKEND_CPU_H
#define AT_BACKEND_CPU_H

#include "backend/backend.h"

extern const at_backend at_cpu_backend;

void at_cpu_open(at_device *);

double at_now_us(void);

#endif
