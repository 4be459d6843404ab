/* Pad and CenterCropPad. */
#include "ir/ops/shape/pad.h"

#include <assert.h>

#include "ir/ops/shared/arguments.h"
#include "ir/ops/shared/elements.h"
#include "ir/ops/shared/gradient_rules.h"

enum { PADS = 1, CONSTANT, AXES };

static PadMode pad_mode(const Attrs *attrs)
{
    return (PadMode)ATTR_CHOICE(attrs, "mode", "constant", "reflect", "edge", "wrap");
}

static Padding resolve_padding(const Attrs *attrs, int rank, const Tensor *pads, const Tensor *axes)
{
    IntList amounts = int_list(pads, "pads");
    IntList padded = axes ? int_list(axes, "axes") : first_axes(rank);
    resolve_axes(&padded, rank);
    require(amounts.count == 2 * padded.count, "'pads' has %d entries for %d axes", amounts.count,
            padded.count);
    Padding padding = {pad_mode(attrs)};
    for (int i = 0; i < amounts.count; i++) {
        int64_t amount = amounts.items[i];
        require(amount >= -MAX_ELEMENTS && amount <= MAX_ELEMENTS,
                "'pads' holds %" PRId64 ", which is too large", amount);
        if (i < padded.count)
            padding.before[padded.items[i]] = amount;
        else
            padding.after[padded.items[i - padded.count]] = amount;
    }
    return padding;
}

bool padding_of_call(const Expr *call, Padding *padding)
{
    const Expr *axes = call_arg(call, AXES);
    const Tensor *pads = call->args[PADS]->type.value;
    int rank = call->args[0]->type.shape.rank;
    if (rank == UNKNOWN_RANK || !pads || (axes && !axes->type.value))
        return false;
    *padding = resolve_padding(call->attrs, rank, pads, axes ? axes->type.value : NULL);
    return true;
}

/* What cropping leaves of an axis. */
static int64_t kept_length(const Padding *padding, const Shape *x, int axis)
{
    return MAX(x->dims[axis] + MIN(padding->before[axis], 0) + MIN(padding->after[axis], 0), 0);
}

static void pad_infer(const Infer *call)
{
    const Shape *x = &call->args[0]->shape;
    Shape *y = &call->results[0].shape;
    pad_mode(call->attrs);
    infer_require_single(call, CONSTANT);
    *y = shape_like_rank(x);
    if (x->rank == UNKNOWN_RANK || !infer_shape_args_known(call))
        return;
    Padding padding =
        resolve_padding(call->attrs, x->rank, call->args[PADS]->value, value_of(call->args[AXES]));
    for (int i = 0; i < x->rank; i++) {
        int64_t added = padding.before[i] + padding.after[i];
        if (x->dims[i] < 0) {
            y->dims[i] = added == 0 ? x->dims[i] : UNKNOWN_DIM;
            continue;
        }
        y->dims[i] = x->dims[i] + added;
        require(y->dims[i] >= 0, "'pads' takes %" PRId64 " elements off axis %d of %s", -added, i,
                SHAPE_TEXT(x));
        require(padding.mode == PAD_CONSTANT || y->dims[i] == 0 || kept_length(&padding, x, i) > 0,
                "axis %d of %s has no elements to pad with", i, SHAPE_TEXT(x));
    }
}

/* Which of `length` elements a position outside them repeats. */
static int64_t repeated_position(PadMode mode, int64_t position, int64_t length)
{
    assert(length > 0);
    if (mode == PAD_EDGE || length == 1)
        return position < 0 ? 0 : length - 1;
    int64_t period = mode == PAD_WRAP ? length : 2 * (length - 1);
    position = (position % period + period) % period;
    return position < length ? position : period - position;
}

typedef struct {
    Padding padding;
    const Shape *x, *y;
    const void *constant;
    size_t size;
    int last_axis; /* none after it is padded */
    int64_t x_strides[MAX_RANK], y_strides[MAX_RANK];
} PadJob;

/* Writes the inside of one block, and then its borders from that. */
static void pad_block(const PadJob *job, int axis, const char *from, char *to)
{
    const Padding *padding = &job->padding;
    int64_t length = job->y->dims[axis], kept = kept_length(padding, job->x, axis);
    int64_t lead = MIN(MAX(padding->before[axis], 0), length);
    size_t from_pitch = (size_t)job->x_strides[axis] * job->size;
    size_t pitch = (size_t)job->y_strides[axis] * job->size;
    char *inside = to + (size_t)lead * pitch;
    stop_check(length);
    if (kept > 0)
        from += (size_t)MAX(-padding->before[axis], 0) * from_pitch;
    if (axis == job->last_axis)
        memcpy(inside, from, (size_t)kept * pitch);
    else
        for (int64_t i = 0; i < kept; i++)
            pad_block(job, axis + 1, from + (size_t)i * from_pitch, inside + (size_t)i * pitch);

    if (padding->mode == PAD_CONSTANT) {
        fill_elements(to, job->constant, job->size, lead * job->y_strides[axis]);
        fill_elements(inside + (size_t)kept * pitch, job->constant, job->size,
                      (length - lead - kept) * job->y_strides[axis]);
        return;
    }
    for (int64_t i = 0; i < lead; i++)
        copy_item(to, i, inside, repeated_position(padding->mode, i - lead, kept), pitch);
    for (int64_t i = lead + kept; i < length; i++)
        copy_item(to, i, inside, repeated_position(padding->mode, i - lead, kept), pitch);
}

