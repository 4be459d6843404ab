/* Moves the channels of images last, where the window operators' kernels want them.
 *
 * A window operator becomes its twin between two transposes. The second of those sinks through
 * whatever does not mind the order of axes, until it cancels against the next twin's first, or
 * against one of the model's own. */
#include <string.h>

#include "ir/ops/math/reduce.h"
#include "ir/ops/nn/channels_last.h"
#include "ir/ops/shape/pad.h"
#include "ir/ops/shape/slice.h"
#include "ir/ops/shape/transpose.h"
#include "ir/passes/pass.h"

enum { MIN_IMAGE_RANK = 3, MAX_IMAGE_RANK = 5 };

typedef struct {
    Builder *b;
    Arena *scratch;
    Map last; /* from a value to the same with its channels last, where that was made */
    Map sunk; /* likewise, for values that are computed in that layout */
} Layout;

static int rank_of(const Expr *e)
{
    return e->type.shape.rank;
}

static bool is_image(const Type *type)
{
    return dtype_in(type->dtype, TENSOR_TYPES) && type->shape.rank >= MIN_IMAGE_RANK &&
           type->shape.rank <= MAX_IMAGE_RANK && shape_count(&type->shape) > 0;
}

static int axis_when_last(int axis, int rank)
{
    int64_t perm[MAX_RANK];
    perm_to_channels_first(rank, perm);
    return (int)perm[axis];
}

/* One Transpose of what x transposes, or a Reshape where no element moves. */
static Expr *transposed(Builder *b, Expr *x, const int64_t *order)
{
    int rank = rank_of(x);
    int64_t perm[MAX_RANK];
    memcpy(perm, order, (size_t)rank * sizeof *perm);
    for (; is_call(x, OP(Transpose)); x = x->args[0]) {
        int64_t inner[MAX_RANK];
        transpose_perm(x->attrs, rank, inner);
        for (int i = 0; i < rank; i++)
            perm[i] = inner[perm[i]];
    }
    Shape shape = {rank};
    bool moves = false;
    for (int64_t i = 0, previous = -1; i < rank; i++) {
        shape.dims[i] = x->type.shape.dims[perm[i]];
        if (shape.dims[i] != 1) {
            moves |= perm[i] < previous;
            previous = perm[i];
        }
    }
    return moves ? ir_transpose(b, x, perm, rank) : ir_reshape(b, x, &shape);
}

static Shape padded_to_rank(const Shape *shape, int rank)
{
    Shape padded = {rank};
    for (int i = 0, missing = rank - shape->rank; i < rank; i++)
        padded.dims[i] = i < missing ? 1 : shape->dims[i - missing];
    return padded;
}

/* `e`, broadcast to `rank`, with its channels last. */
static Expr *as_last(Layout *layout, Expr *e, int rank)
{
    Builder *b = layout->b;
    Expr *last = rank == rank_of(e) ? map_get(&layout->last, e) : NULL;
    if (last)
        return last;
    Expr *unexpanded = is_call(e, OP(Expand)) ? e->args[0] : e;
    Shape shape = padded_to_rank(&unexpanded->type.shape, rank);
    int64_t perm[MAX_RANK];
    perm_to_channels_last(rank, perm);
    last = transposed(b, ir_reshape(b, unexpanded, &shape), perm);
    if (unexpanded != e) {
        shape = padded_to_rank(&e->type.shape, rank);
        shape = shape_channels_last(&shape);
        last = ir_broadcast_to(b, last, &shape);
    }
    if (rank == rank_of(e))
        map_put(layout->scratch, &layout->last, e, last);
    return last;
}

static void note_sunk(Layout *layout, const Expr *first, Expr *last)
{
    map_put(layout->scratch, &layout->last, first, last);
    map_put(layout->scratch, &layout->sunk, first, last);
}

/* Stands for the value that `last` holds, in the model's layout. It is dropped if all its users
 * take `last` instead. Being always a new Transpose, it can be told from `last`. */
