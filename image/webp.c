/* WebP through libwebp, which is given the file a part at a time so that it can be stopped. */
#include <webp/decode.h>

#include "image/codec.h"

enum {
    RIFF_HEADER = 12,
    CHUNK_HEADER = 8,
    LOSSY_FORMAT = 1,
    /* The library holds a lossless image or alpha plane whole, with its transforms' data. */
    BYTES_PER_PIXEL = 6,
    BYTES_PER_COLUMN = 256,
    SMALLEST_PART = 16 << 10,
    MOST_PARTS = 128, /* it parses a header that is cut short again from its start */
};

static bool recognises_webp(const ImageFile *file)
{
    return image_has_at(file, 0, "RIFF") && image_has_at(file, 8, "WEBP");
}

static void require_success(const ImageFile *file, VP8StatusCode status)
{
    if (status == VP8_STATUS_OUT_OF_MEMORY)
        raise_error(ERR_NO_MEMORY, "out of memory: the WebP decoder has none");
    if (status != VP8_STATUS_OK)
        image_damaged(file, "its data cannot be decoded");
}

static void inspect_webp(ImageFile *file)
{
    image_require_bytes(file, CHUNK_HEADER, little_endian(file->bytes + 4, 4));
    WebPBitstreamFeatures features;
    require_success(file, WebPGetFeatures(file->bytes, file->length, &features));
    require(!features.has_animation, "animated WebP is not supported; send one frame");
    image_set_extent(file, features.width, features.height);
    bool is_held_whole = features.format != LOSSY_FORMAT || features.has_alpha;
    file->library_bytes = file->length + (size_t)features.width * BYTES_PER_COLUMN +
                          (is_held_whole ? (size_t)extent_area(file->stored) * BYTES_PER_PIXEL : 0);
    for (size_t at = RIFF_HEADER, length; at + CHUNK_HEADER <= file->length;
         at += CHUNK_HEADER + length + length % 2) {
        stop_check(CHUNK_HEADER);
        length = MIN(little_endian(file->bytes + at + 4, 4), file->length - at - CHUNK_HEADER);
        if (image_has_at(file, at, "EXIF"))
            file->orientation = exif_orientation(file->bytes + at + CHUNK_HEADER, length);
    }
}

static void delete_decoder(void *decoder)
{
    WebPIDelete(decoder);
}

static void decode_webp(Arena *scratch, const ImageFile *file, const Picture *into)
{
    size_t row_bytes = picture_row_bytes(into);
    WebPIDecoder *decoder =
        WebPINewRGB(MODE_RGB, into->bytes, row_bytes * (size_t)into->extent.height, (int)row_bytes);
    arena_defer(scratch, delete_decoder, decoder);
    VP8StatusCode status = decoder ? VP8_STATUS_SUSPENDED : VP8_STATUS_OUT_OF_MEMORY;
    size_t part = MAX(SMALLEST_PART, file->length / MOST_PARTS);
    for (size_t given = 0; status == VP8_STATUS_SUSPENDED && given < file->length;) {
        stop_check(STOP_PERIOD);
        given = MIN(given + part, file->length);
        status = WebPIUpdate(decoder, file->bytes, given);
    }
    require_success(file, status);
}

const Codec webp_codec = {"WebP", recognises_webp, inspect_webp, decode_webp};
