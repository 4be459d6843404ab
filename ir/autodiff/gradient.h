/* The operators that differentiation emits. All of them can be built before shapes are known. */
#pragma once

#include "ir/autodiff/autodiff.h"

/* Fills dx[i] for each wanted argument of a Call, given a dy or NULL for each result. What it
 * builds is a composite operator that runs the Call's gradient rule once shapes are bound. */
void ir_gradient(Builder *b, Expr *call, Expr *const *dy, const bool *wanted, Expr **dx);

/* The rule of a composite operator that has none: differentiate what it expands to. */
void expansion_vjp(const Backward *call);
void vjp_through(const Backward *call, void (*expand)(const Expansion *call)); /* another one */

/* The Call that this one is the Gradient of, or NULL. */
const Expr *gradient_forward(const Expr *call);
bool gradient_wants(const Expr *gradient, int arg); /* of that Call */

Expr *ir_zeros_like(Builder *b, Expr *like);
Expr *ir_seed(Builder *b, const SeededValue *seed);

/* The numbers of a SEED_INDEX on a float value, in the value's type; with no index, those of a
 * SEED_ARGMAX. Raises. */
Tensor seed_at(Arena *arena, const char *name, const Tensor *value, const Tensor *index,
               int64_t axis);

/* Is offered each Call in place of ir_gradient, and says whether it took it. It may leave a wanted
 * dx NULL, and keep account of that gradient by itself. */
typedef struct Interceptor {
    bool (*takes)(struct Interceptor *self, Expr *call, Expr *const *dy, const bool *wanted,
                  Expr **dx);
} Interceptor;

/* The Function from the parameters of `function`, and then a dy for each seeded result, to the
 * gradient of each wanted parameter. The interceptor may be NULL. */
Expr *autodiff_function(Builder *b, Expr *function, const bool *wanted, const bool *seeded,
                        Interceptor *interceptor);

/* For a loop body whose results [result, result + count) feed its parameters [param, ...): adds
 * to `wanted` the parameters that come to vary with a wanted one after some iterations. */
void autodiff_spread(Arena *arena, Expr *function, bool *wanted, int param, int result, int count);
