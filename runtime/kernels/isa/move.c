#include "runtime/kernels/move.h"

#include "runtime/kernels/isa/vec.h"

VEC_INLINE void transpose_square(float *to, size_t to_stride, const float *from, size_t from_stride,
                                 size_t rows, size_t columns)
{
    vf square[VEC_LANES];
    UNROLL
    for (size_t i = 0; i < VEC_LANES; i++)
        square[i] = i < rows ? vf_load_n(from + i * from_stride, columns) : vf_zero();
    vf_transpose(square);
    UNROLL
    for (size_t j = 0; j < VEC_LANES; j++)
        if (j < columns)
            vf_store_n(to + j * to_stride, square[j], rows);
}

static void transpose(float *to, size_t to_stride, const float *from, size_t from_stride,
                      size_t rows, size_t columns)
{
    for (size_t j = 0; j < columns; j += VEC_LANES) {
        for (size_t i = 0; i < rows; i += VEC_LANES) {
            float *y = to + j * to_stride + i;
            const float *x = from + i * from_stride + j;
            if (i + VEC_LANES <= rows && j + VEC_LANES <= columns)
                transpose_square(y, to_stride, x, from_stride, VEC_LANES, VEC_LANES);
            else
                transpose_square(y, to_stride, x, from_stride, size_min(VEC_LANES, rows - i),
                                 size_min(VEC_LANES, columns - j));
        }
    }
}

const MoveKernels ISA_NAME(move_kernels) = {transpose};
