#include "runtime/lower/images.h"

#include "runtime/cpu/pool.h"
#include "runtime/kernels/rows/move.h"

bool suits_window_kernels(const Expr *call)
{
    for (int i = 0; i < call->arg_count; i++)
        if (shape_count(&call->args[i]->type.shape) == 0)
            return false;
    return call->type.dtype == DT_F32 && call->type.shape.rank > 2 &&
           call->type.shape.rank <= 2 + SLIDE_AXES;
}

bool has_channels_last(const Expr *call)
{
    const ChannelsLastOp *pair = channels_last_op(call->op);
    return call->op == pair->twin;
}

void window_slides(const Window *window, Slide slides[SLIDE_AXES])
{
    for (int i = 0; i < SLIDE_AXES; i++)
        slides[i] = SLIDE_NONE;
    for (int i = 0; i < window->rank; i++) {
        const WindowAxis *a = &window->axes[i];
        slides[SLIDE_AXES - window->rank + i] =
            (Slide){(size_t)a->input,  (size_t)a->output,   (size_t)a->kernel,
                    (size_t)a->stride, (size_t)a->dilation, a->pad_begin};
    }
}

/* Transposes each of a batch of matrices into one of `rows` by `columns`. */
typedef struct {
    Move move;
    size_t batch, rows, columns;
    const Tail *tail;
} Turn;

typedef struct {
    const Epilogue *epilogue;
    Block matrix;
} Finish;

static void finish_rows(void *context, size_t begin, size_t end)
{
    const Finish *finish = context;
    Block block = finish->matrix;
    block.data += begin * block.stride;
    block.row = begin;
    block.rows = end - begin;
    epilogue_apply(finish->epilogue, &block);
}

static void turn_step(const void *params, void *const *operands)
{
    const Turn *turn = params;
    move_elements(&turn->move, operands[1], operands[0]);
    for (size_t i = 0; turn->tail && i < turn->batch && !stop_due(1); i++) {
        BoundTail bound;
        float *matrix = (float *)operands[1] + i * turn->rows * turn->columns;
        Finish finish = {tail_bind(turn->tail, operands, i, &bound),
                         {matrix, turn->columns, .columns = turn->columns}};
        parallel_ranges(turn->rows, turn->columns, finish_rows, &finish);
    }
}

static Turn *lower_turn(Lowering *l, Buffer *from, Buffer *to, int64_t batch, int64_t rows,
                        int64_t columns)
{
    Turn *turn = ARENA_NEW(lower_arena(l), Turn, 1);
    *turn = (Turn){.batch = (size_t)batch, .rows = (size_t)rows, .columns = (size_t)columns};
    turn->move = (Move){sizeof(float),
                        3,
                        {{turn->batch, rows * columns, rows * columns},
                         {turn->rows, 1, columns},
                         {turn->columns, rows, 1}}};
    move_prepare(&turn->move);
    lower_step(l, "transpose", turn_step, turn, 0);
    step_reads(l, from);
    step_writes(l, to);
    return turn;
}

static Buffer *temporary_like(Lowering *l, const Shape *shape)
{
    return lower_temporary(l, (size_t)shape_count(shape) * sizeof(float));
}

Buffer *image_input(Lowering *l, const Expr *call, int index)
{
    Buffer *input = lower_input(l, call->args[index]);
    if (has_channels_last(call))
        return input;
    const Shape *shape = &call->args[index]->type.shape;
    Buffer *last = temporary_like(l, shape);
    lower_turn(l, input, last, shape->dims[0], shape_span(shape, 2, shape->rank), shape->dims[1]);
    return last;
}

Buffer *image_output(Lowering *l, const Expr *call)
{
    return has_channels_last(call) ? lower_result(l, 0) : temporary_like(l, &call->type.shape);
}

void image_finish(Lowering *l, const Expr *call, Buffer *output, Tail *tail)
{
    if (has_channels_last(call))
        return;
    const Shape *shape = &call->type.shape;
    Buffer *result = lower_result(l, 0);
    lower_turn(l, output, result, shape->dims[0], shape->dims[1], shape_span(shape, 2, shape->rank))
        ->tail = tail;
    if (tail)
        tail_attach(l, tail, result);
}
