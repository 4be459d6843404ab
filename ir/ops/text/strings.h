/* What the string operators share. */
#pragma once

#include "ir/graph/op.h"

#define STRING_TYPES DT_SET(DT_STRING)

/* The length of the character at `offset`, which is within the text. Raises on bad UTF-8. */
size_t utf8_next(String text, size_t offset, int32_t *character);
/* The number of characters. Raises likewise. */
size_t utf8_length(String text);

/* In valid text, where the character at `offset` ends; from the end, one past it. */
static inline size_t utf8_after(String text, size_t offset)
{
    do
        offset++;
    while (offset < text.length && (text.bytes[offset] & 0xC0) == 0x80);
    return offset;
}

/* Pieces of the first argument's elements, gathered one element after another. */
typedef struct {
    const Eval *call;
    VEC(String) all;
    int64_t *counts; /* for each element */
    int64_t most;
} Pieces;

Pieces pieces_new(const Eval *call);
void pieces_add(Pieces *pieces, int64_t element, String piece);
/* Makes result 0: the argument's shape and one more axis, with `padding` after short rows. */
void pieces_write(const Pieces *pieces, String padding);
/* The type of such a result. */
void infer_pieces(const Infer *call);
