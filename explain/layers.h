/* Finds the values that an explanation is made from, by what the graph does and not by their names.
 * They are the module's own expressions. These raise. */
#pragma once

#include "runtime/model/model.h"

/* The float vectors that the ids pick from a table, on the way to `value`. */
Expr *find_word_vectors(Arena *arena, Expr *value, const Expr *ids);

/* What a final Softmax, LogSoftmax or Sigmoid is applied to, or else the output itself. */
Expr *find_logits(Expr *output);

typedef struct {
    Expr *value; /* NULL if there is none */
    bool is_channels_last;
} FeatureMap;

/* The input's pixels themselves, or if they are bytes, the floats that they are turned into. */
FeatureMap find_float_pixels(Arena *arena, Expr *value, FeatureMap pixels);

/* The last value on the way to `value` that has the height and width of a convolution's result,
 * given those inputs. If `chosen` is not NULL it is that one, and only its layout is found. */
FeatureMap find_feature_map(Arena *arena, const Model *model, const Query *query, Expr *value,
                            Expr *chosen);
