#include "ir/ops/shared/arguments.h"

#include "ir/value/convert.h"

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
    const Type *type = arg < call->arg_count ? call->args[arg] : NULL;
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
