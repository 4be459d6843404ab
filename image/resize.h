/* From a file to an upright picture of another size. */
#pragma once

#include "image/decode.h"
#include "image/taps.h"

typedef struct {
    Extent resized; /* of the whole upright image */
    Window window;  /* the part of that which is wanted; not empty */
    Filter filter;
    int channels;
} Resizing;

/* The result is in `arena`, and all else is freed. Raises. */
Picture image_resized(Arena *arena, const ImageFile *file, const Resizing *how);
