/* Transpose, and the operators that are one, alone or between two Reshapes. */
#include "ir/ops/shape/transpose.h"

#include "ir/ops/shared/arguments.h"
#include "ir/value/strided.h"

void transpose_perm(const Attrs *attrs, int rank, int64_t perm[MAX_RANK])
{
    IntList given = int_list_attr(attrs, "perm");
    require(given.count == 0 || given.count == rank, "'perm' has %d entries for a rank of %d",
            given.count, rank);
    resolve_axes(&given, rank);
    for (int i = 0; i < rank; i++)
        perm[i] = given.count > 0 ? given.items[i] : rank - 1 - i;
}

Shape shape_permuted(const Shape *shape, const int64_t *perm)
{
    Shape result = *shape;
    for (int i = 0; i < shape->rank; i++)
        result.dims[i] = shape->dims[perm[i]];
    return result;
}

void transpose_into(const Tensor *to, const Tensor *from, const int64_t *perm)
{
    Shape dense = {from->shape.rank};
    shape_strides(&from->shape, dense.dims);
    Shape strides = shape_permuted(&dense, perm);
    strided_copy(&to->shape, dtype_size(to->dtype), to->data, NULL, from->data, strides.dims);
}

static void transpose_infer(const Infer *call)
{
    Shape x = call->args[0]->shape;
    if (x.rank == UNKNOWN_RANK) {
        int64_t listed = attr_ints(call->attrs, "perm").count;
        if (listed == 0)
            return;
        x = shape_of_rank(listed);
    }
    int64_t perm[MAX_RANK];
    transpose_perm(call->attrs, x.rank, perm);
    call->results[0].shape = shape_permuted(&x, perm);
}

static void transpose_eval(const Eval *call)
{
    int64_t perm[MAX_RANK];
    transpose_perm(call->attrs, call->args[0]->shape.rank, perm);
    transpose_into(&call->results[0], call->args[0], perm);
}

static void transpose_vjp(const Backward *call)
{
    int rank = call->args[0]->type.shape.rank;
    int64_t perm[MAX_RANK], inverse[MAX_RANK];
    transpose_perm(call->attrs, rank, perm);
    for (int i = 0; i < rank; i++)
        inverse[perm[i]] = i;
    call->dx[0] = ir_transpose(call->b, call->dy[0], inverse, rank);
}

DEFINE_OP(Transpose, .args = ARGS({"data", TENSOR_TYPES}), .attrs = ATTR_SPECS({"perm", ATTR_INTS}),
          .precision = EVAL_NATIVE, .infer = transpose_infer, .eval = transpose_eval,
          .vjp = transpose_vjp, .cost = COST_BY_SHAPES);

static int64_t block_size(const Attrs *attrs)
{
    int64_t block = attr_int(attrs, "blocksize", 0);
    require(block > 0, "'blocksize' must be positive, but is %" PRId64, block);
    return block;
}

static int64_t dim_in_blocks(int64_t dim, int64_t block)
{
    require(dim < 0 || dim % block == 0, "a size of %" PRId64 " is no multiple of %" PRId64, dim,
            block);
    return dim < 0 ? UNKNOWN_DIM : dim / block;
}

static bool channels_are_outermost(const Attrs *attrs)
{
    return ATTR_CHOICE(attrs, "mode", "DCR", "CRD") == 1;
}

static Shape spread_shape(const Shape *x, int64_t block)
{
    return SHAPE(x->dims[0], dim_in_blocks(x->dims[1], checked_mul(block, block)),
                 dim_mul(x->dims[2], block), dim_mul(x->dims[3], block));
}

static Shape stacked_shape(const Shape *x, int64_t block)
{
    return SHAPE(x->dims[0], dim_mul(x->dims[1], checked_mul(block, block)),
                 dim_in_blocks(x->dims[2], block), dim_in_blocks(x->dims[3], block));
}

static void regroup(const Expansion *call, Shape pieces, const int64_t *perm, const Shape *result)
{
    Builder *b = call->b;
    Expr *moved = ir_transpose(b, ir_reshape(b, call->args[0], &pieces), perm, pieces.rank);
    call->results[0] = ir_reshape(b, moved, result);
}

static void depth_to_space_infer(const Infer *call)
{
    Shape x = infer_shape_of_rank(call, 0, 4);
    channels_are_outermost(call->attrs);
    call->results[0].shape = spread_shape(&x, block_size(call->attrs));
}

static void depth_to_space_expand(const Expansion *call)
{
    const Shape *x = &call->args[0]->type.shape;
    int64_t block = block_size(call->attrs);
    Shape y = spread_shape(x, block);
    int64_t batch = y.dims[0], channels = y.dims[1], height = x->dims[2], width = x->dims[3];
    if (channels_are_outermost(call->attrs))
        regroup(call, SHAPE(batch, channels, block, block, height, width),
                (int64_t[]){0, 1, 4, 2, 5, 3}, &y);
    else
        regroup(call, SHAPE(batch, block, block, channels, height, width),
                (int64_t[]){0, 3, 4, 1, 5, 2}, &y);
}

DEFINE_OP(DepthToSpace, .args = ARGS({"input", TENSOR_TYPES}),
          .attrs = ATTR_SPECS({"blocksize", ATTR_INT, true}, {"mode", ATTR_STRING}),
          .infer = depth_to_space_infer, .expand = depth_to_space_expand);

static void space_to_depth_infer(const Infer *call)
{
    Shape x = infer_shape_of_rank(call, 0, 4);
    call->results[0].shape = stacked_shape(&x, block_size(call->attrs));
}

static void space_to_depth_expand(const Expansion *call)
{
    const Shape *x = &call->args[0]->type.shape;
    int64_t block = block_size(call->attrs);
    Shape y = stacked_shape(x, block);
    regroup(call, SHAPE(x->dims[0], x->dims[1], y.dims[2], block, y.dims[3], block),
            (int64_t[]){0, 3, 5, 1, 2, 4}, &y);
}

DEFINE_OP(SpaceToDepth, .args = ARGS({"input", TENSOR_TYPES}),
          .attrs = ATTR_SPECS({"blocksize", ATTR_INT, true}), .infer = space_to_depth_infer,
          .expand = space_to_depth_expand);

/* A Transpose that can be written down before the rank is known. */
static void move_axis_permutation(const Attrs *attrs, int rank, int64_t perm[MAX_RANK])
{
    int from = axis_in(attr_int(attrs, "from", 0), rank),
        to = axis_in(attr_int(attrs, "to", 0), rank);
    for (int axis = 0, other = 0; axis < rank; axis++) {
        other += other == from;
        perm[axis] = axis == to ? from : other++;
    }
}

static void infer_move_axis(const Infer *call)
{
    const Shape *x = &call->args[0]->shape;
    if (x->rank == UNKNOWN_RANK)
        return;
    int64_t perm[MAX_RANK];
    move_axis_permutation(call->attrs, x->rank, perm);
    call->results[0].shape = shape_permuted(x, perm);
}

static void expand_move_axis(const Expansion *call)
{
    int64_t perm[MAX_RANK];
    int rank = call->args[0]->type.shape.rank;
    move_axis_permutation(call->attrs, rank, perm);
    call->results[0] = ir_transpose(call->b, call->args[0], perm, rank);
}

DEFINE_OP(MoveAxis, .domain = DOMAIN_INTERNAL, .args = ARGS({"X", TENSOR_TYPES}),
          .attrs = ATTR_SPECS({"from", ATTR_INT, true}, {"to", ATTR_INT, true}),
          .precision = EVAL_NATIVE, .infer = infer_move_axis, .expand = expand_move_axis);
