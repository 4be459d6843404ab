#include "ir/support/ambient.h"

static _Thread_local Arena *current;

Arena *ambient_arena(void)
{
    return current;
}

Arena *ambient_arena_set(Arena *arena)
{
    Arena *previous = current;
    current = arena;
    return previous;
}
