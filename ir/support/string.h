#pragma once

#include <stddef.h>

/* It does not own its bytes, so in a tensor it copies like a number. A zeroed one is empty. */
typedef struct {
    const char *bytes;
    size_t length;
} String;
