#include "ir/graph/type.h"

Type container_type(Arena *arena, DType container, int64_t length, const Type *item)
{
    Type *field = arena_copy(arena, item, 1, sizeof *item);
    field->value = NULL;
    return (Type){.dtype = container, .shape = SHAPE(length), .fields = field, .field_count = 1};
}

Type map_type(Arena *arena, DType keys, DType values)
{
    Type *fields = ARENA_NEW(arena, Type, 2);
    fields[0] = tensor_type(keys, SHAPE(UNKNOWN_DIM));
    fields[1] = tensor_type(values, SHAPE(UNKNOWN_DIM));
    return (Type){.dtype = DT_MAP, .shape = SHAPE(2), .fields = fields, .field_count = 2};
}

bool type_is_static(const Type *type)
{
    if (type->dtype != DT_TUPLE)
        return type->dtype == DT_FUNCTION || shape_is_static(&type->shape);
    for (int i = 0; i < type->field_count; i++)
        if (!type_is_static(&type->fields[i]))
            return false;
    return true;
}

Type type_without_shape(Arena *arena, const Type *type)
{
    if (type->dtype == DT_MAP)
        return *type;
    if (!dtype_in(type->dtype, CONTAINER_TYPES))
        return tensor_type(type->dtype, UNKNOWN_SHAPE);
    Type item = type_without_shape(arena, type->fields);
    return container_type(arena, type->dtype, UNKNOWN_DIM, &item);
}

Type type_common(Arena *arena, const Type *a, const Type *b)
{
    require(a->dtype == b->dtype, "types %s and %s differ", dtype_name(a->dtype),
            dtype_name(b->dtype));
    Shape shape = shape_common(&a->shape, &b->shape);
    if (!dtype_in(a->dtype, CONTAINER_TYPES))
        return tensor_type(a->dtype, shape);
    Type item = type_common(arena, a->fields, b->fields);
    if (a->dtype == DT_MAP)
        return map_type(arena, item.dtype, type_common(arena, &a->fields[1], &b->fields[1]).dtype);
    return container_type(arena, a->dtype, shape.dims[0], &item);
}

bool type_matches(const Type *a, const Type *b)
{
    return a->dtype == b->dtype && shape_equal(&a->shape, &b->shape);
}
