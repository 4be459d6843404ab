#include "runtime/kernels/rows/move.h"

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

#if VEC_LANES == 16
#define LANES_FROM(F, n) LANES_4(F, n), LANES_4(F, n + 4), LANES_4(F, n + 8), LANES_4(F, n + 12)
#elif VEC_LANES == 8
#define LANES_FROM(F, n) LANES_4(F, n), LANES_4(F, n + 4)
#else
#define LANES_FROM(F, n) LANES_4(F, n)
#endif
#define LANES_4(F, n) F(n), F(n + 1), F(n + 2), F(n + 3)
#define IN_TURN(i) ((i) / 2 + (i) % 2 * VEC_LANES)
#define FIRST_TWO(i) ((i) / 3 + ((i) % 3 == 1) * VEC_LANES)
#define THIRD(i) ((i) % 3 == 2 ? (i) / 3 + VEC_LANES : (i) % VEC_LANES)
#define INTERLEAVED(a, b, c, n) \
    VF_SHUFFLE(VF_SHUFFLE(a, b, LANES_FROM(FIRST_TWO, n)), c, LANES_FROM(THIRD, n))

/* The two halves of a channel shuffle, or the three planes of a colour image. Returns how many
 * columns it did. */
static size_t interleave(float *to, const float *from, size_t from_stride, size_t rows,
                         size_t columns)
{
    size_t j = 0;
    for (; j + VEC_LANES <= columns; j += VEC_LANES, to += rows * VEC_LANES) {
        vf a = vf_load(from + j), b = vf_load(from + from_stride + j);
        if (rows == 2) {
            vf_store(to, VF_SHUFFLE(a, b, LANES_FROM(IN_TURN, 0)));
            vf_store(to + VEC_LANES, VF_SHUFFLE(a, b, LANES_FROM(IN_TURN, VEC_LANES)));
            continue;
        }
        vf c = vf_load(from + 2 * from_stride + j);
        vf_store(to, INTERLEAVED(a, b, c, 0));
        vf_store(to + VEC_LANES, INTERLEAVED(a, b, c, VEC_LANES));
        vf_store(to + (size_t)2 * VEC_LANES, INTERLEAVED(a, b, c, 2 * VEC_LANES));
    }
    return j;
}

/* With so few rows or columns most of a square would be shuffled for nothing. */
static void transpose_narrow(float *to, size_t to_stride, const float *from, size_t from_stride,
                             size_t rows, size_t columns)
{
    if (rows < columns) {
        for (size_t i = 0; i < rows; i++)
            for (size_t j = 0; j < columns; j++)
                memcpy(to + j * to_stride + i, from + i * from_stride + j, sizeof *to);
    } else {
        for (size_t j = 0; j < columns; j++)
            for (size_t i = 0; i < rows; i++)
                memcpy(to + j * to_stride + i, from + i * from_stride + j, sizeof *to);
    }
}

static void transpose(float *to, size_t to_stride, const float *from, size_t from_stride,
                      size_t rows, size_t columns)
{
    bool interleaves = (rows == 2 || rows == 3) && to_stride == rows;
    size_t j = interleaves ? interleave(to, from, from_stride, rows, columns) : 0;
    if (size_min(rows, columns - j) <= VEC_LANES / 4) {
        transpose_narrow(to + j * to_stride, to_stride, from + j, from_stride, rows, columns - j);
        return;
    }
    for (; j < columns; j += VEC_LANES) {
        for (size_t i = 0; i < rows; i += VEC_LANES) {
            float *y = to + j * to_stride + i;
            const float *x = from + i * from_stride + j;
            if (i + VEC_LANES <= rows && j + VEC_LANES <= columns)
                vf_transpose_square(y, to_stride, x, from_stride);
            else
                transpose_square(y, to_stride, x, from_stride, size_min(VEC_LANES, rows - i),
                                 size_min(VEC_LANES, columns - j));
        }
    }
}

static void fill(float *to, const float *value, size_t count)
{
    int32_t bits;
    memcpy(&bits, value, sizeof bits);
    for (size_t i = 0; i < count; i += VEC_LANES)
        vf_store_n(to + i, (vf)((vi){0} | bits), size_min(VEC_LANES, count - i));
}

#if defined(ISA_avx512) || defined(ISA_avx2)
enum { HALF_LANES = 8 };

static void widen(float *to, const uint16_t *from, size_t count)
{
    size_t i = 0;
    for (; i + HALF_LANES <= count; i += HALF_LANES)
        _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(from + i))));
    for (; i < count; i++)
        to[i] = _cvtsh_ss(from[i]);
}

static void narrow(uint16_t *to, const float *from, size_t count)
{
    size_t i = 0;
    for (; i + HALF_LANES <= count; i += HALF_LANES)
        _mm_storeu_si128((void *)(to + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
    for (; i < count; i++)
        to[i] = _cvtss_sh(from[i], _MM_FROUND_TO_NEAREST_INT);
}

#elif defined(ISA_neon)
static void widen(float *to, const uint16_t *from, size_t count)
{
    size_t i = 0;
    for (; i + VEC_LANES <= count; i += VEC_LANES)
        vst1q_f32(to + i, vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from + i))));
    for (; i < count; i++)
        vst1q_lane_f32(to + i, vcvt_f32_f16(vreinterpret_f16_u16(vld1_dup_u16(from + i))), 0);
}

static void narrow(uint16_t *to, const float *from, size_t count)
{
    size_t i = 0;
    for (; i + VEC_LANES <= count; i += VEC_LANES)
        vst1_u16(to + i, vreinterpret_u16_f16(vcvt_f16_f32(vld1q_f32(from + i))));
    for (; i < count; i++)
        vst1_lane_u16(to + i, vreinterpret_u16_f16(vcvt_f16_f32(vld1q_dup_f32(from + i))), 0);
}
#endif

#if defined(ISA_portable)
const MoveKernels ISA_NAME(move_kernels) = {transpose, fill};
#else
const MoveKernels ISA_NAME(move_kernels) = {transpose, fill, widen, narrow};
#endif
