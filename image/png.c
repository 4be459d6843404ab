/* PNG through libspng. It is shown only the critical chunks, since the others change no pixel here,
 * and may inflate to any size. */
#include <spng.h>

#include "image/codec.h"

enum {
    SIGNATURE_BYTES = 8,
    CHUNK_FRAME = 12, /* the length and the type before the data, and a checksum after it */
    ANCILLARY_BIT = 0x20,
    BYTES_PER_COLUMN = 32, /* of the library's buffers of rows */
};

static bool recognises_png(const ImageFile *file)
{
    return image_has_at(file, 0, "\x89PNG");
}

static size_t chunk_bytes(const ImageFile *file, size_t at)
{
    return CHUNK_FRAME + (size_t)big_endian(file->bytes + at, 4);
}

static bool has_whole_chunk(const ImageFile *file, size_t at)
{
    return file->length - at >= CHUNK_FRAME && chunk_bytes(file, at) <= file->length - at;
}

static void inspect_png(ImageFile *file)
{
    enum { WIDTH_AT = 16, HEIGHT_AT = 20 };
    image_require_bytes(file, HEIGHT_AT, 4);
    if (!image_has_at(file, SIGNATURE_BYTES + 4, "IHDR"))
        image_damaged(file, "it does not begin with a header");
    image_set_extent(file, big_endian(file->bytes + WIDTH_AT, 4),
                     big_endian(file->bytes + HEIGHT_AT, 4));
    file->library_bytes = (size_t)file->stored.width * BYTES_PER_COLUMN;
    for (size_t at = SIGNATURE_BYTES;
         has_whole_chunk(file, at) && !image_has_at(file, at + 4, "IEND");
         at += chunk_bytes(file, at)) {
        stop_check(CHUNK_FRAME);
        if (image_has_at(file, at + 4, "eXIf"))
            file->orientation =
                exif_orientation(file->bytes + at + 8, chunk_bytes(file, at) - CHUNK_FRAME);
    }
}

typedef struct {
    const ImageFile *file;
    size_t at, chunk_end;
} Reader;

static int read_critical_chunks(spng_ctx *context, void *user, void *into, size_t wanted)
{
    (void)context;
    Reader *reader = user;
    const ImageFile *file = reader->file;
    while (wanted > 0) {
        if (stop_due(wanted))
            return SPNG_IO_ERROR;
        if (reader->at == reader->chunk_end) {
            if (!has_whole_chunk(file, reader->at))
                return SPNG_IO_EOF;
            reader->chunk_end += chunk_bytes(file, reader->at);
            if (file->bytes[reader->at + 4] & ANCILLARY_BIT)
                reader->at = reader->chunk_end;
        }
        size_t count = MIN(wanted, reader->chunk_end - reader->at);
        into = mempcpy(into, file->bytes + reader->at, count);
        reader->at += count;
        wanted -= count;
    }
    return SPNG_OK;
}

static void free_context(void *context)
{
    spng_ctx_free(context);
}

static void decode_png(Arena *scratch, const ImageFile *file, const Picture *into)
{
    Reader reader = {file, 0, SIGNATURE_BYTES};
    spng_ctx *context = spng_ctx_new(0);
    arena_defer(scratch, free_context, context);
    int status = context ? spng_set_png_stream(context, read_critical_chunks, &reader) : SPNG_EMEM;
    if (!status)
        status = spng_decode_image(context, NULL, 0, SPNG_FMT_RGB8, SPNG_DECODE_PROGRESSIVE);
    struct spng_row_info row;
    while (!status && !(status = spng_get_row_info(context, &row))) {
        stop_check((int64_t)picture_row_bytes(into));
        status =
            spng_decode_row(context, picture_row(into, (int)row.row_num), picture_row_bytes(into));
    }
    stop_check_found();
    if (status == SPNG_EMEM)
        raise_error(ERR_NO_MEMORY, "out of memory: the PNG decoder has none");
    if (status == SPNG_IO_EOF)
        image_require_bytes(file, file->length, 1);
    if (status != SPNG_EOI)
        image_damaged(file, spng_strerror(status));
}

const Codec png_codec = {"PNG", recognises_png, inspect_png, decode_png};
