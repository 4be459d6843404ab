/* Depthwise convolution of bytes, exact in int32. */
#pragma once

#include "runtime/kernels/product/int8_gemm.h"

size_t int8_depthwise_scratch(const Windows *w);

/* One line of outputs, counted across the batch. `weights` is as Int8Depthwise has it. */
void int8_depthwise_line(const Int8Product *p, const Windows *w, const uint8_t *images,
                         const int32_t *weights, size_t line, void *scratch);
