/* Between the bytes and the code points of a text that is valid UTF-8. A move costs its length. */
#pragma once

#include "ir/support/string.h"

typedef struct {
    String text;
    size_t bytes;
    int64_t points; /* in that many bytes */
} TextCursor;

int64_t points_before(TextCursor *cursor, size_t offset);
size_t bytes_before(TextCursor *cursor, int64_t point);
