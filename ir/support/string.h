#pragma once

#include <stddef.h>

typedef struct {
    const char *bytes;
    size_t length;
} String;