static void pad_eval(const Eval *call)
{
    const Tensor *x = call->args[0], *y = &call->results[0];
    PadJob job = {
        .padding = resolve_padding(call->attrs, x->shape.rank, call->args[PADS], call->args[AXES]),
        .x = &x->shape,
        .y = &y->shape,
        .constant = call->args[CONSTANT] ? call->args[CONSTANT]->data : NULL,
        .size = dtype_size(x->dtype),
        .last_axis = -1};
    for (int i = 0; i < x->shape.rank; i++)
        if (job.padding.before[i] != 0 || job.padding.after[i] != 0)
            job.last_axis = i;
    shape_strides(&x->shape, job.x_strides);
    shape_strides(&y->shape, job.y_strides);
    if (tensor_count(x) == 0)
        fill_elements(y->data, job.constant, job.size, tensor_count(y));
    else if (job.last_axis < 0)
        eval_copy_first(call);
    else
        pad_block(&job, 0, x->data, y->data);
}

static void pad_vjp(const Backward *call)
{
    Builder *b = call->b;
    Expr *dy = call->dy[0], *pads = call->args[PADS], *axes = call->args[AXES];
    const Shape *x = &call->args[0]->type.shape;
    if (pad_mode(call->attrs) != PAD_CONSTANT) {
        Expr *places = CALL_WITH(b, Pad, call->attrs, ir_positions(b, x), pads, NULL, axes);
        call->dx[0] = ir_sum_by_position(b, dy, places, x);
        return;
    }
    if (call->wanted[0])
        call->dx[0] = CALL(b, Pad, dy, CALL(b, Neg, pads), NULL, axes);
    if (call->args[CONSTANT] && call->wanted[CONSTANT]) {
        Expr *border =
            CALL(b, Pad, ir_full(b, dy->type.dtype, x, 0), pads, ir_scalar_like(b, dy, 1), axes);
        Expr *sum = ir_sum_to(b, CALL(b, Mul, dy, border), &SCALAR_SHAPE);
        call->dx[CONSTANT] = ir_reshape(b, sum, &call->args[CONSTANT]->type.shape);
    }
}

DEFINE_OP(Pad,
          .args = ARGS({"data", TENSOR_TYPES}, {"pads", INT64_ONLY},
                       {"constant_value", LIKE_ARG(0), ARG_OPTIONAL},
                       {"axes", INDEX_TYPES, ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"mode", ATTR_STRING}), .shape_args = ARG_BIT(PADS) | ARG_BIT(AXES),
          .precision = EVAL_NATIVE, .infer = pad_infer, .eval = pad_eval, .vjp = pad_vjp,
          .cost = COST_BY_SHAPES);

static IntList centered_axes(const Attrs *attrs, int rank)
{
    IntList axes = attr_find(attrs, "axes") ? int_list_attr(attrs, "axes") : first_axes(rank);
    resolve_axes(&axes, rank);
    return axes;
}

static void center_crop_pad_infer(const Infer *call)
{
    const Shape *x = &call->args[0]->shape;
    Shape asked = infer_listed_shape(call, 1);
    if (x->rank == UNKNOWN_RANK)
        return;
    IntList axes = centered_axes(call->attrs, x->rank);
    if (asked.rank == UNKNOWN_RANK)
        asked = shape_of_rank(axes.count);
    require(asked.rank == axes.count, "'shape' has %d entries for %d axes", asked.rank, axes.count);
    call->results[0].shape = *x;
    for (int i = 0; i < axes.count; i++)
        call->results[0].shape.dims[axes.items[i]] = asked.dims[i];
}

/* Integer division rounds toward zero, which leaves the odd element at the end both ways. */
static void center_crop_pad_expand(const Expansion *call)
{
    Builder *b = call->b;
    const Shape *x = &call->args[0]->type.shape;
    IntList axes = centered_axes(call->attrs, x->rank);
    int64_t sizes[MAX_RANK];
    for (int i = 0; i < axes.count; i++)
        sizes[i] = x->dims[axes.items[i]];
    Expr *added = CALL(b, Sub, ir_cast(b, call->args[1], DT_I64), ir_ints(b, sizes, axes.count));
    Expr *before = CALL(b, Div, added, ir_scalar(b, DT_I64, 2));
    Expr *halves[] = {before, CALL(b, Sub, added, before)};
    call->results[0] = CALL(b, Pad, call->args[0], ir_concat(b, halves, 2, 0), NULL,
                            ir_ints(b, axes.items, axes.count));
}

DEFINE_OP(CenterCropPad, .args = ARGS({"input_data", TENSOR_TYPES}, {"shape", INDEX_TYPES}),
          .attrs = ATTR_SPECS({"axes", ATTR_INTS}), .shape_args = ARG_BIT(1),
          .infer = center_crop_pad_infer, .expand = center_crop_pad_expand);
