/* One place along one axis of a value, such as the token that a classifier reads. Many Calls make
 * a section of their result from sections of their arguments. All shapes here are static. */
#pragma once

#include "ir/graph/emit.h"

typedef struct {
    int axis; /* counted from the end, so negative; 0 stands for the whole value */
    int64_t index;
} Section;

static inline bool section_equals(Section a, Section b)
{
    return a.axis == b.axis && (!a.axis || a.index == b.index);
}

bool keeps_sections_apart(const Expr *call, Section section);

/* What such a Call reads of an argument for that section of its result. */
Section section_of_arg(const Expr *call, int arg, Section section);

/* A section keeps its axis, with a length of 1. */
Shape section_shape(const Shape *whole, Section section);
Expr *ir_section(Builder *b, Expr *whole, Section section);

/* A value that is `part` in that section, and zero elsewhere. */
Expr *ir_among_zeros(Builder *b, Expr *part, Section section, const Shape *whole);

/* The reverse, also for a sum of a few such values. NULL if `e` is not known to be one. */
Expr *ir_without_zeros(Builder *b, Expr *e, Section *section);

/* What a Gather of one known index reads; otherwise the whole. */
Section section_of_gather(const Attrs *attrs, const Expr *data, const Expr *indices);
