/* Arithmetic on the sizes of tiles and blocks. */
#pragma once

#include <stddef.h>

static inline size_t size_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t size_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline size_t divide_up(size_t value, size_t unit)
{
    return (value + unit - 1) / unit;
}

static inline size_t round_up(size_t value, size_t unit)
{
    return divide_up(value, unit) * unit;
}

/* The smallest multiple of `unit` that covers `total` in as few blocks as `limit` would. */
static inline size_t even_block(size_t total, size_t limit, size_t unit)
{
    if (total == 0)
        return unit;
    return round_up(divide_up(total, divide_up(total, size_max(limit, 1))), unit);
}
