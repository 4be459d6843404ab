#include "server/http/stream.h"

#include <string.h>

enum { FULL_BYTES = 64 << 10 };

bool stream_write(Stream *stream, String piece)
{
    pthread_mutex_lock(&stream->lock);
    text_append(&stream->unsent, piece.bytes, piece.length);
    bool is_full = stream->is_full = stream->unsent.length >= FULL_BYTES;
    pthread_mutex_unlock(&stream->lock);
    return !is_full;
}

StreamRead stream_read(Stream *stream, char *into, size_t most)
{
    pthread_mutex_lock(&stream->lock);
    Text *unsent = &stream->unsent;
    StreamRead read = {MIN(most, unsent->length - stream->taken), .is_broken = unsent->failed};
    if (read.length > 0)
        memcpy(into, unsent->bytes + stream->taken, read.length);
    stream->taken += read.length;
    if (stream->taken == unsent->length) {
        stream->taken = unsent->length = 0;
        read.has_room_again = stream->is_full;
        stream->is_full = false;
    }
    pthread_mutex_unlock(&stream->lock);
    return read;
}

void stream_free(Stream *stream)
{
    text_free(&stream->unsent);
}
