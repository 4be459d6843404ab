/* The memory of one nghttp2 session. When an allocation fails, the library can free a block that it
 * still points to (1.52 does, in nghttp2_submit_data). So from then on nothing is freed until the
 * session has been deleted. */
#pragma once

#include <nghttp2/nghttp2.h>
#include <stdbool.h>
#include <sys/queue.h>

typedef struct {
    LIST_HEAD(, SessionBlock) blocks;
    bool *is_broken; /* set by a failure; the session must then be given up */
} SessionMemory;

nghttp2_mem session_memory_hooks(SessionMemory *memory);
void session_memory_free(SessionMemory *memory);
