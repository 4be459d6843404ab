/* MatMulNBits and its gradient, on weights that stay as narrow as the file has them. */
#include "runtime/lower/nbits.h"

#include "ir/ops/quantized/nbits.h"
#include "runtime/kernels/product/nbits.h"
#include "runtime/lower/epilogue.h"

enum { OPERAND_A, OPERAND_Y, OPERAND_SCRATCH };

typedef struct {
    Gemm product; /* but for its addresses */
    Scaling scaling;
    const Upcoming *upcoming;
    Tail *tail;
    const size_t *scratch_stride;
} NBitsProduct;

static void run_nbits(const void *params, void *const *operands)
{
    const NBitsProduct *p = params;
    BoundTail bound;
    Gemm g = p->product;
    g.a = operands[OPERAND_A];
    g.c = operands[OPERAND_Y];
    g.epilogue = tail_bind(p->tail, operands, 0, &bound);
    g.scratch = operands[OPERAND_SCRATCH];
    g.scratch_stride = *p->scratch_stride;
    g.upcoming = p->upcoming->data;
    g.upcoming_bytes = p->upcoming->bytes;
    gemm(&g);
}

/* Codes, scales and zero points all have a row for each column of B. Bytes hold several numbers,
 * and their rows are padded. */
Panels lower_nbits_rows(Lowering *l, const Expr *call, int arg)
{
    const Expr *constant = call->args[arg];
    const NBitsLayout layout = nbits_layout(call->attrs);
    Weight *weight = stored_weight(constant);
    size_t n = (size_t)layout.n, length = (size_t)shape_count(&constant->type.shape) / n;
    DType dtype = weight_dtype(weight);
    bool is_packed = dtype == DT_U8;
    if (is_packed) {
        length = length * 8 / (size_t)layout.bits;
        dtype = layout.bits == 8 ? DT_U8 : layout.bits == 4 ? DT_U4 : DT_U2;
    }
    Factor factor = factor_of_type(matrix_factor(length, n, true), dtype);
    if (is_packed)
        factor.source_bits = (size_t)layout.bits;
    Panels panels = lower_factors(l, weight, (Factors){1, factor});
    panels.padding = length - (size_t)(arg == NBITS_CODES ? layout.k : layout.blocks);
    return panels;
}

static bool suits_kernels(const Expr *call)
{
    const Expr *zero_points = call_arg(call, NBITS_ZERO_POINTS);
    return call->type.dtype == DT_F32 && is_constant(call->args[NBITS_CODES]) &&
           is_constant(call->args[NBITS_SCALES]) && (!zero_points || is_constant(zero_points)) &&
           !call_arg(call, NBITS_GROUPS);
}

static bool lower_nbits(Lowering *l, const Group *group)
{
    const Expr *call = group->call, *zero_points = call_arg(call, NBITS_ZERO_POINTS);
    Tail *tail = suits_kernels(call) ? tail_compile(l, group, 0, call->type.shape.rank - 1) : NULL;
    if (!tail)
        return false;
    NBitsLayout layout = nbits_layout(call->attrs);
    bool is_turned = call->op == OP(TurnedMatMulNBits);
    size_t k = (size_t)(is_turned ? layout.n : layout.k),
           n = (size_t)(is_turned ? layout.k : layout.n);
    NBitsProduct *p = ARENA_NEW(lower_arena(l), NBitsProduct, 1);
    p->tail = tail;
    p->product = (Gemm){(size_t)shape_count(&call->type.shape) / n,
                        n,
                        k,
                        .a_stride = k,
                        .b = lower_nbits_rows(l, call, NBITS_CODES),
                        .c_stride = n};
    p->product.folds = lower_folds(l, k);
    p->product.b.is_turned = is_turned;
    p->product.b.scaling = &p->scaling;
    p->scaling = (Scaling){lower_nbits_rows(l, call, NBITS_SCALES),
                           .zero_point = nbits_zero_point(&layout, NULL, 0, 0),
                           .block = (size_t)layout.block};
    if (zero_points)
        p->scaling.zero_points = lower_nbits_rows(l, call, NBITS_ZERO_POINTS);
    if (nbits_may_round(call) && lower_may_quantize(l))
        p->product.b = nbits_panels(p->product.b, k);
    p->upcoming = lower_upcoming(l);
    Buffer *result = lower_result(l, 0);
    lower_step(l, formats[p->product.b.format].integers ? "nbits-int8-gemm" : "nbits-gemm",
               run_nbits, p, 2.0 * (double)(p->product.m * n) * (double)k);
    step_reads(l, lower_input(l, call->args[NBITS_A]));
    step_writes(l, result);
    step_workspace(l, gemm_scratch_bytes(&p->product), &p->scratch_stride);
    tail_attach(l, tail, result);
    return true;
}

DEFINE_LOWERING(MatMulNBits, .lower = lower_nbits, .can_fuse = suits_kernels);
DEFINE_LOWERING(TurnedMatMulNBits, .lower = lower_nbits, .can_fuse = suits_kernels);
