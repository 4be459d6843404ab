/* The calling thread's arena, for a library whose allocator is given no context. */
#pragma once

#include "ir/support/arena.h"

Arena *ambient_arena(void);
Arena *ambient_arena_set(Arena *arena); /* returns the previous one */
