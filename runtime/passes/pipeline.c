/* The passes, in their order. */
#include "runtime/passes/pipeline.h"

const Pass *pass_at(PassPhase phase, size_t index)
{
    // clang-format off
    const Pass *const at_load[] = {
        PASS(quantized_products), /* while biases and quantized weights are as in the file */
        PASS(recompose_activations), /* while types tell how coarsely constants were rounded */
        PASS(widen_halves),
        PASS(simplify_inference),
        PASS(lower_bias),
        PASS(transpose_matmul), /* before folding, which would copy a transposed weight */
        PASS(eliminate_common), /* likewise: copies of a large Constant are never merged */
        PASS(fold_constants),
        PASS(eliminate_common),
        PASS(recompose_activations),
        PASS(recompose_norms),
        PASS(eliminate_dead),
    };
    const Pass *const for_shapes[] = {
        PASS(quantized_products), /* those whose depth was not known */
        PASS(widen_halves),
        PASS(simplify_inference),
        PASS(lower_bias),
        PASS(fold_constants),
        PASS(simplify),
        PASS(eliminate_common),
        PASS(recompose_activations),
        PASS(recompose_norms),
        PASS(sink_expand),
        PASS(hoist_picks),
        PASS(reorder_products), /* once hoisting has left few queries */
        PASS(attention),
        PASS(transpose_matmul),
        PASS(fold_scales),
        PASS(layout),
        PASS(fold_constants),
        PASS(quantized_elementwise),
        PASS(fuse),
        PASS(bands),
    };
    // clang-format on
    if (phase == PHASE_LOAD)
        return index < COUNT_OF(at_load) ? at_load[index] : NULL;
    return index < COUNT_OF(for_shapes) ? for_shapes[index] : NULL;
}

Expr *passes_run(PassContext *context, PassPhase phase, Expr *function)
{
    return pipeline_run(pass_at, context, phase, function);
}

static const Pass *pass_before_autodiff(PassPhase phase, size_t index)
{
    (void)phase;
    const Pass *const passes[] = {PASS(recompose_activations), PASS(recompose_norms)};
    return index < COUNT_OF(passes) ? passes[index] : NULL;
}

Expr *passes_run_before_autodiff(PassContext *context, Expr *function)
{
    return pipeline_run(pass_before_autodiff, context, PHASE_LOAD, function);
}
