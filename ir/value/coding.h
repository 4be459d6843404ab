/* Float32 weights that a file keeps in a narrower form. */
#pragma once

#include "ir/value/tensor.h"

typedef enum { CODING_CODES, CODING_SCALES, CODING_ZERO_POINTS, CODING_PARTS } CodingPart;

/* Without scales, the codes are 16-bit floats. With them, a number is
 *     (code - zero point) * scale    or    levels[code] * scale
 * The numbers are then a matrix, and so are the scales and the zero points, with one for each
 * rectangle of row_block by column_block numbers. */
typedef struct {
    struct Weight *parts[CODING_PARTS]; /* NULL if absent */
    size_t rows, columns, row_block, column_block;
    const float *levels; /* 16, for codes that come two to a byte, the first in its high half */
} Coding;

/* Takes the parts from `tensors`. Never raises, and returns early if a stop is due. */
void coding_decode(const Coding *coding, const Tensor *const tensors[CODING_PARTS], float *to);
