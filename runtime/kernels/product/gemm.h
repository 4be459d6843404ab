/* C[m,n] = epilogue(A[m,k] * B[k,n]) in float32, with B packed beforehand.
 *
 * Packed B is a run of panels of `panel` columns, each stored as [k][width]. Only the last may be
 * narrower: its width is rounded up to `lanes`, with zeros. So the panel that starts at column j
 * is at packed + j * k. Each output is one sum in the order of k, however the work is divided. */
#pragma once

#include "runtime/kernels/product/epilogue.h"

enum {
    GEMM_ROWS = 6,
    GEMM_SHALLOW = 512, /* up to this k, each output is written once, so C may be the residual */
};

/* One call of the micro-kernel: up to GEMM_ROWS rows of one panel.
 *
 * A row of A is `taps` runs of `depth` floats, each behind its own pointer. A plain product has
 * one tap; a convolution has one for each position of its window. */
typedef struct GemmTile {
    const float *const *a; /* [taps][GEMM_ROWS]; those past out.rows are not read */
    size_t taps, depth;
    const float *b;  /* taps * depth rows, each readable up to a multiple of `lanes` columns */
    size_t b_stride; /* gemm_panel_width(), if B is packed */
    Block out;
    bool accumulate;          /* go on from the sums that `out` holds */
    const Epilogue *epilogue; /* or NULL; its program is left to the caller */
    /* For each row of B that it uses, the tile fetches the next `prefetch_pitch` bytes from here
     * into L2. Any address will do; a pitch of 0 fetches nothing. */
    uintptr_t prefetch;
    size_t prefetch_pitch;
} GemmTile;

typedef struct GemmKernels {
    size_t lanes, panel;
    void (*tile)(const GemmTile *tile);
    /* One row and one tap, across 2 to GEMM_ROWS whole panels of that depth. Prefetches nothing. */
    void (*wide_row)(const GemmTile *tile);
    void (*finish)(const Epilogue *epilogue, const Block *block);
    void (*pack_panel)(float *panel, const float *b, size_t k_stride, size_t n_stride, size_t k,
                       size_t columns);
    /* Does nothing but multiply and add, `rounds` times. Returns the FLOPs done. */
    double (*burn)(size_t rounds);
} GemmKernels;

KERNEL_FAMILY(GemmKernels, gemm_kernels)

/* Floats in packed B. Give it 64-byte alignment. */
size_t gemm_packed_count(size_t k, size_t n);

/* The stored width of the panel that starts at `column`. */
size_t gemm_panel_width(size_t n, size_t column);

/* B[i,j] is b[i * k_stride + j * n_stride]: strides (n, 1) for [K,N] and (1, k) for [N,K]. */
void gemm_pack(float *packed, const float *b, size_t k_stride, size_t n_stride, size_t k, size_t n);
void gemm_unpack(float *b, const float *packed, size_t k_stride, size_t n_stride, size_t k,
                 size_t n);

typedef struct Gemm {
    size_t m, n, k;
    const float *a;
    size_t a_stride;
    const float *packed;
    float *c;
    size_t c_stride;
    const Epilogue *epilogue; /* or NULL */
    /* Where c[0] lies in the matrix that the epilogue describes, if C is only a part of it. */
    size_t epilogue_row, epilogue_column;
    bool accumulate; /* add the product to C */
    bool cached;     /* B is in L2 already, so nothing is prefetched */
    /* The weights that will be read after B, or NULL. The last panel prefetches their start. */
    const void *upcoming;
    size_t upcoming_bytes;
} Gemm;

/* The whole product, on the pool. */
void gemm(const Gemm *g);

/* A rectangle of the product, on this thread. `column` is a multiple of the panel, and so is
 * `columns` unless it reaches n. Each panel prefetches the next, and the last `upcoming` or
 * else the memory after it. */
void gemm_part(const Gemm *g, size_t row, size_t rows, size_t column, size_t columns);

/* What one core can do with the chosen instruction set. Takes about 0.1 s. */
double kernel_peak_gflops(void);
