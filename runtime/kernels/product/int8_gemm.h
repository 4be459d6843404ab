/* Quantized matrix products and convolutions, exact in int32. A convolution has its channels last,
 * and is the product of its windows, gathered a band at a time, with its filters. */
#pragma once

#include "runtime/kernels/product/epilogue.h"
#include "runtime/kernels/product/int8.h"

/* The fastest that the CPU has, unless INFERD_INT8_DOT=0 asks for the widening one. */
const Int8Multiplier *int8_multiplier(void);

/* B[i, j] is at (i % run) * k_stride + (i / run) + j * n_stride. So `run` is k for a matrix, and a
 * group's channels for filters, which puts their taps outermost. */
typedef struct {
    size_t k, n, run, k_stride, n_stride;
    size_t flip; /* makes its bytes signed */
} Int8Factor;

size_t int8_packed_bytes(size_t k, size_t n); /* a multiple of 64 */
void int8_pack(int8_t *packed, const uint8_t *b, const Int8Factor *factor);
void int8_unpack(uint8_t *b, const int8_t *packed, const Int8Factor *factor);
const int32_t *int8_column_sums(const int8_t *packed, size_t k, size_t n);

typedef struct {
    size_t input, output, kernel, stride, dilation, pad;
} Int8Axis;

/* The windows over [batch, height, width, channels], of which a group uses `run` channels. */
typedef struct {
    Int8Axis y, x;
    size_t channels, run;
} Int8Windows;

typedef struct {
    const Int8Multiplier *multiplier;
    size_t k, n;
    const uint8_t *a;
    size_t a_stride;
    const Int8Windows *windows; /* or NULL, if A is a matrix */
    ByteCode a_code;
    const int8_t *packed;
    Int8Output out;
    const Epilogue *epilogue; /* or NULL; for float results */
} Int8Gemm;

/* A's zero point as the multiplier sees it, which `out.offset` has to make up for. */
static inline int32_t int8_seen_zero(const Int8Multiplier *multiplier, ByteCode a)
{
    return a.zero_point - (multiplier->signed_a ? INT8_SIGN : 0);
}

size_t int8_gemm_scratch(const Int8Multiplier *multiplier, size_t k, size_t rows);

/* A rectangle of the product, on this thread. `column` is a multiple of the panel. */
void int8_gemm_part(const Int8Gemm *g, size_t row, size_t rows, size_t column, size_t columns,
                    void *scratch);

/* One output row, counted across the batch, of a depthwise convolution. `weights` is as
 * Int8Depthwise has it. Of `g` it takes a, windows, a_code and out. */
size_t int8_depthwise_scratch(const Int8Windows *windows);
void int8_depthwise_row(const Int8Gemm *g, const int32_t *weights, size_t row, void *scratch);
