#include "ir/value/coding.h"

#include "ir/support/stop.h"

enum { PIECE = 512 };

static void read_floats(float *to, const Tensor *from, size_t first, size_t count)
{
    convert_elements(DT_F32, to, from->dtype, element_at(from, (int64_t)first), (int64_t)count);
}

static void decode_piece(const Coding *c, const Tensor *const *tensors, size_t row, size_t column,
                         size_t count, float *to)
{
    size_t first = row * c->columns + column, block = column / c->column_block;
    size_t blocks = (column + count - 1) / c->column_block + 1 - block;
    size_t first_scale = row / c->row_block * ((c->columns - 1) / c->column_block + 1) + block;
    float scales[PIECE], zero_points[PIECE] = {0};
    read_floats(scales, tensors[CODING_SCALES], first_scale, blocks);
    if (tensors[CODING_ZERO_POINTS])
        read_floats(zero_points, tensors[CODING_ZERO_POINTS], first_scale, blocks);
    const uint8_t *pairs = tensors[CODING_CODES]->data;
    for (size_t i = first; c->levels && i < first + count; i++)
        to[i] = c->levels[pairs[i / 2] >> (i % 2 ? 0 : 4) & 15];
    if (!c->levels)
        read_floats(to + first, tensors[CODING_CODES], first, count);
    for (size_t i = 0, done = 0; i < blocks; i++)
        for (size_t end = MIN((block + i + 1) * c->column_block - column, count); done < end;
             done++)
            to[first + done] = (to[first + done] - zero_points[i]) * scales[i];
}

void coding_decode(const Coding *c, const Tensor *const tensors[CODING_PARTS], float *to)
{
    if (!tensors[CODING_SCALES]) {
        read_floats(to, tensors[CODING_CODES], 0, (size_t)tensor_count(tensors[CODING_CODES]));
        return;
    }
    for (size_t row = 0; row < c->rows; row++)
        for (size_t column = 0; column < c->columns; column += PIECE) {
            if (stop_due(PIECE))
                return;
            decode_piece(c, tensors, row, column, MIN(PIECE, c->columns - column), to);
        }
}
