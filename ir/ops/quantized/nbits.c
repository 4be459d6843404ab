/* MatMulNBits and GatherBlockQuantized, whose weights are quantized in blocks. */
#include "ir/ops/quantized/nbits.h"

#include "ir/ops/quantized/quantize.h"
#include "ir/ops/shared/algebra.h"
#include "ir/ops/shared/arguments.h"
#include "ir/ops/shared/elements.h"

/* Codes that are numbers themselves. They have no zero point, and their scales may broadcast. */
#define FLOAT_CODES (FLOAT8_TYPES | DT_SET(DT_F4E2M1))

static int code_bits(const Attrs *attrs)
{
    int64_t bits = attr_int(attrs, "bits", 4);
    require(bits == 2 || bits == 4 || bits == 8, "attribute 'bits' must be 2, 4 or 8");
    return (int)bits;
}

NBitsLayout nbits_layout(const Attrs *attrs)
{
    int64_t k = attr_int(attrs, "K", 0), n = attr_int(attrs, "N", 0);
    int64_t block = attr_int(attrs, "block_size", 0);
    require(k > 0 && n > 0 && shape_fits(&SHAPE(k, n)), "attributes 'K' and 'N' must be sizes");
    require(block >= 16 && block <= MAX_ELEMENTS && !(block & (block - 1)),
            "attribute 'block_size' must be a power of two, at least 16");
    require(!attr_int(attrs, "weight_prepacked", 0), "the weights are packed for a GPU");
    return (NBitsLayout){k, n, block, (k - 1) / block + 1, code_bits(attrs)};
}

static int64_t zero_point_bytes(const NBitsLayout *layout)
{
    return (layout->blocks * layout->bits + 7) / 8;
}

float nbits_zero_point(const NBitsLayout *layout, const Tensor *zero_points, int64_t column,
                       int64_t block)
{
    if (!zero_points)
        return (float)(1 << (layout->bits - 1));
    if (zero_points->dtype != DT_U8)
        return (float)tensor_double(zero_points, column * layout->blocks + block);
    return (float)nbits_unpacked(element_at(zero_points, column * zero_point_bytes(layout)), block,
                                 layout->bits);
}

static void require_count(const Infer *call, int arg, int64_t wanted)
{
    int64_t count = call->args[arg] ? shape_count(&call->args[arg]->shape) : UNKNOWN_DIM;
    require(count < 0 || count == wanted, "%s has %" PRId64 " elements, expected %" PRId64,
            call->op->args[arg].name, count, wanted);
}

static void nbits_infer(const Infer *call)
{
    NBitsLayout layout = nbits_layout(call->attrs);
    const Type *zero_points = call->args[NBITS_ZERO_POINTS];
    int64_t blocks = layout.n * layout.blocks;
    require_count(call, NBITS_CODES, checked_mul(blocks, layout.block * layout.bits / 8));
    require_count(call, NBITS_SCALES, blocks);
    require_count(call, NBITS_ZERO_POINTS,
                  zero_points && zero_points->dtype == DT_U8 ? layout.n * zero_point_bytes(&layout)
                                                             : blocks);
    const Type *groups = call->args[NBITS_GROUPS];
    if (groups && shape_is_static(&groups->shape))
        require(shape_count(&groups->shape) >= layout.k, "g_idx has fewer than K elements");
    infer_require_min_rank(call, NBITS_A, 1);
    Shape shape = call->args[NBITS_A]->shape;
    bool is_turned = call->op == OP(TurnedMatMulNBits);
    if (shape.rank > 0) {
        dim_unify(shape.dims[shape.rank - 1], is_turned ? layout.n : layout.k,
                  "A's last axis and K");
        shape.dims[shape.rank - 1] = is_turned ? layout.k : layout.n;
    }
    call->results[0].shape = shape;
}