static Expr *as_first(Layout *layout, Expr *last)
{
    Builder *b = layout->b;
    int64_t perm[MAX_RANK];
    perm_to_channels_first(rank_of(last), perm);
    Expr *first = CALL_WITH(b, Transpose, ATTRS(b, INTS_ATTR("perm", perm, rank_of(last))), last);
    note_sunk(layout, first, last);
    return first;
}

/* As as_first, for a new Call that computes `e`. */
static Expr *in_place_of(Layout *layout, const Expr *e, Expr *last)
{
    if (!last->name && last->kind == EXPR_CALL)
        last->name = e->name;
    return as_first(layout, last);
}

static Expr *sunk_input(const Layout *layout, const Expr *e)
{
    return e ? map_get(&layout->sunk, e) : NULL;
}

/* If `x` is zeros around the spatial axes of another value, adds them to the window's pads. */
static Expr *without_zero_pad(Expr *x, bool is_last, Window *window)
{
    Padding padding;
    double value = 0;
    if (!is_call(x, OP(Pad)) || !is_image(&x->args[0]->type) || !padding_of_call(x, &padding) ||
        padding.mode != PAD_CONSTANT || (call_arg(x, 2) && !is_known_scalar(x->args[2], &value)) ||
        value != 0)
        return x;
    Window wider = *window;
    for (int i = 0; i < rank_of(x); i++) {
        int at = is_last ? axis_when_last(i, rank_of(x)) : i;
        int64_t before = padding.before[at], after = padding.after[at];
        if (before < 0 || after < 0 || (i < 2 && before + after > 0))
            return x;
        if (i < 2)
            continue;
        WindowAxis *axis = &wider.axes[i - 2];
        axis->pad_begin += before;
        axis->pad_end += after;
        if (MAX(axis->pad_begin, axis->pad_end) > MAX_WINDOW_ATTR)
            return x;
    }
    *window = wider;
    return x->args[0];
}

static Expr *conv_to_twin(Layout *layout, Expr *e)
{
    Builder *b = layout->b;
    Window window = window_in_any_layout(e);
    Expr *x = as_last(layout, without_zero_pad(e->args[0], false, &window), rank_of(e));
    x = without_zero_pad(x, true, &window);
    return CALL_WITH(b, ConvChannelsLast, window_attrs(b, &window), x, e->args[1]);
}

/* These are their own twins, by an attribute. */
static bool is_integer_conv(const Expr *e)
{
    return is_call(e, OP(QLinearConv)) || is_call(e, OP(ConvInteger));
}

static bool has_twin(const Expr *e)
{
    if (is_integer_conv(e))
        return !attr_int(e->attrs, "channels_last", 0) && is_image(&e->type) &&
               is_image(&e->args[0]->type);
    const ChannelsLastOp *pair = e->kind == EXPR_CALL ? channels_last_op(e->op) : NULL;
    return pair && e->op == pair->original && e->type.dtype == DT_F32 && is_image(&e->type) &&
           is_image(&e->args[0]->type);
}

static Expr *to_twin(Layout *layout, Expr *e)
{
    if (e->op == OP(Conv))
        return conv_to_twin(layout, e);
    const ChannelsLastOp *pair = channels_last_op(e->op);
    Expr *args[2];
    for (int i = 0; i < e->arg_count; i++)
        args[i] = i < pair->image_count ? as_last(layout, e->args[i], rank_of(e)) : e->args[i];
    return ir_call(layout->b, pair->twin, e->attrs, args, e->arg_count, 1);
}

/* The same operator on the same arguments, the first `count` of which have their channels last. */
static Expr *call_on_last(Layout *layout, const Expr *e, const Attrs *attrs, int count)
{
    int rank = result_type(e, 0)->shape.rank;
    Expr **args = arena_copy(layout->scratch, e->args, (size_t)e->arg_count, sizeof(Expr *));
    for (int i = 0; i < count; i++)
        if (args[i] && (shape_count(&args[i]->type.shape) != 1 || rank_of(args[i]) == rank))
            args[i] = as_last(layout, args[i], rank);
    return ir_call(layout->b, e->op, attrs, args, e->arg_count, result_count(e));
}

