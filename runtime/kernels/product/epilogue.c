#include "runtime/kernels/product/epilogue.h"

#include "runtime/kernels/product/gemm.h"

void epilogue_run_program(const Epilogue *epilogue, const Block *block)
{
    if (epilogue->program)
        program_kernels()->run(epilogue->program, epilogue->operands, block);
}

void epilogue_apply(const Epilogue *epilogue, const Block *block)
{
    if (epilogue->scale || epilogue->bias || epilogue->residual || epilogue->clamps)
        gemm_kernels()->finish(epilogue, block);
    epilogue_run_program(epilogue, block);
}
