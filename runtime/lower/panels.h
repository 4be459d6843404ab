/* A Constant as the B of a product: packed once for the model, as narrow as its file has it. */
#pragma once

#include "runtime/kernels/product/gemm.h"
#include "runtime/lower/lower.h"

/* A dense matrix that is stored as [K,N], or as [N,K] if it is turned. */
static inline Factor matrix_factor(size_t k, size_t n, bool is_turned)
{
    return (Factor){k, n, k, is_turned ? 1 : n, is_turned ? k : 1};
}

/* Of `layout`, these take only the sizes and the strides. A matrix that is packed already for its
 * transpose, as a gradient finds it, is read turned. */
Panels lower_exact_panels(Lowering *l, const Expr *constant, Factor layout);

/* The same, but rounded if the precision allows it and that pays for m rows. */
Panels lower_panels(Lowering *l, const Expr *constant, Factor layout, size_t m);

/* Whether those would be read from the file's own numbers, or from a form that exists already. */
bool stays_narrow(const Expr *constant, Factor layout);
bool is_packed_already(const Expr *constant, Factor layout);

/* Matrices that are alike, one after another: those of a batch, or a convolution's groups. */
typedef struct {
    size_t parts;
    Factor factor;
} Factors;

Packing factors_packing(const Factors *b); /* which points to them */

/* A weight just as it is, with those sizes, strides and format. */
Panels lower_factors(Lowering *l, Weight *weight, Factors factors);

/* The weight that holds a Constant's numbers in the file: its own, unless they were only cast. */
Weight *stored_weight(const Expr *constant);

/* `layout`, with the format that holds this type. */
Factor factor_of_type(Factor layout, DType dtype);
