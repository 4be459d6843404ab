#include "image/encode.h"

#include <spng.h>
#include <string.h>

enum {
    QUICK_LEVEL = 1,    /* a photograph gains little from zlib's slower ones */
    HEADER_ROOM = 1024, /* with an eighth more than the rows, that bounds what noise comes to */
};

typedef struct {
    char *bytes;
    size_t length, room;
} Written;

static int append(spng_ctx *context, void *user, void *bytes, size_t count)
{
    (void)context;
    Written *written = user;
    if (count > written->room - written->length)
        return SPNG_IO_ERROR;
    memcpy(written->bytes + written->length, bytes, count);
    written->length += count;
    return SPNG_OK;
}

String image_encode_png(Arena *arena, const Picture *picture)
{
    size_t height = (size_t)picture->extent.height, bytes = picture_row_bytes(picture) * height;
    size_t room = (bytes + height) / 8 * 9 + HEADER_ROOM;
    Written written = {arena_uncleared(arena, room), .room = room};
    struct spng_ihdr header = {(uint32_t)picture->extent.width, (uint32_t)height, 8,
                               picture->channels == 1 ? SPNG_COLOR_TYPE_GRAYSCALE
                                                      : SPNG_COLOR_TYPE_TRUECOLOR};
    spng_ctx *context = spng_ctx_new(SPNG_CTX_ENCODER);
    int status = context ? spng_set_png_stream(context, append, &written) : SPNG_EMEM;
    if (!status)
        status = spng_set_option(context, SPNG_IMG_COMPRESSION_LEVEL, QUICK_LEVEL);
    if (!status)
        status = spng_set_ihdr(context, &header);
    if (!status)
        status =
            spng_encode_image(context, picture->bytes, bytes, SPNG_FMT_PNG, SPNG_ENCODE_FINALIZE);
    spng_ctx_free(context);
    if (status)
        raise_error(status == SPNG_EMEM ? ERR_NO_MEMORY : ERR_INTERNAL, "cannot write a PNG: %s",
                    spng_strerror(status));
    return (String){written.bytes, written.length};
}
