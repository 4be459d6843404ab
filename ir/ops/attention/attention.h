/* The parts that attention operators expand to. Shapes are static, and heads are laid out as
 * [batch, heads, positions, size]. */
#pragma once

#include "ir/graph/emit.h"
#include "ir/ops/shared/algebra.h"

enum { BATCH_AXIS, HEAD_AXIS, POSITION_AXIS, SIZE_AXIS };

static inline int64_t dim_of(const Expr *x, int axis)
{
    return x->type.shape.dims[axis];
}

/* A positive attribute that counts heads. */
int64_t attr_heads(const Attrs *attrs, const char *name);
int64_t head_size(int64_t width, int64_t heads); /* raises unless it divides */

/* The factor of the scores: as given, or for 0 one over the root of the head size. */
double attention_scale(double given, int64_t size);

/* The same from an attribute "scale" for which 0 means 0. */
double attr_scale(const Attrs *attrs, const Expr *query);

/* To and from [batch, positions, heads * size]. */
Expr *ir_split_heads(Builder *b, Expr *x, int64_t heads);
Expr *ir_merge_heads(Builder *b, Expr *x);

Expr *ir_after_past(Builder *b, Expr *past, Expr *recent); /* `past` may be NULL */

/* 0, 1, ... as int64, along that axis of a tensor of that rank. */
Expr *ir_count_along(Builder *b, int64_t count, int axis, int rank);

/* One number for each batch entry, as int64 that broadcasts to the scores. */
Expr *ir_per_batch(Builder *b, Expr *numbers);

/* Forms of the scores, numbered as the Attention operator's qk_matmul_output_mode. */
enum { SCORES_SCALED, SCORES_CAPPED, SCORES_BIASED, SCORES_NORMALIZED, SCORE_FORMS };

/* There may be fewer heads of keys and values than of queries. */
typedef struct {
    Expr *query, *key, *value;
    double scale;              /* of the scores */
    double softcap;            /* 0 for none */
    DType precision;           /* of the softmax, if it must be wider than float32 */
    Expr *bias;                /* added to the scores; may be NULL */
    Expr *sinks;               /* a score for each head that shares in the softmax; may be NULL */
    bool zeroes_hidden_rows;   /* a query whose bias is all -inf gets weights of 0, not NaN */
    Expr *scores[SCORE_FORMS]; /* filled by ir_attend */
} Attending;

void attending_add_bias(Builder *b, Attending *a, Expr *bias);
/* Adds `penalty` to the scores where `allowed` does not hold. */
void attending_allow(Builder *b, Attending *a, Expr *allowed, double penalty);
void attending_hide(Builder *b, Attending *a, Expr *hidden); /* adds -inf where it holds */
/* Which keys are at most `ahead` positions after each query, the first of which is at `first`. */
Expr *attending_within(Builder *b, const Attending *a, Expr *first, int64_t ahead);
Expr *ir_attend(Builder *b, Attending *a);

/* Turns pairs among the first numbers of each head, by angles given as [batch, positions, pairs].
 * x may also be [batch, positions, heads, size], if `position_axis` says so. */
Expr *ir_rotate(Builder *b, Expr *x, int position_axis, Expr *cosines, Expr *sines,
                bool interleaved);

/* Fills as many results as the call has. */
void expansion_give(const Expansion *call, Expr *const *values, int count);

/* Raises unless both arguments are given or both omitted. */
void infer_require_together(const Infer *call, int first, int second);
