/* Finds the values that an explanation is made from, by what the graph does and not by their names.
 * They are the module's own expressions. These raise. */
#pragma once

#include "runtime/model/model.h"

/* The float vectors that the ids pick from a table, on the way to `value`. */
Expr *find_word_vectors(Arena *arena, Expr *value, const Expr *ids);

/* The input itself, or if it is of bytes, the floats that it is turned into; or NULL. */
Expr *find_float_input(Arena *arena, Expr *value, Expr *input);

typedef struct {
    Expr *value; /* NULL if there is none */
    bool is_channels_last;
} FeatureMap;

/* The last value on the way to `value` that has the height and width of a convolution's result,
 * given those inputs. If `chosen` is not NULL it is that one, and only its layout is found. */
FeatureMap find_feature_map(Arena *arena, const Model *model, const Query *query, Expr *value,
                            Expr *chosen);