static void nbits_eval(const Eval *call)
{
    NBitsLayout layout = nbits_layout(call->attrs);
    Arena *scratch = call->host->scratch;
    const int32_t *groups = call->args[NBITS_GROUPS] ? call->args[NBITS_GROUPS]->data : NULL;
    Tensor weights = tensor_new(scratch, DT_F32, &SHAPE(layout.n, layout.k));
    float *zero_points = EVAL_SCRATCH(call, float, layout.blocks), *to = weights.data;
    for (int64_t column = 0; column < layout.n; column++) {
        stop_check(layout.k);
        const float *scales = element_at(call->args[NBITS_SCALES], column * layout.blocks);
        const uint8_t *codes = element_at(call->args[NBITS_CODES],
                                          column * layout.blocks * layout.block * layout.bits / 8);
        for (int64_t block = 0; block < layout.blocks; block++)
            zero_points[block] =
                nbits_zero_point(&layout, call->args[NBITS_ZERO_POINTS], column, block);
        for (int64_t k = 0; k < layout.k; k++) {
            int64_t block = groups ? index_in(groups[k], layout.blocks) : k / layout.block;
            *to++ =
                ((float)nbits_unpacked(codes, k, layout.bits) - zero_points[block]) * scales[block];
        }
    }
    const Attrs *attrs =
        attrs_with(scratch, NULL, &INT_ATTR("transB", call->op == OP(MatMulNBits)), 1);
    OP(MatMul)->eval(&(Eval){OP(MatMul), attrs, 2,
                             (const Tensor *[]){call->args[NBITS_A], &weights}, 1, call->results,
                             scratch, call->host});
}

static void nbits_vjp(const Backward *call)
{
    if (call->wanted[NBITS_SCALES] || call->wanted[NBITS_ZERO_POINTS])
        raise_coded(ERR_INVALID, "no_gradient",
                    "MatMulNBits has a gradient for A, but none for its scales or zero points");
    Expr **args = arena_copy(call->b->arena, call->args, (size_t)call->arg_count, sizeof(Expr *));
    args[NBITS_A] = call->dy[0];
    call->dx[NBITS_A] =
        ir_call(call->b, OP(TurnedMatMulNBits), call->attrs, args, call->arg_count, 1);
}

#define NBITS_PRODUCT                                                                           \
    .args =                                                                                     \
        ARGS({"A", DT_SET(DT_F32) | HALF_TYPES}, {"B", DT_SET(DT_U8)}, {"scales", LIKE_ARG(0)}, \
             {"zero_points", DT_SET(DT_U8) | DT_SET(DT_F32) | HALF_TYPES, ARG_OPTIONAL},        \
             {"g_idx", DT_SET(DT_I32), ARG_OPTIONAL}),                                          \
    .attrs = ATTR_SPECS({"K", ATTR_INT, true}, {"N", ATTR_INT, true}, {"bits", ATTR_INT},       \
                        {"block_size", ATTR_INT, true}, {"accuracy_level", ATTR_INT},           \
                        {"weight_prepacked", ATTR_INT}),                                        \
    .fusion = FUSE_ANCHOR, .infer = nbits_infer, .eval = nbits_eval

/* Import makes an Add of its bias. */
DEFINE_OP(MatMulNBits, .domain = DOMAIN_MICROSOFT, NBITS_PRODUCT, .vjp = nbits_vjp);

/* The product with the same weights' transpose, from N columns to K. It never rounds A. */
DEFINE_OP(TurnedMatMulNBits, .domain = DOMAIN_INTERNAL, NBITS_PRODUCT);

bool nbits_may_round(const Expr *e)
{
    return is_call(e, OP(MatMulNBits)) && attr_int(e->attrs, "accuracy_level", 0) == 4;
}

/* An attribute of our own: the data is [rows, blocks, bytes], as MatMulNBits has it. */
static bool has_block_axis(const Attrs *attrs)
{
    return attr_int(attrs, "has_block_axis", 0) != 0;
}

static void gather_infer(const Infer *call)
{
    bool are_floats = dtype_in(call->args[0]->dtype, FLOAT_CODES);
    int64_t block = attr_int(call->attrs, "block_size", 128);
    require(block > 0 || (are_floats && block == 0), "attribute 'block_size' must be positive");
    if (are_floats)
        require(!call->args[3], "floating-point data takes no zero_points");
    else
        code_bits(call->attrs);
    call->results[0].dtype = call->args[2]->dtype;
    if (infer_ranks_known(call)) {
        int extra = has_block_axis(call->attrs);
        infer_require_min_rank(call, 0, extra ? 3 : 1);
        call->results[0].shape =
            shape_of_rank(call->args[0]->shape.rank - extra + call->args[1]->shape.rank - 1);
    }
}

