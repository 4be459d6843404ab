/* Each twin's meaning is its original's, between two transposes. */
#include "ir/ops/nn/channels_last.h"

#include "ir/graph/evaluate.h"
#include "ir/ops/shape/transpose.h"
#include "ir/ops/shared/gradient_rules.h"

enum { MOST_ARGS = 2 };

void perm_to_channels_last(int rank, int64_t perm[MAX_RANK])
{
    for (int i = 0; i < rank; i++)
        perm[i] = i == 0 ? 0 : i == rank - 1 ? 1 : i + 1;
}

void perm_to_channels_first(int rank, int64_t perm[MAX_RANK])
{
    for (int i = 0; i < rank; i++)
        perm[i] = i == 0 ? 0 : i == 1 ? rank - 1 : i - 1;
}

typedef void (*Permutation)(int rank, int64_t perm[MAX_RANK]);

static Shape permuted(const Shape *shape, Permutation permutation)
{
    int64_t perm[MAX_RANK];
    permutation(shape->rank, perm);
    return shape_permuted(shape, perm);
}

Shape shape_channels_last(const Shape *shape)
{
    return permuted(shape, perm_to_channels_last);
}

Shape shape_channels_first(const Shape *shape)
{
    return permuted(shape, perm_to_channels_first);
}

static void copy_permuted(const Tensor *to, const Tensor *from, Permutation permutation)
{
    int64_t perm[MAX_RANK];
    permutation(from->shape.rank, perm);
    transpose_into(to, from, perm);
}

static void twin_infer(const Infer *call)
{
    const ChannelsLastOp *pair = channels_last_op(call->op);
    Type types[MOST_ARGS];
    const Type *args[MOST_ARGS] = {0};
    for (int i = 0; i < call->arg_count; i++) {
        Shape shape = call->args[i]->shape;
        types[i] =
            tensor_type(DT_F32, i < pair->image_count ? shape_channels_first(&shape) : shape);
        args[i] = &types[i];
    }
    Infer original = *call;
    original.op = pair->original;
    original.args = args;
    original.op->infer(&original);
    call->results[0].shape = shape_channels_last(&call->results[0].shape);
}

static void twin_eval(const Eval *call)
{
    const ChannelsLastOp *pair = channels_last_op(call->op);
    Tensor images[MOST_ARGS];
    const Tensor *args[MOST_ARGS] = {0};
    for (int i = 0; i < call->arg_count; i++) {
        args[i] = call->args[i];
        if (i >= pair->image_count)
            continue;
        Shape shape = shape_channels_first(&args[i]->shape);
        images[i] = tensor_new(call->host->scratch, DT_F32, &shape);
        copy_permuted(&images[i], args[i], perm_to_channels_first);
        args[i] = &images[i];
    }
    Shape shape = shape_channels_first(&call->results[0].shape);
    Tensor result = tensor_new(call->host->scratch, DT_F32, &shape);
    Eval original = *call;
    original.op = pair->original;
    original.args = args;
    original.results = &result;
    op_evaluate(&original);
    copy_permuted(&call->results[0], &result, perm_to_channels_last);
}

#define F32 DT_SET(DT_F32)
#define DEFINE_TWIN(id, fusion_class, arg_specs, ...)                                        \
    extern const Op op_##id;                                                                 \
    DEFINE_OP(id##ChannelsLast, .domain = DOMAIN_INTERNAL, .args = arg_specs,                \
              .attrs = ATTR_SPECS(__VA_ARGS__), .fusion = fusion_class, .infer = twin_infer, \
              .eval = twin_eval)
#define POOLING_ATTRS                                                      \
    SLIDING_ATTRS, {"auto_pad", ATTR_STRING}, {"kernel_shape", ATTR_INTS}, \
        {"ceil_mode", ATTR_INT}, {"storage_order", ATTR_INT},              \
    {                                                                      \
        "count_include_pad", ATTR_INT                                      \
    }

DEFINE_TWIN(Conv, FUSE_ANCHOR, ARGS({"X", F32}, {"W", F32}), CONV_ATTRS);
DEFINE_TWIN(ConvTranspose, FUSE_ANCHOR, ARGS({"X", F32}, {"W", F32}), CONV_ATTRS,
            {"output_padding", ATTR_INTS}, {"output_shape", ATTR_INTS});
DEFINE_TWIN(MaxPool, FUSE_OPAQUE, ARGS({"X", F32}), POOLING_ATTRS);
DEFINE_TWIN(AveragePool, FUSE_OPAQUE, ARGS({"X", F32}), POOLING_ATTRS);
DEFINE_TWIN(SumPool, FUSE_OPAQUE, ARGS({"X", F32}), POOLING_ATTRS);
DEFINE_TWIN(MaxPoolGrad, FUSE_OPAQUE, ARGS({"X", F32}, {"dY", F32}), POOLING_ATTRS);
DEFINE_TWIN(AveragePoolGrad, FUSE_OPAQUE, ARGS({"dY", F32}), POOLING_ATTRS, {"sum", ATTR_INT},
            RESULT_SHAPE_ATTR);

#define PAIR(id, images)                         \
    {                                            \
        &op_##id, &op_##id##ChannelsLast, images \
    }

const ChannelsLastOp *channels_last_op(const Op *op)
{
    static const ChannelsLastOp pairs[] = {
        PAIR(Conv, 1),    PAIR(ConvTranspose, 1), PAIR(MaxPool, 1),         PAIR(AveragePool, 1),
        PAIR(SumPool, 1), PAIR(MaxPoolGrad, 2),   PAIR(AveragePoolGrad, 1),
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        if (pairs[i].original == op || pairs[i].twin == op)
            return &pairs[i];
    return NULL;
}

Window window_in_any_layout(const Expr *call)
{
    const ChannelsLastOp *pair = channels_last_op(call->op);
    const Op *op = pair->original;
    Shape x = op == OP(AveragePoolGrad) ? call->type.shape : call->args[0]->type.shape;
    if (call->op == pair->twin)
        x = shape_channels_first(&x);
    if (op == OP(Conv))
        return window_of_conv(call->attrs, &x, &call->args[1]->type.shape);
    if (op == OP(ConvTranspose))
        return window_of_conv_transpose(call->attrs, &x, &call->args[1]->type.shape);
    return window_of_pool(call->attrs, &x);
}
