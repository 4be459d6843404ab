/* Conversion between numeric types, as Cast defines it with its default attributes. Floats round
 * to nearest even; a float that an integer type cannot hold is never undefined behaviour. */
#pragma once

#include "ir/value/dtype.h"

/* Both types are any of TENSOR_TYPES but strings. Never raises. */
void convert_elements(DType to_type, void *to, DType from_type, const void *from, int64_t count);

bool floats_are_finite(const float *numbers, size_t count);

/* Cast's other attributes, which matter only when the result is an 8-bit float. */
typedef struct {
    bool saturate;
    enum { ROUND_UP, ROUND_DOWN, ROUND_NEAREST } power_rounding; /* for E8M0 */
} ConvertMode;

#define CONVERT_DEFAULT ((ConvertMode){true, ROUND_UP})

void convert_elements_in(ConvertMode mode, DType to_type, void *to, DType from_type,
                         const void *from, int64_t count);