/* One code to an element, where bytes hold several along their last axis. */
static Expr *unpacked(Builder *b, Expr *bytes, int bits)
{
    if (bytes->type.dtype != DT_U8 || bits == 8)
        return bytes;
    Shape shape = bytes->type.shape;
    uint8_t shifts[] = {0, (uint8_t)bits, (uint8_t)(2 * bits), (uint8_t)(3 * bits)};
    Expr *shifted = CALL_WITH(b, BitShift, ATTRS(b, STRING_ATTR("direction", "RIGHT")),
                              IR_RESHAPE(b, bytes, shape_count(&shape), 1),
                              ir_constant(b, &(Tensor){DT_U8, SHAPE(8 / bits), shifts}));
    shape.dims[shape.rank - 1] *= 8 / bits;
    return ir_reshape(b, CALL(b, BitwiseAnd, shifted, ir_scalar(b, DT_U8, (1 << bits) - 1)),
                      &shape);
}

/* A scale for each block of floating-point codes, where the file may share one among rows. */
static Expr *scale_for_each_block(Builder *b, Expr *scales, const Shape *data, int blocked)
{
    Shape each = *data;
    each.dims[blocked] = scales->type.shape.dims[blocked];
    require_broadcasts_to(&scales->type.shape, &each, "scales");
    return ir_broadcast_to(b, scales, &each);
}

static Expr *merge_last_axes(Builder *b, Expr *x)
{
    Shape shape = x->type.shape;
    shape.rank--;
    shape.dims[shape.rank - 1] *= shape.dims[shape.rank];
    return ir_reshape(b, x, &shape);
}

/* Only the gathered rows are dequantized, unless the blocks lie along the same axis. */
static void gather_expand(const Expansion *call)
{
    Builder *b = call->b;
    Expr *data = call->args[0], *indices = call->args[1], *scales = call->args[2],
         *zeros = call->args[3];
    bool is_split = has_block_axis(call->attrs);
    data = is_split ? merge_last_axes(b, data) : data;
    int rank = data->type.shape.rank;
    int gathered = axis_in(attr_int(call->attrs, "gather_axis", 0), rank);
    int blocked = axis_in(attr_int(call->attrs, "quantize_axis", 1), rank);
    bool is_packed = data->type.dtype == DT_U8;
    int bits = is_packed ? code_bits(call->attrs) : 8;
    int64_t block = attr_int(call->attrs, "block_size", 128);
    if (block == 0)
        block = MAX(data->type.shape.dims[blocked], 1);
    bool gathers_first = gathered != blocked && !(is_packed && gathered == rank - 1);
    const Attrs *along = ATTRS(b, INT_ATTR("axis", gathered));
    require(scales->type.shape.rank == rank && (!zeros || zeros->type.shape.rank == rank),
            "scales and zero points need the data's rank");
    if (dtype_in(data->type.dtype, FLOAT_CODES))
        scales = scale_for_each_block(b, scales, &data->type.shape, blocked);
    if (gathers_first) {
        data = is_split && gathered == 0
                   ? merge_last_axes(b, CALL_WITH(b, Gather, along, call->args[0], indices))
                   : CALL_WITH(b, Gather, along, data, indices);
        scales = CALL_WITH(b, Gather, along, scales, indices);
        zeros = zeros ? CALL_WITH(b, Gather, along, zeros, indices) : NULL;
        blocked += gathered < blocked ? indices->type.shape.rank - 1 : 0;
    }
    const Shape *blocks = &scales->type.shape;
    int last = blocks->rank - 1;
    Expr *zero_points = zeros ? ir_slice(b, unpacked(b, zeros, bits), last, 0, blocks->dims[last])
                        : is_packed ? ir_full(b, DT_U8, blocks, 1 << (bits - 1))
                                    : NULL;
    const Attrs *blocking = ATTRS(b, INT_ATTR("axis", blocked), INT_ATTR("block_size", block));
    Expr *y =
        CALL_WITH(b, DequantizeLinear, blocking, unpacked(b, data, bits), scales, zero_points);
    call->results[0] = gathers_first ? y : CALL_WITH(b, Gather, along, y, indices);
}

DEFINE_OP(GatherBlockQuantized, .domain = DOMAIN_MICROSOFT,
          .args = ARGS({"data", DT_SET(DT_U8) | DT_SET(DT_U4) | DT_SET(DT_I4) | FLOAT_CODES},
                       {"indices", INDEX_TYPES}, {"scales", DT_SET(DT_F32) | HALF_TYPES},
                       {"zero_points", LIKE_ARG(0), ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"bits", ATTR_INT}, {"block_size", ATTR_INT},
                              {"gather_axis", ATTR_INT}, {"quantize_axis", ATTR_INT},
                              {"has_block_axis", ATTR_INT}),
          .infer = gather_infer, .expand = gather_expand);
