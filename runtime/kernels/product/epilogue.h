/* What happens to a product before it leaves the cache:
 *     y = program(clamp((x + offset[j]) * scale[j] + bias[j] + residual[i, j]) * gate[i, j])
 * Each operation rounds, in that order, as the graph's own would. Every part is optional, and a
 * zeroed Epilogue does nothing. Rows and columns are those of the whole output: for a convolution
 * in NHWC, pixels and channels. */
#pragma once

#include "runtime/kernels/rows/program.h"

typedef struct Epilogue {
    const float *scale, *bias;
    const float *residual; /* apart from the output, unless the kernel allows it */
    size_t residual_stride;
    bool clamps;
    float low, high;
    const Program *program;
    const Operand *operands;
    const float *offset; /* only with a scale */
    const float *gate;
    size_t gate_stride; /* 0 if all rows have the same */
} Epilogue;

/* Runs the program, if there is one, on a block that has been through the other parts. */
void epilogue_run_program(const Epilogue *epilogue, const Block *block);

/* Runs every part, in place. For kernels that do not apply the first parts in registers. */
void epilogue_apply(const Epilogue *epilogue, const Block *block);
