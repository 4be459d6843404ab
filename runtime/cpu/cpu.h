/* The one description of the CPU, behind every block size and every choice to share work out. */
#pragma once

#include <stddef.h>

#include "runtime/cpu/dispatch.h"

typedef struct Cpu {
    size_t l1_bytes, l2_bytes; /* of one core's data caches */
    /* The operations on vectors that take about as long as handing work to another core. */
    size_t hand_off;
    bool has_dot[KERNEL_ISA_COUNT]; /* VNNI or Arm's dot products, beside that instruction set */
} Cpu;

/* Set before main. Only tests change it, and only while nothing is planned. */
extern Cpu cpu;

/* Reads the sizes from a core's `cache` folder in sysfs. Those that it lacks stay as they are. */
void cpu_read_caches(Cpu *description, const char *folder);

/* The floats that fill this part of a cache. */
static inline size_t l1_floats(double part)
{
    return (size_t)((double)cpu.l1_bytes * part) / sizeof(float);
}

static inline size_t l2_floats(double part)
{
    return (size_t)((double)cpu.l2_bytes * part) / sizeof(float);
}

static inline bool pays_to_share(double vector_operations)
{
    return vector_operations >= (double)cpu.hand_off;
}
