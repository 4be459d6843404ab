/* An arena that lasts as long as any of the arenas that hold it. One thread at a time allocates
 * from it, and any may let it go. These raise. */
#pragma once

#include "ir/support/arena.h"

Arena *shared_arena_new(Arena *holder); /* on the holder's budget */
Arena *shared_arena_hold(Arena *holder, Arena *shared);
