/* What one rendering may spend. A template is a program from a file, and may loop, recurse or
 * double a text without end. */
#pragma once

#include "ir/support/arena.h"
#include "ir/support/stop.h"

/* A byte that is read or written costs 1, and a node or an item costs a STEP. */
enum { STEP = 16, MOST_DEPTH = 1000 };

typedef struct {
    Arena *arena;
    int64_t allowance;
    size_t longest_text;
    int depth;
} Quota;

/* For work that is linear by itself. */
static inline Quota quota_unlimited(Arena *arena)
{
    return (Quota){arena, INT64_MAX, SIZE_MAX / 4};
}

static inline void spend(Quota *q, size_t units)
{
    stop_check((int64_t)units);
    if ((q->allowance -= (int64_t)units) < 0)
        raise_error(ERR_TOO_LARGE, "it takes too many steps for a conversation of this size");
}

/* Every recursion passes through these, whether over nodes or over values. */
static inline void descend(Quota *q)
{
    spend(q, STEP);
    if (++q->depth > MOST_DEPTH)
        raise_error(ERR_TOO_LARGE, "calls or values are nested more than %d deep", MOST_DEPTH);
}

static inline void ascend(Quota *q)
{
    q->depth--;
}

#define UNSUPPORTED(format, ...) \
    raise_error(ERR_UNSUPPORTED, format " is not supported", ##__VA_ARGS__)

/* The arguments of "%.*s". */
#define SHOWN(string) (int)MIN((string).length, 200), (string).bytes
