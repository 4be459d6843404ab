/* Gives every buffer of a schedule its place. */
#pragma once

#include "runtime/lower/schedule.h"

struct Buffer {
    size_t bytes;
    Buffer *within;   /* NULL if it has memory of its own */
    int base;         /* if it has */
    uintptr_t offset; /* in `within`, or from the base */

    /* For the planner. */
    bool is_placed;
    int last_step;
};

/* The buffer whose memory this one is in. Afterwards `buffer` is that one or directly within it. */
Buffer *buffer_root(Buffer *buffer);

/* Lets buffers that are never live together share memory, and fills in all operands. */
void plan_memory(Schedule *schedule);
