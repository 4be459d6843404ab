/* Shapes, whole or partly known. Functions here raise on overflow and on a mismatch. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MAX_RANK = 12, UNKNOWN_RANK = -1 };

/* Any negative dimension is unknown. Those below -1 carry a name for display (module_dim_name),
 * which copying keeps; two equal ones need not be equal sizes. */
#define UNKNOWN_DIM ((int64_t)-1)

/* No tensor has more elements, counting empty axes as 1, so neither a product of a checked
 * shape's dimensions nor its size in bytes can overflow. */
#define MAX_ELEMENTS ((int64_t)1 << 48)

typedef struct {
    int rank;
    int64_t dims[MAX_RANK];
} Shape;

typedef struct {
    const int64_t *items;
    int64_t count;
} Ints;

#define SHAPE(...) \
    ((Shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define SCALAR_SHAPE ((Shape){0})
#define UNKNOWN_SHAPE ((Shape){UNKNOWN_RANK})

Shape shape_of_rank(int64_t rank); /* every dimension unknown */
void shape_append(Shape *shape, int64_t dim);

Shape shape_without_axis(const Shape *shape, int axis);
int64_t shape_dim(const Shape *shape, int axis); /* unknown if the rank is */
bool shape_is_static(const Shape *shape);
bool shape_fits(const Shape *shape); /* within MAX_ELEMENTS; never raises */
bool shape_equal(const Shape *a, const Shape *b);
bool shape_compatible(const Shape *a, const Shape *b); /* could be equal once known */
Shape shape_common(const Shape *a, const Shape *b);    /* what holds for both */
Shape shape_broadcast(const Shape *a, const Shape *b);

/* Products of dimensions: all, or those in [begin, end). Unknown if one is. */
int64_t shape_count(const Shape *shape);
int64_t shape_span(const Shape *shape, int begin, int end);

/* Row-major strides of a static shape, in elements. */
void shape_strides(const Shape *shape, int64_t strides[MAX_RANK]);

/* Unknown if an operand is. */
int64_t dim_add(int64_t a, int64_t b);
int64_t dim_mul(int64_t a, int64_t b);
/* The better known of two dimensions that must be equal; `what` names them in the error. */
int64_t dim_unify(int64_t a, int64_t b, const char *what);

/* For numbers that a model or a request gave, of either sign. */
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_mul(int64_t a, int64_t b);

/* An axis in [-rank, rank), counted from the front. */
int axis_in(int64_t axis, int rank);

typedef struct {
    char text[MAX_RANK * 22 + 4];
} ShapeText;
ShapeText shape_text(const Shape *shape);
/* "[1, ?, 3]", valid to the end of the statement. */
#define SHAPE_TEXT(shape) (shape_text(shape).text)
