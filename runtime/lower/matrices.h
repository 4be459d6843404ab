/* A strided tensor seen as a batch of matrices, which is how kernels take their operands. */
#pragma once

#include "ir/value/strided.h"
#include "runtime/kernels/rows/program.h"

/* The axes before `row_axis` count the matrices, and those from `column_axis` are columns. */
typedef struct {
    Shape shape;
    int row_axis, column_axis;
} Tiling;

/* Where an operand's elements lie, for each axis of a Tiling. */
typedef struct {
    int slot; /* among the step's operands */
    size_t element, offset;
    int64_t strides[MAX_RANK];
    size_t row_stride, column_stride; /* set by matrices_fit */
} Matrices;

/* A dense tensor, broadcast to `shape`. */
Matrices matrices_broadcast(const Shape *shape, const Shape *operand, size_t element);

/* Whether one stride steps through all the rows, and one through all the columns. */
bool matrices_fit(Matrices *matrices, const Tiling *tiling);

size_t matrix_offset(const Matrices *matrices, const Tiling *tiling, size_t index);
Operand matrix_at(const Matrices *matrices, const Tiling *tiling, void *const *operands,
                  size_t index);
