/* Exact 8-bit arithmetic: the pieces of quantized products, and conversions to and from float32.
 */
#pragma once

#include "runtime/cpu/dispatch.h"
#include "runtime/cpu/sizes.h"

#include <stdint.h>

enum { INT8_SIGN = 0x80 };

/* Bytes of either sign are handled as unsigned ones, after an exclusive or with `flip`. */
typedef struct {
    uint8_t flip;       /* INT8_SIGN for int8, else 0 */
    int32_t zero_point; /* in 0..255, so with the flip applied */
    float scale;
} ByteCode;

/* The raw products of some rows of A with one panel. */
typedef struct {
    const uint8_t *a; /* as `prepare` leaves it */
    size_t a_stride, rows, depth;
    const int8_t *b;
    size_t width;
    int32_t *sums; /* [rows][WIDEST_PANEL] */
    uintptr_t prefetch;
    size_t prefetch_pitch; /* bytes fetched for each four of the depth */
    size_t other_depth;    /* that A was prepared with, beyond what this tile takes */
    const uint16_t *order; /* for pairing */
} Int8Tile;

/* One way to multiply. The dot-product instructions take bytes as they are. So does pairing, the
 * older 8-bit instruction of x86, but it saturates: where the weights allow that, it takes them in
 * two halves. Widening makes 16 bits of each byte. */
typedef struct {
    size_t rows;
    size_t growth; /* bytes in a prepared row for each one given */
    bool signed_a; /* A must come as int8, not as uint8 */
    void (*tile)(const Int8Tile *tile);
} Int8Multiplier;

typedef enum { INT8_TO_INT32, INT8_TO_FLOAT, INT8_TO_BYTES } Int8Target;

/* From raw products to results:  sum = raw + offset[column] - b_zero[column] * row_sum[row]. */
typedef struct {
    Int8Target target;
    const int32_t *offset, *b_zero; /* the latter is NULL if all are 0 */
    const float *multiplier;        /* all three are readable for a vector past the last column */
    ByteCode code;                  /* of bytes; its scale is part of the multiplier */
    void *data;
    size_t stride;     /* in elements */
    bool rounds_first; /* a tie goes an even number of codes from the zero point, not from 0 */
} Int8Output;

typedef struct {
    const int32_t *sums, *row_sums; /* sums as in a tile */
    size_t row, rows, column, columns;
} Int8Sums;

/* Some neighbouring pixels of a depthwise convolution with channels last. */
typedef struct {
    const uint8_t *const *taps; /* of the first pixel */
    size_t tap_count, channels, pixels;
    size_t pixel_pitch;     /* bytes between the taps of one pixel and of the next */
    const int32_t *weights; /* [tap][channels, rounded up to the lanes]: int16s, in the low half */
    uint8_t flip;
    size_t row; /* of the first pixel in the output */
} Int8Depthwise;

/* y = quantize(op(dequantize(a), dequantize(b))), where b may be one repeated value. */
typedef struct {
    bool multiplies, b_repeats;
    ByteCode a, b, y;
} Int8Binary;

typedef struct Int8Kernels {
    Int8Multiplier widening, pairing, dot;
    bool has_pairing; /* as an instruction */
    /* Flips `depth` bytes, a multiple of 4, and widens them if `growth` is 2. Returns the sum of
     * the flipped bytes, taken as unsigned, if asked. */
    int32_t (*prepare)(uint8_t *to, const uint8_t *from, size_t depth, uint8_t flip, size_t growth,
                       bool sums);
    /* Copies `count` runs of bytes. It may write up to WIDEST_PANEL bytes past each. */
    void (*copy_runs)(uint8_t *to, size_t to_pitch, const uint8_t *from, size_t from_pitch,
                      size_t bytes, size_t count);
    /* Packs columns that are adjacent in memory into one panel. */
    void (*pack_panel)(int8_t *panel, const uint8_t *b, size_t k_stride, size_t k, size_t columns,
                       uint8_t flip);
    void (*sum_columns)(int32_t *sums, const int8_t *panel, size_t cells, size_t width);
    void (*finish)(const Int8Output *out, const Int8Sums *sums);
    void (*depthwise)(const Int8Depthwise *d, const Int8Output *out);

    void (*range)(const float *x, size_t count, float *low, float *high); /* widens; skips NaN */
    void (*quantize)(uint8_t *y, const float *x, size_t count, ByteCode code);
    void (*dequantize)(float *y, const uint8_t *x, size_t count, ByteCode code);
    void (*binary)(const Int8Binary *op, uint8_t *y, const uint8_t *a, const uint8_t *b,
                   size_t count);
    void (*look_up)(uint8_t *y, const uint8_t *x, size_t count, const uint8_t table[256]);
} Int8Kernels;

KERNEL_FAMILY(Int8Kernels, int8_kernels)
