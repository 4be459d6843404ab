/* Large blocks, as mapped pages, and the process's one pool of those that were freed. The next
 * request likely needs as much again, and faulting pages in takes longer than most operators do.
 * Thread-safe. Lengths are whole pages. */
#pragma once

#include <stddef.h>

size_t whole_pages(size_t bytes); /* rounds up */

/* Fresh pages, which are zero, or NULL. With `headroom` the pool gets some more behind them, so
 * that a block whose successors grow, as a decoder's do, need not be mapped anew each time. */
void *pages_map(size_t length, size_t headroom);

void *spares_take(size_t length); /* NULL if none is long enough */
void spares_give(void *start, size_t length);

size_t spares_bytes(void);
/* Gives that much back to the system, or all if there is less. */
void spares_release(size_t bytes);
/* Gives back what nothing has needed for some seconds. Call it as often as you like. */
void spares_age(void);
