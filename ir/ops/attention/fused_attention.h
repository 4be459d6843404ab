/* FusedAttention(q, k, v, hidden, masks...) = softmax(masks(scale * q k)) v, made by the attention
 * pass. `hidden` may be omitted; it flags the queries whose weights are all 0 instead.
 *
 * Each argument is read through a view, as a batch of matrices: [queries, depth], [depth, keys],
 * [keys, value depth] and, for the rest, [queries, keys]. The views' leading axes may differ, but
 * all count the same matrices in row-major order. The result's axes may be permuted, but for the
 * last. */
#pragma once

#include "ir/graph/builder.h"
#include "ir/ops/shape/strided_view.h"

enum { FUSED_Q, FUSED_K, FUSED_V, FUSED_HIDDEN, FUSED_MASKS, FUSED_MAX_ARGS = FUSED_MASKS + 3 };

typedef struct {
    int count;
    StridedView views[FUSED_MAX_ARGS];
    /* A float mask is added. A bool mask puts its `fill` where it equals its `drops`. */
    float fills[FUSED_MAX_ARGS];
    bool drops[FUSED_MAX_ARGS];
    float scale;
    bool zeroes_nan; /* NaN from the softmax becomes 0 */
    Shape shape;     /* of the result, before `perm` */
    int64_t perm[MAX_RANK];
} FusedAttention;

Expr *ir_fused_attention(Builder *b, const FusedAttention *attention);

FusedAttention fused_attention_of(const Expr *call);

/* The result, as a view with the shape that it has before `perm`. */
StridedView fused_attention_result(const FusedAttention *attention);
