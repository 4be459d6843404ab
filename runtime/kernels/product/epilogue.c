#include "runtime/kernels/product/epilogue.h"

#include "ir/support/stop.h"
#include "runtime/cpu/sizes.h"
#include "runtime/kernels/product/gemm.h"

void epilogue_run_program(const Epilogue *epilogue, const Block *block)
{
    if (epilogue->program)
        program_kernels()->run(epilogue->program, epilogue->operands, block);
}

static void apply_at_once(const Epilogue *epilogue, const Block *block)
{
    if (epilogue->scale || epilogue->bias || epilogue->residual || epilogue->clamps ||
        epilogue->gate)
        gemm_kernels()->finish(epilogue, block);
    epilogue_run_program(epilogue, block);
}

void epilogue_apply(const Epilogue *epilogue, const Block *block)
{
    if (block->rows * block->columns <= STOP_STRETCH) {
        apply_at_once(epilogue, block);
        return;
    }
    size_t height = divide_up(STOP_STRETCH, block->columns);
    for (size_t i = 0; i < block->rows && !stop_due(STOP_STRETCH); i += height)
        EACH_STRETCH(j, end, block->columns)
            apply_at_once(epilogue, &(Block){block->data + i * block->stride + j, block->stride,
                                             block->row + i, block->column + j,
                                             size_min(height, block->rows - i), end - j});
}
