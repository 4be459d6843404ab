/* What decode.c needs of each format, and what they share. */
#pragma once

#include <string.h>

#include "image/decode.h"
#include "ir/support/stop.h"

typedef struct Codec {
    const char *name;
    bool (*recognises)(const ImageFile *file);
    void (*inspect)(ImageFile *file);
    /* Fills a picture of the right extent, which has room for four channels if the file is CMYK. */
    void (*decode)(Arena *scratch, const ImageFile *file, const Picture *into);
} Codec;

extern const Codec jpeg_codec, png_codec, webp_codec, bmp_codec, pnm_codec;

_Noreturn void image_damaged(const ImageFile *file, const char *how);
/* Raises unless the file has that many bytes from that offset. */
void image_require_bytes(const ImageFile *file, uint64_t offset, uint64_t count);
/* Sets `stored`, or raises if it is empty or past the limits. */
void image_set_extent(ImageFile *file, int64_t width, int64_t height);

/* Of an EXIF block, with or without "Exif" in front. One that makes no sense is upright. */
Orientation exif_orientation(const uint8_t *bytes, size_t length);

static inline bool image_has_at(const ImageFile *file, size_t offset, const char *text)
{
    return offset <= file->length && strlen(text) <= file->length - offset &&
           memcmp(file->bytes + offset, text, strlen(text)) == 0;
}

static inline uint32_t big_endian(const uint8_t *bytes, int count)
{
    uint32_t value = 0;
    for (int i = 0; i < count; i++)
        value = value << 8 | bytes[i];
    return value;
}

static inline uint32_t little_endian(const uint8_t *bytes, int count)
{
    return __builtin_bswap32(big_endian(bytes, count)) >> (32 - 8 * count);
}
