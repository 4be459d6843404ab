/* Pixels in memory. */
#pragma once

#include <stdint.h>

#include "ir/support/arena.h"

typedef struct {
    int width, height;
} Extent;

typedef struct {
    int left, top;
    Extent extent;
} Window;

/* Rows from the top, with nothing between them. A pixel is red, green and blue, or one grey. */
typedef struct {
    uint8_t *bytes;
    Extent extent;
    int channels;
} Picture;

static inline int64_t extent_area(Extent extent)
{
    return (int64_t)extent.width * extent.height;
}

static inline bool extent_equal(Extent a, Extent b)
{
    return a.width == b.width && a.height == b.height;
}

static inline Extent extent_transposed(Extent extent)
{
    return (Extent){extent.height, extent.width};
}

static inline size_t picture_row_bytes(const Picture *picture)
{
    return (size_t)picture->extent.width * (size_t)picture->channels;
}

static inline uint8_t *picture_row(const Picture *picture, int y)
{
    return picture->bytes + (size_t)y * picture_row_bytes(picture);
}

/* These raise. */
Picture picture_new(Arena *arena, Extent extent, int channels); /* not cleared */
Picture picture_transposed(Arena *arena, const Picture *picture);
void picture_make_grey(Picture *picture); /* in place, as Pillow's convert("L") */
