/* What one call may spend. A tokenizer is a small program from a file, and may hold a regular
 * expression that backtracks, or replacements that double a text again and again. So each step
 * draws on an allowance that is linear in the input, and many times what real tokenizers need. */
#pragma once

#include "ir/support/arena.h"
#include "ir/support/stop.h"

typedef struct {
    Arena *arena;
    int64_t allowance;
    struct Matcher *matcher; /* PCRE2's state, made on first use */
    bool needs_true_spans;   /* even where the library's lag behind */
} Work;

static inline void work_allow(Work *work, size_t input_bytes)
{
    work->allowance += 1024 * (int64_t)input_bytes;
}

static inline Work work_for(Arena *arena, size_t input_bytes)
{
    Work work = {arena, 1 << 20};
    work_allow(&work, input_bytes);
    return work;
}

_Noreturn static inline void work_refuse(void)
{
    raise_error(ERR_TOO_LARGE, "the tokenizer's rules are too costly on this text");
}

static inline void work_spend(Work *work, size_t units)
{
    stop_check((int64_t)units);
    if ((work->allowance -= (int64_t)units) < 0)
        work_refuse();
}

/* Memory that is used again for each word. Its contents do not outlast a call of room_for. */
typedef struct {
    void *memory;
    size_t count;
} Room;

static inline void *room_for(Work *work, Room *room, size_t count, size_t size)
{
    if (count > room->count) {
        count = MAX(count, MAX(2 * room->count, 64));
        *room = (Room){arena_buffer(work->arena, count, size), count};
    }
    return room->memory;
}
