#include "runtime/kernels/product/nbits.h"

#include "ir/support/stop.h"
#include "runtime/cpu/cpu.h"

Panels nbits_panels(Panels codes, size_t k)
{
    if (codes.scaling->block <= NBITS_MAX_BLOCK && k <= NBITS_MAX_DEPTH)
        codes.format += FORMAT_NBITS_8 - FORMAT_CODES_8;
    return codes;
}

static size_t row_bytes(const Gemm *g)
{
    size_t block = g->b.scaling->block, growth = g->b.format == FORMAT_NBITS_8 ? 2 : 1;
    return spread_row_bytes(divide_up(g->k, block) * (sizeof(BlockHead) + growth * block));
}

static Rows prepare(const Gemm *g, Rows given, size_t count, char *to)
{
    const NBitsKernels *kernels = nbits_kernels();
    bool dot = cpu.has_dot[kernel_isa];
    Rows rows = {to, row_bytes(g), kernels->tiles[g->b.format - FORMAT_NBITS_8][dot], NBITS_ROWS};
    for (size_t r = 0; r < count && !stop_due(g->k / 4); r++)
        kernels->round_row((BlockHead *)(to + r * rows.stride),
                           (const float *)(given.data + r * given.stride), g->k,
                           g->b.scaling->block, formats[g->b.format].bits, dot);
    return rows;
}

const IntegerRules nbits_rules = {sizeof(float), row_bytes, prepare};
