/* What the system says of the machine and of this process. */
#pragma once

#include <stddef.h>

#include "ir/support/heap.h" /* process_resident_bytes */

/* Physical memory, or the limit of the process's cgroup if that is less. */
size_t machine_memory(void);
double process_cpu_seconds(void);

typedef struct {
    double cpu_share; /* since the last call */
    size_t total_bytes, used_bytes;
} MachineUse;

/* Of the whole machine. For one thread at a time. */
MachineUse machine_use(void);
