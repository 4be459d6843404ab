/* Finds where a run's NaNs, and the infinities that do harm, come from. */
#pragma once

#include "runtime/model/model.h"

/* The first input or value of the file with a NaN, or with an infinity that leads to one or to an
 * output; NULL if there is none. The model runs at level 0, in the run's arena. Raises. */
const char *first_non_finite(Model *model, const Query *query, const Run *run);

/* What the elements of a value hold besides finite numbers. */
enum { HAS_NEGATIVE_INFINITY = 1, HAS_POSITIVE_INFINITY = 2, HAS_NAN = 4 };
unsigned non_finite_kinds(const Tensor *tensor);
