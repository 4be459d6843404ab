#include "ir/value/shape.h"

#include <inttypes.h>
#include <stdio.h>

#include "ir/support/memory.h"

static void check_rank(int64_t rank)
{
    require(rank >= 0, "a rank of %" PRId64 " is negative", rank);
    if (rank > MAX_RANK)
        raise_error(ERR_UNSUPPORTED, "a rank of %" PRId64 " is past the limit of %d", rank,
                    MAX_RANK);
}

Shape shape_of_rank(int64_t rank)
{
    check_rank(rank);
    Shape shape = {(int)rank};
    for (int i = 0; i < rank; i++)
        shape.dims[i] = UNKNOWN_DIM;
    return shape;
}

void shape_append(Shape *shape, int64_t dim)
{
    check_rank(shape->rank + 1);
    shape->dims[shape->rank++] = dim;
}

Shape shape_without_axis(const Shape *shape, int axis)
{
    Shape rest = {shape->rank - 1};
    for (int i = 0; i < rest.rank; i++)
        rest.dims[i] = shape->dims[i + (i >= axis)];
    return rest;
}

int64_t shape_dim(const Shape *shape, int axis)
{
    return shape->rank == UNKNOWN_RANK ? UNKNOWN_DIM : shape->dims[axis];
}

bool shape_is_static(const Shape *shape)
{
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[i] < 0)
            return false;
    return shape->rank >= 0;
}

bool shape_fits(const Shape *shape)
{
    int64_t count = 1;
    for (int i = 0; i < shape->rank; i++)
        if (__builtin_mul_overflow(count, MAX(shape->dims[i], 1), &count) || count > MAX_ELEMENTS)
            return false;
    return true;
}

bool shape_equal(const Shape *a, const Shape *b)
{
    if (a->rank != b->rank)
        return false;
    for (int i = 0; i < a->rank; i++)
        if (a->dims[i] != b->dims[i])
            return false;
    return true;
}

bool shape_compatible(const Shape *a, const Shape *b)
{
    if (a->rank < 0 || b->rank < 0)
        return true;
    if (a->rank != b->rank)
        return false;
    for (int i = 0; i < a->rank; i++)
        if (a->dims[i] >= 0 && b->dims[i] >= 0 && a->dims[i] != b->dims[i])
            return false;
    return true;
}

Shape shape_common(const Shape *a, const Shape *b)
{
    if (a->rank != b->rank)
        return UNKNOWN_SHAPE;
    Shape common = *a;
    for (int i = 0; i < a->rank; i++)
        if (a->dims[i] != b->dims[i])
            common.dims[i] = UNKNOWN_DIM;
    return common;
}

Shape shape_broadcast(const Shape *a, const Shape *b)
{
    if (a->rank < 0 || b->rank < 0)
        return UNKNOWN_SHAPE;
    const Shape *shorter = a->rank < b->rank ? a : b;
    Shape result = a->rank < b->rank ? *b : *a;
    int64_t *aligned = result.dims + (result.rank - shorter->rank);
    for (int i = 0; i < shorter->rank; i++) {
        int64_t x = aligned[i], y = shorter->dims[i];
        if (x == y || y == 1 || (x >= 0 && x != 1 && y < 0))
            continue;
        require(x == 1 || x < 0, "shapes %s and %s cannot be broadcast together", SHAPE_TEXT(a),
                SHAPE_TEXT(b));
        aligned[i] = x < 0 && y < 0 ? MIN(x, y) : y; /* keep a name for display */
    }
    return result;
}

int64_t shape_span(const Shape *shape, int begin, int end)
{
    int64_t count = 1;
    for (int i = begin; i < end; i++)
        count = dim_mul(count, shape->dims[i]);
    return count;
}

int64_t shape_count(const Shape *shape)
{
    return shape->rank < 0 ? UNKNOWN_DIM : shape_span(shape, 0, shape->rank);
}

void shape_strides(const Shape *shape, int64_t strides[MAX_RANK])
{
    int64_t stride = 1;
    for (int i = shape->rank - 1; i >= 0; i--) {
        strides[i] = stride;
        stride *= shape->dims[i];
    }
}

int64_t checked_add(int64_t a, int64_t b)
{
    int64_t sum;
    require(!__builtin_add_overflow(a, b, &sum), "a size overflows: %" PRId64 " + %" PRId64, a, b);
    return sum;
}

int64_t checked_mul(int64_t a, int64_t b)
{
    int64_t product;
    require(!__builtin_mul_overflow(a, b, &product), "a size overflows: %" PRId64 " * %" PRId64, a,
            b);
    return product;
}

int64_t dim_add(int64_t a, int64_t b)
{
    if (a >= 0 && b >= 0)
        return checked_add(a, b);
    return a == 0 ? b : b == 0 ? a : UNKNOWN_DIM;
}

int64_t dim_mul(int64_t a, int64_t b)
{
    if (a >= 0 && b >= 0)
        return checked_mul(a, b);
    return a == 1 ? b : b == 1 ? a : UNKNOWN_DIM;
}

int64_t dim_unify(int64_t a, int64_t b, const char *what)
{
    require(a < 0 || b < 0 || a == b, "%s differ: %" PRId64 " and %" PRId64, what, a, b);
    return a >= 0 || b >= 0 ? MAX(a, b) : MIN(a, b);
}

int axis_in(int64_t axis, int rank)
{
    require(axis >= -rank && axis < rank, "axis %" PRId64 " is out of range for rank %d", axis,
            rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

ShapeText shape_text(const Shape *shape)
{
    ShapeText out = {"[...]"};
    if (shape->rank < 0)
        return out;
    size_t length = 1;
    for (int i = 0; i < shape->rank; i++) {
        char *end = out.text + length;
        size_t room = sizeof out.text - length;
        const char *separator = i ? ", " : "";
        length += (size_t)(shape->dims[i] < 0
                               ? snprintf(end, room, "%s?", separator)
                               : snprintf(end, room, "%s%" PRId64, separator, shape->dims[i]));
    }
    snprintf(out.text + length, sizeof out.text - length, "]");
    return out;
}
