/* Triton's classification extension. */
#pragma once

#include "ir/support/containers.h"
#include "ir/value/tensor.h"

/* The `count` largest elements as strings "value:index[:label]": of each row of the first
 * dimension if `batched`, else of the whole tensor. */
Tensor classify(Arena *arena, const Tensor *scores, bool batched, int64_t count, Names labels);
