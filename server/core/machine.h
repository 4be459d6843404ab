/* What the system says of the machine and of this process. */
#pragma once

#include <stddef.h>

/* Physical memory, or the container's limit if that is less. */
size_t machine_memory(void);
size_t process_resident_bytes(void);
double process_cpu_seconds(void);

typedef struct {
    double cpu_share; /* since the last call */
    size_t total_bytes, used_bytes;
} MachineUse;

/* Of the whole machine. For one thread at a time. */
MachineUse machine_use(void);