/* Follows the layout of an argument as large as the result, or of the largest if none is. */
static Expr *sink_elementwise(Layout *layout, Expr *e)
{
    int64_t largest = 0, largest_sunk = 0;
    for (int i = 0; i < e->arg_count; i++) {
        int64_t count = e->args[i] ? shape_count(&e->args[i]->type.shape) : 0;
        largest = MAX(largest, count);
        if (sunk_input(layout, e->args[i]) && rank_of(e->args[i]) == rank_of(e))
            largest_sunk = MAX(largest_sunk, count);
    }
    return largest_sunk == largest ? call_on_last(layout, e, e->attrs, e->arg_count) : NULL;
}

static Expr *sink_along_axis(Layout *layout, Expr *e, int64_t default_axis, int count)
{
    int rank = rank_of(e->args[0]);
    int axis = axis_when_last(axis_in(attr_int(e->attrs, "axis", default_axis), rank), rank);
    return call_on_last(layout, e, ATTRS_WITH(layout->b, e->attrs, INT_ATTR("axis", axis)), count);
}

static Expr *sink_concat(Layout *layout, Expr *e)
{
    int64_t sunk = 0;
    for (int i = 0; i < e->arg_count; i++)
        if (sunk_input(layout, e->args[i]))
            sunk += shape_count(&e->args[i]->type.shape);
    return 2 * sunk >= shape_count(&e->type.shape) ? sink_along_axis(layout, e, 0, e->arg_count)
                                                   : NULL;
}

/* An `axes` argument that lists where each of the model's axes went. */
static Expr *moved_axes(Builder *b, int rank)
{
    int64_t perm[MAX_RANK];
    perm_to_channels_first(rank, perm);
    return ir_ints(b, perm, rank);
}

static Expr *sink_slice(Builder *b, Expr *e, Expr *x)
{
    SliceBox box;
    int rank = rank_of(e);
    int64_t ends[MAX_RANK];
    if (!slice_of_call(e, &box))
        return NULL;
    for (int i = 0; i < rank; i++) {
        ends[i] = box.start[i] + (box.shape.dims[i] - 1) * box.step[i] + (box.step[i] > 0 ? 1 : -1);
        if (ends[i] < 0)
            ends[i] = INT64_MIN;
    }
    return CALL(b, Slice, x, ir_ints(b, box.start, rank), ir_ints(b, ends, rank),
                moved_axes(b, rank), ir_ints(b, box.step, rank));
}

static Expr *sink_pad(Builder *b, Expr *e, Expr *x)
{
    Padding padding;
    int rank = rank_of(e);
    int64_t pads[2 * MAX_RANK];
    if (!padding_of_call(e, &padding))
        return NULL;
    for (int i = 0; i < rank; i++) {
        pads[i] = padding.before[i];
        pads[rank + i] = padding.after[i];
    }
    return CALL_WITH(b, Pad, e->attrs, x, ir_ints(b, pads, 2 * (int64_t)rank), call_arg(e, 2),
                     moved_axes(b, rank));
}

/* Its scales, sizes and region are listed by `axes`, so only that need change. */
static Expr *sink_resize(Layout *layout, Expr *e)
{
    int rank = rank_of(e);
    Ints given = attr_ints(e->attrs, "axes");
    int64_t axes[MAX_RANK], count = given.items ? given.count : rank;
    for (int i = 0; i < count; i++)
        axes[i] = axis_when_last(given.items ? axis_in(given.items[i], rank) : i, rank);
    return call_on_last(layout, e, ATTRS_WITH(layout->b, e->attrs, INTS_ATTR("axes", axes, count)),
                        1);
}

