#include "server/http/compression.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#define ZLIB_CONST
#include <zlib.h>

#include "ir/value/dtype.h"

enum { GZIP_WRAPPER = 16, SAMPLE_BYTES = 16 << 10 };

/* The name that the next item of a list of codings starts with; empty at the list's end. */
static String next_coding(const char **list)
{
    *list += strspn(*list, ", \t");
    String name = {*list, strcspn(*list, ",; \t")};
    *list += strcspn(*list, ",");
    return name;
}

static bool is_named(String name, const char *coding)
{
    return name.length == strlen(coding) && strncasecmp(name.bytes, coding, name.length) == 0;
}

static const char *compression_named(String name)
{
    if (is_named(name, "gzip") || is_named(name, "x-gzip"))
        return "gzip";
    return is_named(name, "deflate") ? "deflate" : NULL;
}

bool request_is_compressed(Request *request)
{
    const char *list = request_header_list(request, "Content-Encoding");
    bool compressed = false;
    for (const char *at = list; at && *at;) {
        String name = next_coding(&at);
        if (!*name.bytes || is_named(name, "identity"))
            continue;
        require(compression_named(name) && !compressed,
                "Content-Encoding: expected gzip or deflate, got '%.40s'", list);
        compressed = true;
    }
    return compressed;
}

/* The coding with the highest q-value, the first on a tie; NULL for none. */
static const char *preferred_coding(const char *accepted)
{
    const char *best = NULL;
    double best_quality = 0;
    for (const char *at = accepted; *at;) {
        String name = next_coding(&at);
        const char *q = memchr(name.bytes, '=', (size_t)(at - name.bytes));
        double quality = q ? strtod(q + 1, NULL) : 1;
        if (quality > best_quality && (compression_named(name) || is_named(name, "identity"))) {
            best = compression_named(name);
            best_quality = quality;
        }
    }
    return best;
}

static void *allocate(void *arena, uInt count, uInt size)
{
    return arena_buffer(arena, count, size);
}

static void release(void *arena, void *memory)
{
    (void)arena, (void)memory;
}

static size_t pack(Arena *arena, const void *bytes, size_t length, bool gzip, void **packed)
{
    /* Setting up a full window costs more than packing a small reply. */
    int bits = 9;
    while (bits < MAX_WBITS && ((size_t)1 << bits) < length)
        bits++;
    z_stream stream = {bytes, (uInt)length, .zalloc = allocate, .zfree = release, .opaque = arena};
    if (deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, bits + (gzip ? GZIP_WRAPPER : 0), bits - 7,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        raise_error(ERR_INTERNAL, "zlib refused to start");
    stream.avail_out = (uInt)deflateBound(&stream, length);
    stream.next_out = *packed = arena_buffer(arena, stream.avail_out, 1);
    if (deflate(&stream, Z_FINISH) != Z_STREAM_END)
        raise_error(ERR_INTERNAL, "zlib could not compress the reply");
    return stream.total_out;
}

void reply_compress(Request *request)
{
    Reply *reply = &request->reply;
    const char *accepted = request_header_list(request, "Accept-Encoding");
    const char *coding = accepted ? preferred_coding(accepted) : NULL;
    if (!coding || reply->length > INT_MAX)
        return;
    void *packed;
    /* Some clients accept gzip unasked, and raw floats cost much time to shrink by a tenth. */
    if (reply->length > 4 * (size_t)SAMPLE_BYTES &&
        pack(&request->job.arena, (const char *)reply->bytes + reply->length / 2, SAMPLE_BYTES,
             false, &packed) > SAMPLE_BYTES * 4 / 5)
        return;
    reply->length = pack(&request->job.arena, reply->bytes, reply->length, *coding == 'g', &packed);
    reply->bytes = packed;
    reply_header(request, "Content-Encoding", coding);
}
