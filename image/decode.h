/* From a JPEG, PNG, WebP, BMP or PNM file to pixels. These raise, and heed the thread's Stop. */
#pragma once

#include "image/picture.h"

enum { MAX_IMAGE_PIXELS = 1 << 28, MAX_IMAGE_SIDE = 65535 };

/* How the stored pixels become upright: the stored axes are reversed, and then swapped. */
typedef struct {
    bool reverses_x, reverses_y, transposes;
} Orientation;

typedef struct {
    const uint8_t *bytes;
    size_t length;
    const struct Codec *codec;
    Extent stored;
    Orientation orientation;
    size_t library_bytes; /* what the library will allocate by itself */
    bool is_cmyk;
} ImageFile;

/* Reads the headers, and refuses what is past a limit. It allocates nothing. */
ImageFile image_inspect(const void *bytes, size_t length);

static inline Extent image_upright_extent(const ImageFile *file)
{
    return file->orientation.transposes ? extent_transposed(file->stored) : file->stored;
}

/* As stored, in RGB, with any alpha dropped. */
Picture image_decode(Arena *arena, const ImageFile *file);
