#include "ir/ops/movement.h"

#include "ir/convert.h"

static IntList list_of_length(int64_t count, const char *name)
{
    IntList list = {0};
    require(count <= (int64_t)COUNT_OF(list.items),
            "'%s' has %" PRId64 " entries, but a tensor has at most %d axes", name, count,
            MAX_RANK);
    list.count = (int)count;
    return list;
}

IntList int_list(const Tensor *tensor, const char *name)
{
    IntList list = list_of_length(tensor ? tensor_count(tensor) : 0, name);
    for (int i = 0; i < list.count; i++)
        list.items[i] = tensor_int(tensor, i);
    return list;
}

IntList int_list_attr(const Attrs *attrs, const char *name)
{
    Ints ints = attr_ints(attrs, name);
    IntList list = list_of_length(ints.count, name);
    for (int i = 0; i < list.count; i++)
        list.items[i] = ints.items[i];
    return list;
}

unsigned resolve_axes(IntList *axes, int rank)
{
    unsigned seen = 0;
    for (int i = 0; i < axes->count; i++) {
        int axis = axis_in(axes->items[i], rank);
        require(!(seen >> axis & 1), "axis %d is listed twice", axis);
        seen |= 1u << axis;
        axes->items[i] = axis;
    }
    return seen;
}

IntList first_axes(int count)
{
    IntList axes = {count};
    for (int i = 0; i < count; i++)
        axes.items[i] = i;
    return axes;
}

int64_t infer_list_length(const Infer *call, int arg)
{
    const Shape *shape = &call->args[arg]->shape;
    require(shape->rank <= 1, "'%s' must be a vector, but has the shape %s",
            call->op->args[arg].name, SHAPE_TEXT(shape));
    return shape->rank == UNKNOWN_RANK ? UNKNOWN_DIM : shape_count(shape);
}

Shape infer_listed_shape(const Infer *call, int arg)
{
    int64_t rank = infer_list_length(call, arg);
    if (rank < 0)
        return UNKNOWN_SHAPE;
    Shape shape = shape_of_rank(rank);
    const Tensor *value = call->args[arg]->value;
    for (int i = 0; value && i < shape.rank; i++) {
        shape.dims[i] = tensor_int(value, i);
        require(shape.dims[i] >= 0, "'%s' holds the negative size %" PRId64,
                call->op->args[arg].name, shape.dims[i]);
    }
    return shape;
}

void infer_require_single(const Infer *call, int arg)
{
    const Type *type = call->args[arg];
    for (int i = 0; type && i < type->shape.rank; i++)
        require(type->shape.dims[i] < 0 || type->shape.dims[i] == 1,
                "'%s' must be one element, but has the shape %s", call->op->args[arg].name,
                SHAPE_TEXT(&type->shape));
}

void infer_require_min_rank(const Infer *call, int arg, int rank)
{
    const Shape *shape = &call->args[arg]->shape;
    require(shape->rank == UNKNOWN_RANK || shape->rank >= rank,
            "'%s' must have a rank of at least %d, but has the shape %s", call->op->args[arg].name,
            rank, SHAPE_TEXT(shape));
}

Shape infer_shape_of_rank(const Infer *call, int arg, int rank)
{
    infer_require_rank(call, arg, rank);
    return call->args[arg]->shape.rank == rank ? call->args[arg]->shape : shape_of_rank(rank);
}

void infer_require_shape(const Infer *call, int arg, Shape expected)
{
    const Type *type = call->args[arg];
    require(!type || shape_compatible(&type->shape, &expected),
            "'%s' has the shape %s, expected %s", call->op->args[arg].name,
            SHAPE_TEXT(&type->shape), SHAPE_TEXT(&expected));
}

void infer_set_ints(const Infer *call, const int64_t *numbers)
{
    Tensor *value = ARENA_NEW(call->arena, Tensor, 1);
    *value = tensor_new(call->arena, call->results[0].dtype, &call->results[0].shape);
    convert_elements(value->dtype, value->data, DT_I64, numbers, tensor_count(value));
    call->results[0].value = value;
}

