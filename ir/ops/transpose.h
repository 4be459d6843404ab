#pragma once

#include "ir/attrs.h"

/* Axis i of a Transpose's result is axis perm[i] of its argument. Raises on a bad `perm`. */
void transpose_perm(const Attrs *attrs, int rank, int64_t perm[MAX_RANK]);
