#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* It does not own its bytes, so in a tensor it copies like a number. A zeroed one is empty. */
typedef struct {
    const char *bytes;
    size_t length;
} String;

/* A whole text of decimal digits, as in a header or a path. It saturates. */
bool parse_count(const char *text, int64_t *value);
