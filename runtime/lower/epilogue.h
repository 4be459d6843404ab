/* Turns the element-wise Calls of a group into an Epilogue. A rule for an anchor goes:
 *
 *     params->tail = tail_compile(l, group, 0, rank - 1);
 *     if (!params->tail)
 *         return false;
 *     lower_step(l, ...); step_reads(l, ...); step_writes(l, result); ...
 *     tail_attach(l, params->tail, result);
 *
 * and its step:
 *
 *     BoundTail bound;
 *     const Epilogue *epilogue = tail_bind(params->tail, operands, 0, &bound);
 */
#pragma once

#include "runtime/kernels/product/epilogue.h"
#include "runtime/lower/lower.h"

typedef struct Tail Tail;

/* The result is seen as a batch of matrices: its axes before `row_axis` count the matrices, those
 * from `column_axis` are their columns, and those between their rows. The group's tail may be
 * empty. Returns NULL if it is too much for one program. */
Tail *tail_compile(Lowering *l, const Group *group, int row_axis, int column_axis);

bool tail_needs_own_step(const Tail *tail); /* see tail_attach */

/* Call it last. It adds what the tail reads to the newest step, and if some of that cannot be
 * addressed by row and column, it appends a step that finishes `result` in place. */
void tail_attach(Lowering *l, Tail *tail, Buffer *result);

/* After tail_attach, for a step that writes each result once, having read its residual. */
void tail_may_overwrite_residual(Lowering *l, const Tail *tail, Buffer *result);

typedef struct {
    Epilogue epilogue;
    Operand operands[PROGRAM_MAX_OPERANDS];
} BoundTail;

/* The epilogue of one matrix of the batch, never NULL. It lives in `bound`. */
const Epilogue *tail_bind(const Tail *tail, void *const *operands, size_t matrix, BoundTail *bound);
