#include "ir/ops/shape/concat.h"

#include "ir/ops/shared/arguments.h"
#include "ir/ops/shared/elements.h"

Shape concat_shape(const Shape *a, const Shape *b, int axis)
{
    Shape joined = *a;
    bool fits = a->rank == b->rank;
    for (int i = 0; fits && i < a->rank; i++) {
        int64_t left = a->dims[i], right = b->dims[i];
        fits = i == axis || left < 0 || right < 0 || left == right;
        joined.dims[i] = i == axis ? dim_add(left, right) : left < 0 && right >= 0 ? right : left;
    }
    require(fits, "cannot join %s and %s on axis %d", SHAPE_TEXT(a), SHAPE_TEXT(b), axis);
    return joined;
}

/* Copies a part into or out of its place, which is `offset` bytes into each row of the whole. */
static size_t move_part(const Tensor *whole, const Tensor *part, int axis, size_t offset, bool in)
{
    size_t rows = (size_t)shape_span(&whole->shape, 0, axis), bytes = tensor_bytes(part);
    if (bytes == 0)
        return offset;
    size_t pitch = tensor_bytes(whole) / rows, width = bytes / rows;
    for (size_t row = 0; row < rows; row++) {
        char *place = (char *)whole->data + row * pitch + offset;
        char *piece = (char *)part->data + row * width;
        stop_check(1 + (int64_t)width / 16);
        copy_item(in ? place : piece, 0, in ? piece : place, 0, width);
    }
    return offset + width;
}

void concat_parts(const Tensor *whole, const Tensor *const *parts, int64_t count, int axis)
{
    size_t offset = 0;
    for (int64_t i = 0; i < count; i++)
        offset = move_part(whole, parts[i], axis, offset, true);
}

void split_into_parts(const Tensor *whole, const Tensor *parts, int64_t count, int axis)
{
    size_t offset = 0;
    for (int64_t i = 0; i < count; i++)
        offset = move_part(whole, &parts[i], axis, offset, false);
}

static int axis_of(const Attrs *attrs, const Shape *shape)
{
    return axis_in(attr_int(attrs, "axis", 0), shape->rank);
}

static void concat_infer(const Infer *call)
{
    Shape *y = &call->results[0].shape;
    bool open = false;
    for (int i = 0; i < call->arg_count; i++) {
        require(call->args[i], "input %d is missing", i);
        const Shape *part = &call->args[i]->shape;
        if (part->rank == UNKNOWN_RANK) {
            open = true;
            continue;
        }
        int axis = axis_of(call->attrs, part);
        *y = y->rank == UNKNOWN_RANK ? *part : concat_shape(y, part, axis);
    }
    if (open && y->rank != UNKNOWN_RANK)
        y->dims[axis_of(call->attrs, y)] = UNKNOWN_DIM;
}

static void concat_eval(const Eval *call)
{
    const Tensor *y = &call->results[0];
    concat_parts(y, call->args, call->arg_count, axis_of(call->attrs, &y->shape));
}

static void concat_vjp(const Backward *call)
{
    int axis = axis_of(call->attrs, &call->dy[0]->type.shape);
    int64_t begin = 0;
    for (int i = 0; i < call->arg_count; i++) {
        int64_t end = begin + call->args[i]->type.shape.dims[axis];
        if (call->wanted[i])
            call->dx[i] = ir_slice(call->b, call->dy[0], axis, begin, end);
        begin = end;
    }
}

DEFINE_OP(Concat,
          .args = ARGS({"first", TENSOR_TYPES},
                       {"others", LIKE_ARG(0), ARG_OPTIONAL | ARG_VARIADIC}),
          .attrs = ATTR_SPECS({"axis", ATTR_INT, true}), .precision = EVAL_NATIVE,
          .infer = concat_infer, .eval = concat_eval, .vjp = concat_vjp, .cost = COST_BY_SHAPES);

void check_split_sizes(const Tensor *sizes, int64_t length)
{
    int64_t total = 0;
    for (int64_t i = 0, count = tensor_count(sizes); i < count; i++) {
        int64_t size = tensor_int(sizes, i);
        require(size >= 0, "'split' holds the negative size %" PRId64, size);
        total = checked_add(total, size);
    }
    require(length < 0 || total == length,
            "'split' adds up to %" PRId64 ", but the axis has %" PRId64 " elements", total, length);
}

/* With num_outputs the last part may be smaller. */
static int64_t even_part(const Infer *call, int64_t length, int index)
{
    if (length < 0)
        return UNKNOWN_DIM;
    int count = call->result_count;
    int64_t size = (length + count - 1) / count, last = length - size * (count - 1);
    require(last == size || (last >= 0 && attr_find(call->attrs, "num_outputs")),
            "cannot split %" PRId64 " elements into %d equal parts", length, count);
    return index == count - 1 ? last : size;
}

static void split_infer(const Infer *call)
{
    const Shape *x = &call->args[0]->shape;
    int64_t listed = call->args[1] ? infer_list_length(call, 1) : 0;
    int64_t parts = listed != 0 ? listed : attr_int(call->attrs, "num_outputs", call->result_count);
    require(listed < 0 || parts == call->result_count,
            "splits into %" PRId64 " parts, but has %d outputs", parts, call->result_count);
    if (x->rank == UNKNOWN_RANK)
        return;
    int axis = axis_of(call->attrs, x);
    const Tensor *sizes = listed > 0 ? call->args[1]->value : NULL;
    if (sizes)
        check_split_sizes(sizes, x->dims[axis]);
    for (int i = 0; i < call->result_count; i++) {
        call->results[i].shape = *x;
        call->results[i].shape.dims[axis] = sizes         ? tensor_int(sizes, i)
                                            : listed != 0 ? UNKNOWN_DIM
                                                          : even_part(call, x->dims[axis], i);
    }
}

static void split_eval(const Eval *call)
{
    const Tensor *x = call->args[0];
    split_into_parts(x, call->results, call->result_count, axis_of(call->attrs, &x->shape));
}

static void split_vjp(const Backward *call)
{
    Expr **parts = ARENA_NEW(call->b->arena, Expr *, call->result_count);
    for (int i = 0; i < call->result_count; i++) {
        const Type *type = &call->results[i]->type;
        parts[i] = call->dy[i] ? call->dy[i] : ir_full(call->b, type->dtype, &type->shape, 0);
    }
    call->dx[0] = ir_concat(call->b, parts, call->result_count,
                            axis_of(call->attrs, &call->args[0]->type.shape));
}

DEFINE_OP(Split, .args = ARGS({"input", TENSOR_TYPES}, {"split", INT64_ONLY, ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"axis", ATTR_INT}, {"num_outputs", ATTR_INT}),
          .max_results = ANY_RESULT_COUNT, .shape_args = ARG_BIT(1), .precision = EVAL_NATIVE,
          .infer = split_infer, .eval = split_eval, .vjp = split_vjp, .cost = COST_BY_SHAPES);
