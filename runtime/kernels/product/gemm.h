/* C[m,n] = epilogue(A[m,k] * B[k,n]): the one driver of every matrix product, whatever the format
 * of B. No output's bits depend on how the work is divided, or on the number of rows, or on any
 * row of A but its own. */
#pragma once

#include "runtime/kernels/product/epilogue.h"
#include "runtime/kernels/product/panels.h"
#include "runtime/kernels/product/windows.h"

enum {
    GEMM_ROWS = 6,
    GEMM_SHALLOW = 512, /* up to this k, float32 panels are not cut into blocks */
    WIDEST_PANEL = 64,
    FOLD_DEPTH = 128,
    STREAM_LEAD_BYTES = 4096, /* how far ahead a lone tile prefetches */
};

typedef struct Gemm {
    size_t m, n, k;
    const void *a;   /* floats, or bytes for FORMAT_BYTES */
    size_t a_stride; /* in those */
    Panels b;
    float *c; /* FORMAT_BYTES has an output of its own */
    size_t c_stride;
    const Epilogue *epilogue; /* or NULL */
    /* Where c[0] lies in the matrix that the epilogue describes, if C is only a part of it. */
    size_t epilogue_row, epilogue_column;
    bool accumulate;        /* add the product to C; not for the integer formats */
    bool cached;            /* B is in L2 already, so nothing is prefetched */
    const Windows *windows; /* if A is an image, whose windows are the rows */
    /* gemm_scratch_bytes() for each worker, `scratch_stride` apart and 64-byte aligned. */
    void *scratch;
    size_t scratch_stride;
    /* The weights that will be read after B, or NULL. The last panel prefetches their start. */
    const void *upcoming;
    size_t upcoming_bytes;
    /* The operands of a batch's next product, to prefetch in place of a cached B; or NULL. */
    const void *next_a, *next_b;
    /* A is floats that are stored as [k,m], and each task turns its rows. Not for gemm_part. */
    bool a_is_turned;
    /* Each FOLD_DEPTH terms are summed apart, and then added to the total. That halves the rounding
     * error at a depth of some hundreds or more. Not for the integer formats. */
    bool folds;
} Gemm;

/* Enough for any fewer rows too. It is 0 for a matrix and plain float32 panels. */
size_t gemm_scratch_bytes(const Gemm *g);

/* Whether no partial sums pass through C, which may then be the residual. */
bool gemm_writes_once(const Panels *b, size_t k);

/* The whole product, on the pool. */
void gemm(const Gemm *g);

/* `count` products of the sizes and format of `like`, on the pool. For each of their tasks, `part`
 * describes the product of that index and gives it to gemm_task. */
typedef struct GemmTask GemmTask;
typedef void GemmPart(void *context, size_t index, GemmTask *task);
void gemm_batch(const Gemm *like, size_t count, GemmPart *part, void *context);
void gemm_task(const Gemm *g, GemmTask *task);

/* A rectangle of the product, on this thread. `column` is a multiple of the panel, and so is
 * `columns` unless it reaches n. Each panel prefetches the next, and the last `upcoming` or
 * else the memory after it. */
void gemm_part(const Gemm *g, size_t row, size_t rows, size_t column, size_t columns);

/* One call of a micro-kernel: up to GEMM_ROWS rows of one panel.
 *
 * A row of A is `taps` runs of `depth` floats, each behind its own pointer. A plain product has
 * one tap; a convolution has one for each position of its window. For the integer formats, the
 * depth counts cells. */
typedef struct GemmTile {
    const float *const *a; /* [taps][GEMM_ROWS]; those past out.rows are not read */
    size_t taps, depth;
    const void *b;   /* taps * depth rows, each readable up to a multiple of `lanes` columns */
    size_t b_stride; /* panel_width(), if B is packed */
    Block out;
    bool accumulate;          /* go on from the sums that `out` holds */
    const Epilogue *epilogue; /* or NULL; its program is left to the caller */
    /* For each row of B that it uses, the tile fetches the next `prefetch_pitch` bytes from here
     * into L2. Any address will do; a pitch of 0 fetches nothing. */
    uintptr_t prefetch;
    size_t prefetch_pitch;
    size_t prefetch_apart; /* if not 0, the float tiles fetch as much again from so far on */
    size_t a_offset;       /* floats that are added to each pointer in `a` */
    const Gemm *product;   /* for all but the plain float32 tile */
} GemmTile;

typedef struct GemmKernels {
    size_t lanes, panel;
    void (*tile)(const GemmTile *tile);
    void (*half_tile)(const GemmTile *tile); /* on a whole panel of 16-bit floats */
    /* As `tile`, but it prefetches the squares of a turned B: after each `panel` rows, it goes on
     * `prefetch_apart` from where those began. */
    void (*turned_tile)(const GemmTile *tile);
    void (*folding_tile)(const GemmTile *tile); /* as either with one tap, if the product folds */
    /* One tap across two or more whole panels of that depth, as long as the rows times the panels
     * are at most GEMM_ROWS. Prefetches nothing. */
    void (*wide_tile)(const GemmTile *tile);
    void (*finish)(const Epilogue *epilogue, const Block *block);
    void (*pack_panel)(float *panel, const float *b, size_t k_stride, size_t n_stride, size_t k,
                       size_t columns);
    void (*turn_square)(float *to, const float *from); /* of `panel` rows and columns */
    /* Does nothing but multiply and add, `rounds` times. Returns the FLOPs done. */
    double (*burn)(size_t rounds);
} GemmKernels;

KERNEL_FAMILY(GemmKernels, gemm_kernels)

/* What one core can do with the chosen instruction set. Takes about 0.1 s. */
double kernel_peak_gflops(void);
