/* The iterator under the reference operators: it walks a shape in row-major order with a stride
 * for each operand, merging axes where it can, and leaves the innermost run to a typed loop.
 *
 *     Strided it = strided_over(&out->shape);
 *     strided_add_broadcast(&it, &out->shape);
 *     strided_add_broadcast(&it, &x->shape);
 *     while (strided_next(&it))
 *         for (int64_t i = 0; i < it.length; i++)
 *             y[it.offset[0] + i * it.pitch[0]] = f(x[it.offset[1] + i * it.pitch[1]]);
 */
#pragma once

#include <stddef.h>

#include "ir/value/shape.h"

enum { STRIDED_MAX_OPERANDS = 4 };

typedef struct {
    int64_t length;                       /* of the current run */
    int64_t offset[STRIDED_MAX_OPERANDS]; /* of its first element, in elements */
    int64_t pitch[STRIDED_MAX_OPERANDS];  /* between its elements; the same in every run */

    Shape shape;
    int operand_count;
    bool started;
    int64_t strides[STRIDED_MAX_OPERANDS][MAX_RANK];
    int64_t index[MAX_RANK];
} Strided;

Strided strided_over(const Shape *shape);
void strided_add(Strided *it, const int64_t *strides); /* one an axis; 0 and negative are fine */
void strided_add_broadcast(Strided *it, const Shape *operand);
bool strided_next(Strided *it);

/* The strides that read a dense `operand` as if it were broadcast to `shape`. */
void broadcast_strides(const Shape *shape, const Shape *operand, int64_t strides[MAX_RANK]);

/* Copies `shape` elements of any size. NULL strides mean dense. */
void strided_copy(const Shape *shape, size_t element_size, void *to, const int64_t *to_strides,
                  const void *from, const int64_t *from_strides);
