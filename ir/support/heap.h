/* What malloc keeps of the memory that it was given back. Thread-safe. */
#pragma once

#include <stddef.h>

/* An estimate of the freed memory that is still resident. Gaps that fit nothing add to it. */
size_t heap_slack(void);
/* Gives it back to the system, which takes time in proportion to the heap. */
void heap_trim(void);
/* All that malloc has free, resident or not, which takes as long to add up. It is 0 where another
 * allocator stands in, as under a sanitizer. */
size_t heap_free_bytes(void);
/* Threads that share a heap reuse what the others free. Call it before any starts. */
void heap_share(int heap_count);

size_t process_resident_bytes(void);

/* For the allocator: `memory`, which may be NULL, has just come from malloc, or is about to go. */
void *heap_note_taken(void *memory);
void *heap_note_freed(void *memory);
