/* What the attention operators of com.microsoft share. */
#pragma once

#include "ir/ops/attention/attention.h"

#define INT32_ONLY DT_SET(DT_I32)
// clang-format off
#define OPTIONAL_FLOAT(name) {name, LIKE_ARG(0), ARG_OPTIONAL}
#define OPTIONAL_INT32(name) {name, INT32_ONLY, ARG_OPTIONAL}
// clang-format on

/* The inputs of GroupQueryAttention, of MultiHeadAttention, and of Attention. */
enum { QUERY, KEY, VALUE };
enum {
    GROUP_PAST_KEY = VALUE + 1,
    GROUP_PAST_VALUE,
    GROUP_LAST_POSITIONS,
    GROUP_TOTAL_LENGTH,
    GROUP_COSINES,
    GROUP_SINES,
    GROUP_POSITIONS,
    GROUP_SCORE_BIAS,
    GROUP_SINKS
};
enum { MULTI_BIAS = VALUE + 1, MULTI_MASK, MULTI_SCORE_BIAS, MULTI_PAST_KEY };
enum { SELF_INPUT, SELF_WEIGHTS, SELF_BIAS, SELF_MASK, SELF_PAST, SELF_SCORE_BIAS };

/* Raises if the attribute is positive. */
void refuse_flag(const Infer *call, const char *name);

/* A sequence like the first argument, and then caches of that rank. */
void infer_sequence_and_caches(const Infer *call, int cache_rank);

/* Cuts the last axis into the queries, keys and values, of those widths. */
void split_projection(Builder *b, Expr *packed, const int64_t widths[3], Expr *parts[3]);

/* The value of one of the call's shape_args. */
int64_t known_length(const Expansion *call, int arg);
