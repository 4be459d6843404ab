/* The bytes of a streamed reply, between the job that writes them and the I/O thread that sends
 * them. Nothing here raises. */
#pragma once

#include <pthread.h>

#include "ir/support/string.h"
#include "ir/support/text.h"

/* A zeroed one is empty. */
typedef struct {
    pthread_mutex_t lock;
    Text unsent;
    size_t taken; /* of those */
    bool is_full;
} Stream;

/* Returns whether the writer may go on. */
bool stream_write(Stream *stream, String piece);

typedef struct {
    size_t length;
    bool has_room_again; /* so the writer is to be woken */
    bool is_broken;      /* memory ran out, and a piece was lost */
} StreamRead;

StreamRead stream_read(Stream *stream, char *into, size_t most);
void stream_free(Stream *stream);
