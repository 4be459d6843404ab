/* Element-wise Calls, as the epilogue of an anchor or as a step of their own. */
#include "runtime/lower/epilogue.h"

#include <string.h>

#include "runtime/cpu/pool.h"
#include "runtime/cpu/sizes.h"
#include "runtime/lower/formula.h"
#include "runtime/lower/matrices.h"

enum { PIECE_FLOATS = 4096 };

typedef struct {
    const Expr *expr;
    Matrices matrices;
} TailInput;

struct Tail {
    Tiling tiling;
    Epilogue epilogue; /* all but its addresses */
    TailInput *offset, *scale, *bias, *residual, *gate;
    TailInput *operands; /* of the program */
    int operand_count;
    Tail *rest; /* what is left for a step of its own */
};

static TailInput input_of(const Tail *tail, const Expr *e)
{
    return (TailInput){
        e, matrices_broadcast(&tail->tiling.shape, &e->type.shape, dtype_size(e->type.dtype))};
}

static bool operands_fit(Tail *tail)
{
    for (int i = 0; i < tail->operand_count; i++)
        if (!matrices_fit(&tail->operands[i].matrices, &tail->tiling))
            return false;
    return true;
}

/* Makes the rows, and then the matrices, as long as the operands' broadcasting allows. */
static void choose_tiling(Tail *tail)
{
    Tiling *tiling = &tail->tiling;
    for (tiling->column_axis = 0;; tiling->column_axis++) {
        tiling->row_axis = tiling->column_axis;
        if (operands_fit(tail))
            break;
    }
    for (tiling->row_axis = 0; !operands_fit(tail);)
        tiling->row_axis++;
}

static bool compile_program(Lowering *l, Tail *tail, Expr *const *calls, int count,
                            const Expr *present)
{
    Formula formula;
    if (!formula_compile(&formula, calls, count, present))
        return false;
    tail->epilogue.program = arena_copy(lower_arena(l), &formula.program, 1, sizeof(Program));
    tail->operands = ARENA_NEW(lower_arena(l), TailInput, formula.operand_count);
    tail->operand_count = formula.operand_count;
    for (int i = 0; i < formula.operand_count; i++)
        tail->operands[i] = input_of(tail, formula.operands[i]);
    return true;
}

/* The place of the one Call that uses `x`, if it uses it once and needs no other of the Calls. */
static int sole_user(Expr *const *calls, int count, const Expr *x)
{
    int user = -1, uses = 0;
    for (int i = 0; i < count; i++)
        for (int j = 0; j < calls[i]->arg_count; j++)
            if (calls[i]->args[j] == x) {
                user = i;
                uses++;
            }
    for (int i = 0; i < user; i++)
        for (int j = 0; j < calls[user]->arg_count; j++)
            if (calls[user]->args[j] == calls[i])
                return -1;
    return uses == 1 ? user : -1;
}

/* Takes a Call on `x` into the part of the epilogue that runs in registers, if its turn there has
 * not passed. */
static bool absorb(Lowering *l, Tail *tail, const Expr *call, const Expr *x)
{
    Epilogue *epilogue = &tail->epilogue;
    if (tail->gate)
        return false;
    if (!epilogue->clamps && call->args[0] == x && is_clamp(call, &epilogue->low, &epilogue->high))
        return epilogue->clamps = true;
    bool adds = is_call(call, OP(Add));
    if ((!adds && !is_call(call, OP(Mul))) || (call->args[0] != x && call->args[1] != x))
        return false;
    TailInput other = input_of(tail, call->args[call->args[0] == x]);
    if (!matrices_fit(&other.matrices, &tail->tiling) || other.matrices.column_stride != 1)
        return false;
    bool per_column = other.matrices.row_stride == 0, is_late = tail->residual || epilogue->clamps;
    if (adds && is_late)
        return false;
    bool scales = !adds && !is_late && per_column && !tail->scale;
    if (scales) {
        tail->offset = tail->bias;
        tail->bias = NULL;
    }
    TailInput **place = scales                      ? &tail->scale
                        : !adds                     ? &tail->gate
                        : per_column && !tail->bias ? &tail->bias
                                                    : &tail->residual;
    *place = arena_copy(lower_arena(l), &other, 1, sizeof other);
    return true;
}

Tail *tail_compile(Lowering *l, const Group *group, int row_axis, int column_axis)
{
    Tail *tail = ARENA_NEW(lower_arena(l), Tail, 1);
    tail->tiling = (Tiling){group->call->type.shape, row_axis, column_axis};
    const Expr *x = group->call;
    int left = group->tail_count;
    Expr **calls = arena_copy(lower_arena(l), group->tail, (size_t)left, sizeof *calls);
    for (int user; (user = sole_user(calls, left, x)) >= 0 && absorb(l, tail, calls[user], x);) {
        x = calls[user];
        memmove(calls + user, calls + user + 1, (size_t)(--left - user) * sizeof *calls);
    }
    if (left == 0)
        return tail;
    if (!compile_program(l, tail, calls, left, x))
        return NULL;
    if (!operands_fit(tail)) {
        tail->rest = ARENA_NEW(lower_arena(l), Tail, 1);
        *tail->rest = (Tail){tail->tiling,
                             {.program = tail->epilogue.program},
                             .operands = tail->operands,
                             .operand_count = tail->operand_count};
        tail->epilogue.program = NULL;
        tail->operand_count = 0;
    }
    return tail;
}

