/* B[k,n] as products read it, in any of the formats that weights have.
 *
 * It is a run of panels of `panel` columns. Only the last may be narrower: its width is rounded up
 * to `lanes`, with zeros. A panel is [cells down][width] cells, and a cell holds one or more
 * neighbouring numbers of one column, the first in its low bits. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum Format {
    FORMAT_FLOAT32,
    /* These become float32 as they are used, so their results are those of float32. */
    FORMAT_FLOAT16,
    FORMAT_BFLOAT16,
    FORMAT_CODES_8, /* (code - zero point) * scale */
    FORMAT_CODES_4,
    FORMAT_CODES_2,
    FORMAT_LEVELS,  /* levels[code] * scale, for codes of 4 bits */
    FORMAT_STRIDED, /* float32 that is not packed */
    /* These are multiplied as integers. */
    FORMAT_ROUNDED, /* rounded.h */
    FORMAT_BYTES,   /* int8_gemm.h */
    FORMAT_NBITS_8, /* nbits.h */
    FORMAT_NBITS_4,
    FORMAT_NBITS_2,
} Format;

typedef struct Panels {
    const void *cells;
    Format format;
    bool is_turned; /* the cells are those of B's transpose */
    size_t padding; /* rows that are stored beyond the last */
    union {
        const struct Scaling *scaling; /* of codes and levels */
        const struct Panels *exact;    /* what was rounded */
        const struct Int8Product *int8;
        struct {
            size_t k_stride, n_stride;
        };
    };
} Panels;

/* A scale and a zero point for each `block` rows of a column. A block is whole cells. */
typedef struct Scaling {
    Panels scales, zero_points;
    float zero_point; /* a whole number for all, if zero_points has no cells */
    size_t block;
    const float *levels;
} Scaling;

typedef struct FormatRules {
    unsigned bits;  /* of a number */
    unsigned shift; /* a cell has 2^shift of them */
    /* Writes `rows` rows of the panel that starts at `column` as floats, from row `first`, a
     * multiple of 16. It may fill the last cell's rows. */
    void (*expand)(const Panels *b, size_t k, size_t n, size_t column, size_t first, size_t rows,
                   float *to);
    const struct IntegerRules *integers; /* in place of that */
} FormatRules;

extern const FormatRules formats[];

static inline size_t cell_bytes(Format format)
{
    return (formats[format].bits << formats[format].shift) / 8;
}

static inline size_t cells_down(Format format, size_t rows)
{
    return (rows + (1U << formats[format].shift) - 1) >> formats[format].shift;
}

/* The panel that starts at `column`, of a matrix that is stored with k rows. */
static inline const char *panel_cells(const Panels *b, size_t k, size_t column)
{
    return (const char *)b->cells +
           column * cells_down(b->format, k + b->padding) * cell_bytes(b->format);
}

size_t panel_width(size_t n, size_t column);

/* As FormatRules.expand, turned or not. `first` is a multiple of the panel too. `to` needs room for
 * EXPANSION_MARGIN more rows of a whole panel. */
void panels_expand(const Panels *b, size_t k, size_t n, size_t column, size_t first, size_t rows,
                   float *to);
enum { EXPANSION_MARGIN = 96 };

/* B as its file has it, and the format that it is packed in. It has no padding bytes.
 *
 * B[i, j] is number (i % run) * k_stride + i / run + j * n_stride. So `run` is k for a matrix, and
 * a group's channels for filters, which puts their taps outermost. */
typedef struct Factor {
    size_t k, n, run, k_stride, n_stride;
    size_t format;
    size_t source_bits; /* 8 for narrower numbers that have a byte each */
    size_t offset;      /* added to each code, to change its sign */
    size_t is_swapped;  /* the first of a byte's two numbers is in its high half */
} Factor;

static inline size_t factor_row(const Factor *f, size_t i)
{
    return f->run == f->k ? i * f->k_stride : i % f->run * f->k_stride + i / f->run;
}

size_t panels_bytes(Format format, size_t k, size_t n); /* give them 64-byte alignment */
void panels_pack(const Factor *f, const void *source, void *cells);
void panels_unpack(const Factor *f, const void *cells, void *source);

/* The same for a float32 matrix, whose B[i,j] is b[i * k_stride + j * n_stride]. */
size_t gemm_packed_count(size_t k, size_t n);
void gemm_pack(float *packed, const float *b, size_t k_stride, size_t n_stride, size_t k, size_t n);
void gemm_unpack(float *b, const float *packed, size_t k_stride, size_t n_stride, size_t k,
                 size_t n);
