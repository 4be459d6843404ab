#include "ir/support/shared_arena.h"

typedef struct {
    Arena arena; /* first, so that an arena is its SharedArena */
    atomic_int holders;
} SharedArena;

static void let_go(void *context)
{
    SharedArena *shared = context;
    if (--shared->holders > 0)
        return;
    arena_free(&shared->arena);
    mem_free(shared);
}

Arena *shared_arena_hold(Arena *holder, Arena *shared)
{
    ((SharedArena *)shared)->holders++;
    arena_defer(holder, let_go, shared);
    return shared;
}

Arena *shared_arena_new(Arena *holder)
{
    SharedArena *shared = mem_zeroed(1, sizeof *shared);
    if (!shared)
        raise_error(ERR_NO_MEMORY, "out of memory");
    shared->arena.budget = holder->budget;
    return shared_arena_hold(holder, &shared->arena);
}