static Operand bind_input(const Tail *tail, const TailInput *input, void *const *operands,
                          size_t matrix)
{
    return input ? matrix_at(&input->matrices, &tail->tiling, operands, matrix) : (Operand){0};
}

const Epilogue *tail_bind(const Tail *tail, void *const *operands, size_t matrix, BoundTail *bound)
{
    Epilogue *epilogue = &bound->epilogue;
    Operand residual = bind_input(tail, tail->residual, operands, matrix);
    Operand gate = bind_input(tail, tail->gate, operands, matrix);
    *epilogue = tail->epilogue;
    epilogue->offset = bind_input(tail, tail->offset, operands, matrix).data;
    epilogue->scale = bind_input(tail, tail->scale, operands, matrix).data;
    epilogue->bias = bind_input(tail, tail->bias, operands, matrix).data;
    epilogue->residual = residual.data;
    epilogue->residual_stride = residual.row_stride;
    epilogue->gate = gate.data;
    epilogue->gate_stride = gate.row_stride;
    epilogue->operands = bound->operands;
    for (int i = 0; i < tail->operand_count; i++)
        bound->operands[i] = bind_input(tail, &tail->operands[i], operands, matrix);
    return epilogue;
}

/* A step that runs a program over its whole result, which is its operand 0, piece by piece. */
typedef struct {
    const Tail *tail;
    size_t matrices, rows, columns;
    size_t height, width, down, across;
} Sweep;

typedef struct {
    const Sweep *sweep;
    void *const *operands;
} SweepJob;

static void sweep_range(void *context, size_t begin, size_t end)
{
    const SweepJob *job = context;
    const Sweep *s = job->sweep;
    for (size_t i = begin; i < end; i++) {
        size_t column = i % s->across * s->width, row = i / s->across % s->down * s->height;
        size_t matrix = i / s->across / s->down;
        float *data = (float *)job->operands[0] + (matrix * s->rows + row) * s->columns + column;
        Block block = {data,
                       s->columns,
                       row,
                       column,
                       size_min(s->height, s->rows - row),
                       size_min(s->width, s->columns - column)};
        BoundTail bound;
        epilogue_run_program(tail_bind(s->tail, job->operands, matrix, &bound), &block);
    }
}

static void run_sweep(const void *params, void *const *operands)
{
    const Sweep *s = params;
    parallel_ranges(s->matrices * s->down * s->across, size_min(s->height, s->rows) * s->width,
                    sweep_range, &(SweepJob){s, operands});
}

static void attach_inputs(Lowering *l, TailInput *inputs, int count)
{
    for (int i = 0; inputs && i < count; i++)
        inputs[i].matrices.slot = step_reads(l, lower_input(l, inputs[i].expr));
}

static void add_sweep(Lowering *l, Tail *tail, Buffer *result)
{
    choose_tiling(tail);
    const Tiling *t = &tail->tiling;
    Sweep *s = ARENA_NEW(lower_arena(l), Sweep, 1);
    s->tail = tail;
    s->matrices = (size_t)shape_span(&t->shape, 0, t->row_axis);
    s->rows = (size_t)shape_span(&t->shape, t->row_axis, t->column_axis);
    s->columns = (size_t)shape_span(&t->shape, t->column_axis, t->shape.rank);
    s->width = size_min(s->columns, PIECE_FLOATS);
    s->height = PIECE_FLOATS / s->width;
    s->down = divide_up(s->rows, s->height);
    s->across = divide_up(s->columns, s->width);
    lower_step(l, "elementwise", run_sweep, s, (double)shape_count(&t->shape));
    step_writes(l, result);
    attach_inputs(l, tail->operands, tail->operand_count);
}

bool tail_needs_own_step(const Tail *tail)
{
    return tail->rest != NULL;
}

void tail_attach(Lowering *l, Tail *tail, Buffer *result)
{
    attach_inputs(l, tail->offset, 1);
    attach_inputs(l, tail->scale, 1);
    attach_inputs(l, tail->bias, 1);
    attach_inputs(l, tail->residual, 1);
    attach_inputs(l, tail->gate, 1);
    attach_inputs(l, tail->operands, tail->operand_count);
    if (tail->rest) {
        add_sweep(l, tail->rest, result);
        step_reads(l, result);
    }
}

void tail_may_overwrite_residual(Lowering *l, const Tail *tail, Buffer *result)
{
    if (tail->residual && !tail->rest)
        step_may_overwrite(l, lower_input(l, tail->residual->expr), result);
}

static bool lower_elementwise(Lowering *l, const Group *group)
{
    Tail *tail = ARENA_NEW(lower_arena(l), Tail, 1);
    const Type *type = &group->tail[group->tail_count - 1]->type;
    tail->tiling.shape = type->shape;
    if (!compile_program(l, tail, group->tail, group->tail_count, NULL))
        return false;
    Buffer *result = lower_result(l, 0);
    add_sweep(l, tail, result);
    for (int i = 0; i < tail->operand_count; i++) {
        const Expr *e = tail->operands[i].expr;
        if (e->type.dtype == DT_F32 && shape_count(&e->type.shape) == shape_count(&type->shape))
            step_may_overwrite(l, lower_input(l, e), result);
    }
    return true;
}

DEFINE_ELEMENTWISE_LOWERING(.lower = lower_elementwise, .can_fuse = formula_takes);
