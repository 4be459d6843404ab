#include "server/core/body.h"

#include <limits.h>
#include <stdalign.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

#include "config/settings/settings.h"
#include "server/core/budgets.h"

/* A declared length is trusted with this much address space; only what arrives is charged. */
enum { TRUSTED_LENGTH = 4 << 20, LEAST_CAPACITY = 4096 };
enum { ANY_WRAPPER = 32, PIECE_BYTES = 64 << 10 };

static size_t padding(const Body *body)
{
    return (0 - body->aligned_from) % alignof(max_align_t);
}

static size_t charge(const Body *body, size_t length)
{
    return length - MIN(length, body->uncharged);
}

bool body_fail_too_large(Error *err)
{
    size_t limit = budgets_body_limit();
    return fail(err, ERR_TOO_LARGE, "the body is larger than the limit of %zu bytes (%s)", limit,
                limit < (size_t)settings.max_body ? "--max-memory" : "--max-body");
}

static bool grow(Body *body, size_t needed)
{
    size_t capacity = MAX(needed, body->expected ? TRUSTED_LENGTH : LEAST_CAPACITY);
    capacity = MAX(capacity, 2 * body->capacity);
    if (body->expected >= needed)
        capacity = MIN(capacity, body->expected);
    char *memory = mem_resize(body->memory, padding(body) + capacity + 1);
    if (!memory)
        return false;
    body->memory = memory;
    body->capacity = capacity;
    return true;
}

bool body_try_append(Body *body, const char *bytes, size_t length, Error *err)
{
    size_t limit = budgets_body_limit();
    if (length > limit || body->length > limit - length)
        return body_fail_too_large(err);
    return body_try_keep(body, bytes, length, err);
}

bool body_try_keep(Body *body, const char *bytes, size_t length, Error *err)
{
    size_t needed = body->length + length;
    if ((needed > body->capacity || !body->memory) && !grow(body, needed))
        return fail(err, ERR_NO_MEMORY, "out of memory for the body");
    if (!budget_try_take(&all_bodies, charge(body, needed) - charge(body, body->length), err))
        return false;
    *(char *)mempcpy(body->memory + padding(body) + body->length, bytes, length) = '\0';
    body->length = needed;
    return true;
}

const char *body_bytes(const Body *body)
{
    return body->memory ? body->memory + padding(body) : "";
}

void body_free(Body *body)
{
    budget_return(&all_bodies, charge(body, body->length));
    mem_free(body->memory);
    *body = (Body){0};
}

static bool inflate_into(z_stream *stream, const Body *packed, Body *plain, size_t most, Error *err)
{
    const Bytef *end = (const Bytef *)body_bytes(packed) + packed->length;
    stream->next_in = end - packed->length;
    for (;;) {
        char piece[PIECE_BYTES];
        stream->avail_in = (uInt)MIN((size_t)(end - stream->next_in), UINT_MAX);
        stream->next_out = (Bytef *)piece;
        stream->avail_out = sizeof piece;
        int status = inflate(stream, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END)
            return fail(err, ERR_INVALID, "the body is not valid gzip or deflate: %s",
                        stream->msg ? stream->msg : "it is cut short");
        if (!body_try_append(plain, piece, sizeof piece - stream->avail_out, err))
            return false;
        if (plain->length > most)
            return fail(err, ERR_NOT_QUICK, "the body is not quick to inflate");
        if (status == Z_STREAM_END && stream->next_in == end)
            return true;
        if (status == Z_STREAM_END) /* gzip files can be joined */
            inflateReset(stream);
    }
}

bool body_try_inflate(Body *body, size_t most, Error *err)
{
    z_stream stream = {0};
    if (inflateInit2(&stream, MAX_WBITS + ANY_WRAPPER) != Z_OK)
        return fail(err, ERR_NO_MEMORY, "out of memory");
    Body plain = {.aligned_from = body->aligned_from, .uncharged = body->uncharged};
    bool ok = inflate_into(&stream, body, &plain, most, err);
    inflateEnd(&stream);
    body_free(ok ? body : &plain);
    if (ok)
        *body = plain;
    return ok;
}
