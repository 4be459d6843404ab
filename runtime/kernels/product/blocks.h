/* Within the product driver: what its tasks, its blocks and the integer formats share. */
#pragma once

#include "runtime/kernels/product/gemm.h"

enum {
    FINISH_ROWS = 4 * GEMM_ROWS,  /* about so many leave a panel together */
    MAX_STREAMED_DEPTH = 1 << 16, /* of a block that need not stay in cache */
    SLAB_DEPTH = 512,             /* of a panel's piece that is expanded to floats */
    THIN = 32,                    /* the most rows or depth of a thin product */
};

/* Some rows of A, and the tile that takes them. */
typedef struct Rows {
    const char *data;
    size_t stride; /* in bytes */
    void (*tile)(const GemmTile *tile);
    size_t tile_rows;
    const int32_t *sums;  /* of each, for `finish`; or NULL */
    const bool *declined; /* which must go to the exact weights; NULL if none must */
} Rows;

/* A format that is multiplied as integers. Its tiles take the whole depth at once. */
typedef struct IntegerRules {
    size_t a_element; /* in bytes */
    size_t (*row_bytes)(const Gemm *g);
    /* `to` has `row_bytes` for each row, and then four more for each. */
    Rows (*prepare)(const Gemm *g, Rows given, size_t count, char *to);
    /* Makes results of the bare sums that tiles leave. NULL if they write to C themselves. */
    void (*finish)(const Gemm *g, const Block *sums, const int32_t *row_sums);
} IntegerRules;

/* An odd number of cache lines, so that the rows of a tile do not compete for one set. It leaves
 * room for a vector past the row's end. */
static inline size_t spread_row_bytes(size_t bytes)
{
    return (divide_up(bytes + 64, 64) | 1) * 64;
}

/* A worker keeps the rows that it last prepared, as its next task is likely to be beside them. */
typedef struct Worker {
    char *scratch;
    size_t row, rows; /* none is held if there are no rows */
    Rows given, prepared;
} Worker;

size_t blocks_scratch_bytes(const Gemm *g);

/* Whether so many rows share strips of B that are expanded once for them all, and then read as
 * packed weights are. */
bool shares_strips(const Gemm *g, size_t rows);

/* How many of so many rows to take through B together. */
size_t rows_in_block(const Gemm *g, size_t rows);

/* The address of a row of the panel that starts at `column`, or of the end of B. */
uintptr_t weights_at(const Gemm *g, size_t column, size_t row);

/* The last panel prefetches `then`. */
void multiply_area(const Gemm *g, Block area, uintptr_t then, Worker *worker);

/* Takes what columns it has a quicker way to the same bits for, and returns the rest. */
Block multiply_few_rows(const Gemm *g, Block area);

/* Products that have a way of their own to the same bits, through a slab of so many floats. */
bool is_thin(const Gemm *g);
size_t thin_slab_floats(void);
void multiply_thin(const Gemm *g, Block area, float *slab);
