/* softmax(masks(scale * Q K')) V for one head, in scratch that does not grow with the lengths. */
#pragma once

#include "runtime/kernels/rows/program.h"

enum { ATTENTION_MAX_MASKS = 3, ATTENTION_MAX_ROWS = 768 };

typedef enum MaskKind {
    MASK_ADD,  /* floats, added to the scores */
    MASK_KEEP, /* bools: the score where true, else `fill` */
    MASK_DROP, /* bools: `fill` where true */
} MaskKind;

typedef struct AttentionMask {
    MaskKind kind;
    float fill;
    Operand values; /* [queries, keys] */
} AttentionMask;

typedef struct Attention {
    size_t keys, depth, value_depth; /* none is 0 */
    Operand q;                       /* [queries, depth], with a column stride of 1 */
    Operand k;                       /* transposed: [depth, keys] */
    Operand v;                       /* [keys, value_depth] */
    float *out;                      /* [queries, value_depth] */
    size_t out_stride;
    float scale;
    size_t mask_count;
    AttentionMask masks[ATTENTION_MAX_MASKS]; /* applied in order */
    bool zeroes_nan; /* a row whose softmax is NaN, as a wholly masked one is, has weights of 0 */
    Operand hidden;  /* bools, [queries, 1]: more rows with weights of 0; the data may be NULL */
} Attention;

/* A multiple of 16. */
size_t attention_scratch_floats(const Attention *head);

/* At most ATTENTION_MAX_ROWS queries, on this thread. `scratch` has 64-byte alignment. */
void attention_rows(const Attention *head, size_t row, size_t rows, float *scratch);