/* Between shapes with the same batch and channels, only the spatial axes are regrouped. */
static Expr *sink_view(Builder *b, Expr *e, Expr *x)
{
    const Shape *from = &e->args[0]->type.shape, *to = &e->type.shape;
    if (from->dims[0] != to->dims[0] || from->dims[1] != to->dims[1])
        return NULL;
    Shape shape = shape_channels_last(to);
    return ir_reshape(b, x, &shape);
}

/* Channels that are split into groups, exchanged and joined again, as in a channel shuffle. */
static Expr *sink_shuffle(Layout *layout, Expr *e)
{
    Expr *swap = e->args[0];
    if (!is_call(swap, OP(Transpose)) || !is_call(swap->args[0], OP(Reshape)))
        return NULL;
    Expr *split = swap->args[0], *x = sunk_input(layout, split->args[0]);
    int rank = rank_of(e);
    if (!x || !shape_equal(&split->args[0]->type.shape, &e->type.shape) || rank_of(split) < 3 ||
        split->type.shape.dims[0] != e->type.shape.dims[0] ||
        shape_span(&split->type.shape, 1, 3) != e->type.shape.dims[1])
        return NULL;
    int64_t perm[MAX_RANK];
    transpose_perm(swap->attrs, rank_of(split), perm);
    for (int i = 0; i < rank_of(split); i++)
        if (perm[i] != (i == 1 || i == 2 ? 3 - i : i))
            return NULL;
    const int64_t *dims = split->type.shape.dims;
    Expr *groups =
        ir_reshape(layout->b, x, &SHAPE(shape_span(&x->type.shape, 0, rank - 1), dims[1], dims[2]));
    return ir_reshape(layout->b, ir_transpose(layout->b, groups, (int64_t[]){0, 2, 1}, 3),
                      &x->type.shape);
}

/* A large image is averaged line by line first, so that threads can share it as they made it. */
static Expr *spatial_mean(Builder *b, Expr *x)
{
    int rank = rank_of(x);
    const Shape *shape = &x->type.shape;
    if (rank > MIN_IMAGE_RANK && shape_span(shape, 1, rank - 1) > shape->dims[rank - 1]) {
        Shape line = *shape;
        line.dims[1] = 1;
        x = CALL_WITH(b, AveragePoolChannelsLast,
                      ATTRS(b, INTS_ATTR("kernel_shape", line.dims + 1, rank - 2)), x);
    }
    return CALL_WITH(b, AveragePoolChannelsLast,
                     ATTRS(b, INTS_ATTR("kernel_shape", x->type.shape.dims + 1, rank - 2)), x);
}

static bool is_reduction(const Op *op)
{
    return op == OP(ReduceMean) || op == OP(ReduceSum) || op == OP(ReduceMax) ||
           op == OP(ReduceMin) || op == OP(GlobalAveragePool);
}

/* Returns a replacement in the model's layout, as axes may be dropped. */
static Expr *sink_reduction(Layout *layout, Expr *e, Expr *x)
{
    int rank = rank_of(x);
    Expr *list = call_arg(e, 1);
    if (list && !list->type.value)
        return e;
    bool is_global = e->op == OP(GlobalAveragePool);
    unsigned spatial = (1U << rank) - (1U << 2), moved = 0;
    unsigned axes =
        is_global ? spatial : reduced_axes(e->attrs, list ? list->type.value : NULL, rank);
    if (axes == 0)
        return e;
    for (int i = 0; i < rank; i++)
        moved |= (axes >> i & 1) << axis_when_last(i, rank);
    const Op *op = is_global ? OP(ReduceMean) : e->op;
    Expr *last = op == OP(ReduceMean) && axes == spatial && x->type.dtype == DT_F32 &&
                         shape_count(&x->type.shape) <= MAX_WINDOW_ATTR
                     ? spatial_mean(layout->b, x)
                     : ir_reduce(layout->b, op, x, moved, true);
    if (rank_of(e) == rank)
        return in_place_of(layout, e, last);
    return ir_reshape(layout->b, as_first(layout, last), &e->type.shape);
}

