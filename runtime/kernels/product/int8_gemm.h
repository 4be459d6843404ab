/* FORMAT_BYTES: products of 8-bit integers, exact in int32.
 *
 * After the panels of signed bytes come the sum of each column, and then for each panel the order
 * in which the pairing multiplier takes its cells. */
#pragma once

#include "runtime/kernels/product/blocks.h"
#include "runtime/kernels/product/int8.h"

size_t int8_packed_bytes(size_t k, size_t n); /* a multiple of 64 */

/* panels_unpack undoes it. The factor's offset is what makes its bytes signed. */
void int8_pack(const Factor *factor, const uint8_t *b, void *packed);
const int32_t *int8_column_sums(const void *packed, size_t k, size_t n);

/* For weights that will be used many times: finds where pairing would saturate. */
void int8_order_cells(void *packed, size_t k, size_t n);

/* The fastest for this CPU. `ordered` has been through int8_order_cells, or is NULL. */
const Int8Multiplier *int8_multiplier(const void *ordered, size_t k, size_t n);

/* What Panels.int8 points at. The Gemm's epilogue is for float results. */
typedef struct Int8Product {
    const Int8Multiplier *multiplier;
    ByteCode a_code;
    Int8Output out;
} Int8Product;

/* A's zero point as the multiplier sees it, which `out.offset` has to make up for. */
static inline int32_t int8_seen_zero(const Int8Multiplier *multiplier, ByteCode a)
{
    return a.zero_point - (multiplier->signed_a ? INT8_SIGN : 0);
}

extern const IntegerRules int8_rules;
