/* What is known of a value before it exists. Whatever a type says must hold in every run. */
#pragma once

#include "ir/value/tensor.h"

typedef struct Expr Expr;

typedef struct Type {
    DType dtype;
    Shape shape;         /* [length] for a sequence or an optional */
    const Tensor *value; /* if it is small and already known */
    /* A tuple's fields, a map's keys and values, or the one type that all items of another
     * container have. */
    const struct Type *fields;
    int field_count;
    bool is_own_weight; /* of a Var that an overlay fills, and so the same for many runs */
    Expr *function;     /* for DT_FUNCTION */
} Type;

static inline Type tensor_type(DType dtype, Shape shape)
{
    return (Type){.dtype = dtype, .shape = shape};
}

Type container_type(Arena *arena, DType container, int64_t length, const Type *item);
Type map_type(Arena *arena, DType keys, DType values);

/* Of a container's item. */
static inline const Type *item_type(const Type *container, int64_t index)
{
    return &container->fields[container->dtype == DT_MAP ? index : 0];
}

/* Has a static shape; for a tuple, every field has. A function counts as static. */
bool type_is_static(const Type *type);

/* The same kind of value with no shape or value known. */
Type type_without_shape(Arena *arena, const Type *type);

/* What holds for both. Raises if their element types differ. */
Type type_common(Arena *arena, const Type *a, const Type *b);

/* The same element type and shape, whatever values they carry. */
bool type_matches(const Type *a, const Type *b);