bool infer_shape_args_known(const Infer *call)
{
    for (int i = 0; i < call->arg_count; i++)
        if ((call->op->shape_args & ARG_BIT(i)) && call->args[i] && !call->args[i]->value)
            return false;
    return true;
}

AxisSplit split_at_axis(const Shape *shape, int axis)
{
    return (AxisSplit){shape_span(shape, 0, axis), shape->dims[axis],
                       shape_span(shape, axis + 1, shape->rank)};
}

void raise_bad_index(int64_t index, int64_t size)
{
    require(size > 0, "index %" PRId64 " is out of range: the axis is empty", index);
    raise_error(ERR_INVALID, "index %" PRId64 " is out of range [%" PRId64 ", %" PRId64 "]", index,
                -size, size - 1);
}

const int64_t *eval_indices(const Eval *call, int arg)
{
    return tensor_as(call->host->scratch, call->args[arg], DT_I64).data;
}

void fill_elements(void *to, const void *element, size_t size, int64_t count)
{
    enum { CACHED_BYTES = 16384 };
    size_t total = size * (size_t)count;
    if (!element || total == 0) {
        memset(to, 0, total);
        return;
    }
    memcpy(to, element, size);
    for (size_t done = size; done < total;) {
        size_t piece = MIN(MIN(done, total - done), CACHED_BYTES);
        memcpy((char *)to + done, to, piece);
        done += piece;
    }
}

void clear_tensor(const Tensor *tensor)
{
    memset(tensor->data, 0, tensor_bytes(tensor));
}

void add_elements(DType dtype, void *to, int64_t to_step, const void *from, int64_t count)
{
    if (dtype == DT_F32)
        for (int64_t i = 0; i < count; i++)
            ((float *)to)[i * to_step] += ((const float *)from)[i];
    else
        for (int64_t i = 0; i < count; i++)
            ((double *)to)[i * to_step] += ((const double *)from)[i];
}

const Attrs *with_result_shape(Builder *b, const Attrs *base, const Shape *shape)
{
    return ATTRS_WITH(b, base, INTS_ATTR("result_shape", shape->dims, shape->rank));
}

void infer_told_shape(const Infer *call)
{
    Ints dims = attr_ints(call->attrs, "result_shape");
    call->results[0].shape = SCALAR_SHAPE;
    for (int64_t i = 0; i < dims.count; i++)
        shape_append(&call->results[0].shape, dims.items[i]);
}

void infer_like_leading_args(const Infer *call)
{
    for (int i = 0; i < call->result_count; i++)
        call->results[i] = tensor_type(call->args[i]->dtype, call->args[i]->shape);
}

Expr *reapply(const Backward *call, Expr *first, int count)
{
    Expr **args = arena_copy(call->b->arena, call->args, (size_t)count, sizeof(Expr *));
    args[0] = first;
    return ir_call(call->b, call->op, call->attrs, args, count, 1);
}

Expr *ir_positions(Builder *b, const Shape *shape)
{
    Expr *one = ir_scalar(b, DT_I64, 1);
    Expr *end = ir_scalar(b, DT_I64, (double)shape_count(shape) + 1);
    return ir_reshape(b, CALL(b, Range, one, end, one), shape);
}

Expr *ir_sum_by_position(Builder *b, Expr *dy, Expr *positions, const Shape *shape)
{
    int64_t places = shape_count(shape) + 1;
    Expr *sums =
        CALL_WITH(b, GatherGrad, with_result_shape(b, NULL, &SHAPE(places)), dy, positions);
    return ir_reshape(b, ir_slice(b, sums, 0, 1, places), shape);
}

void vjp_by_position(const Backward *call)
{
    const Shape *shape = &call->args[0]->type.shape;
    Expr *sources = reapply(call, ir_positions(call->b, shape), call->arg_count);
    call->dx[0] = ir_sum_by_position(call->b, call->dy[0], sources, shape);
}