/* A Transpose of the model's own either ends a run of channels-last values or starts one. */
static Expr *merge_transpose(Layout *layout, Expr *e)
{
    int64_t perm[MAX_RANK], to_first[MAX_RANK];
    int rank = rank_of(e);
    transpose_perm(e->attrs, rank, perm);
    if (sunk_input(layout, e->args[0]))
        return transposed(layout->b, e->args[0], perm);
    perm_to_channels_first(rank, to_first);
    if (rank > MIN_IMAGE_RANK && memcmp(perm, to_first, (size_t)rank * sizeof *perm) == 0)
        return as_first(layout, e->args[0]);
    return e;
}

/* The value of `e` with its channels last, or NULL if it is better left as it is. */
static Expr *computed_last(Layout *layout, Expr *e)
{
    if (has_twin(e) && is_integer_conv(e))
        return call_on_last(layout, e,
                            ATTRS_WITH(layout->b, e->attrs, INT_ATTR("channels_last", 1)), 1);
    if (has_twin(e))
        return to_twin(layout, e);
    if (e->op->fusion == FUSE_ELEMENTWISE)
        return sink_elementwise(layout, e);
    if (e->op == OP(Concat))
        return sink_concat(layout, e);
    Expr *x = sunk_input(layout, call_arg(e, 0));
    if (!x)
        return e->op == OP(Reshape) ? sink_shuffle(layout, e) : NULL;
    if (e->op->fusion == FUSE_VIEW)
        return sink_view(layout->b, e, x);
    if (e->op == OP(Slice))
        return sink_slice(layout->b, e, x);
    if (e->op == OP(Pad))
        return sink_pad(layout->b, e, x);
    if (e->op == OP(Resize))
        return sink_resize(layout, e);
    if ((e->op == OP(QuantizeLinear) || e->op == OP(DequantizeLinear)) &&
        shape_count(&e->args[1]->type.shape) == 1 && !attr_int(e->attrs, "block_size", 0))
        return call_on_last(layout, e, e->attrs, 1);
    if (e->op == OP(Expand) && rank_of(e) == rank_of(x))
        return as_last(layout, e, rank_of(e));
    if (e->op == OP(Softmax) && axis_in(attr_int(e->attrs, "axis", -1), rank_of(e)) == 1)
        return sink_along_axis(layout, e, -1, 1);
    return NULL;
}

/* The parts of a Split are replaced one by one, and share the new Call. */
static Expr *sink_part(Layout *layout, Expr *e)
{
    Expr *split = e->args[0];
    if (!is_call(split, OP(Split)) || !is_image(&e->type) || !sunk_input(layout, split->args[0]))
        return e;
    Expr *last = map_get(&layout->last, split);
    if (!last) {
        last = sink_along_axis(layout, split, 0, 1);
        map_put(layout->scratch, &layout->last, split, last);
    }
    return in_place_of(layout, e, ir_result(layout->b, last, e->index));
}

static Expr *rewrite_layout(Rewriter *r, Expr *e)
{
    Layout *layout = r->context;
    layout->scratch = r->scratch;
    if (e->kind == EXPR_TUPLE_GET_ITEM)
        return sink_part(layout, e);
    if (e->kind != EXPR_CALL)
        return e;
    if (is_reduction(e->op) && sunk_input(layout, e->args[0]))
        return sink_reduction(layout, e, sunk_input(layout, e->args[0]));
    if (!is_image(&e->type))
        return e;
    if (e->op == OP(Transpose))
        return merge_transpose(layout, e);
    Expr *last = computed_last(layout, e);
    return last ? in_place_of(layout, e, last) : e;
}

static Expr *run_layout(PassContext *context, Expr *function)
{
    bool has_images = false;
    for (int i = 0; i < context->walk.order.count && !has_images; i++)
        has_images = has_twin(context->walk.order.items[i]);
    if (!has_images)
        return function;
    return ir_rewrite(context->b, &context->walk, rewrite_layout, &(Layout){context->b});
}

const Pass pass_layout = {.name = "layout", .level = 3, .run = run_layout};
