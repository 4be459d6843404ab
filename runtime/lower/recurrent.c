/* RNN, GRU and LSTM in float32: one product for all steps' inputs, then a small product and a
 * vector kernel for each step. Directions and bands of the batch run side by side. */
#include "ir/ops/nn/recurrent.h"

#include <math.h>
#include <string.h>

#include "ir/overlay/overlay.h"
#include "runtime/cpu/cpu.h"
#include "runtime/cpu/pool.h"
#include "runtime/cpu/sizes.h"
#include "runtime/kernels/product/gemm.h"
#include "runtime/kernels/rows/cells.h"
#include "runtime/lower/lower.h"

enum { TASK_MULTIPLIES = 1 << 29 }; /* after which a helper is free to go to another run */

/* W or R: for each direction a [width, depth] matrix, packed as two products, of the gates before
 * and after `cut`. A GRU that resets its state needs them apart. */
typedef struct {
    size_t directions, width, depth, cut;
} Layout;

typedef struct {
    Layout layout;
    const float *packed; /* if it is constant; otherwise each run packs it */
    int scratch;
} Weights;

typedef struct {
    const Cell *cell;
    RecurrentSizes n;
    size_t width;
    CellStep steps[2]; /* what is the same in every step of a direction */
    Weights w, r;
    int result_count, results[3];
    int sums, recurrent, states, inner, bias; /* scratch, each with a part for each direction */
} Recurrence;

typedef struct {
    const Recurrence *p;
    void *const *operands; /* the arguments come first, in their order, and then the overlay */
    const float *r;
    size_t band; /* items in a task */
    int64_t first_step, end_step;
} Work;

static size_t part_offset(const Layout *layout, size_t direction, bool second)
{
    size_t first = gemm_packed_count(layout->depth, layout->cut);
    size_t both = first + gemm_packed_count(layout->depth, layout->width - layout->cut);
    return direction * both + (second ? first : 0);
}

static size_t part_width(const Layout *layout, bool second)
{
    return second ? layout->width - layout->cut : layout->cut;
}

static float *part_rows(const Layout *layout, const Tensor *original, size_t direction, bool second)
{
    size_t row = direction * layout->width + (second ? layout->cut : 0);
    return (float *)original->data + row * layout->depth;
}

static void pack_weights(const void *params, const Tensor *original, void *packed)
{
    const Layout *layout = params;
    for (size_t i = 0; i < 2 * layout->directions; i++)
        gemm_pack((float *)packed + part_offset(layout, i / 2, i % 2),
                  part_rows(layout, original, i / 2, i % 2), 1, layout->depth, layout->depth,
                  part_width(layout, i % 2));
}

static void unpack_weights(const void *params, const void *packed, Tensor *original)
{
    const Layout *layout = params;
    for (size_t i = 0; i < 2 * layout->directions; i++)
        gemm_unpack(part_rows(layout, original, i / 2, i % 2),
                    (const float *)packed + part_offset(layout, i / 2, i % 2), 1, layout->depth,
                    layout->depth, part_width(layout, i % 2));
}

static Packing packing_of(const Layout *layout)
{
    return (Packing){pack_weights, unpack_weights, layout, sizeof *layout,
                     part_offset(layout, layout->directions, false) * sizeof(float)};
}

static const float *packed_weights(const Weights *weights, void *const *operands, int arg)
{
    Packing packing = packing_of(&weights->layout);
    const float *kept = weights->packed
                            ? weights->packed
                            : overlay_packed(operands[RNN_ARG_COUNT], operands[arg], &packing);
    if (kept)
        return kept;
    pack_weights(&weights->layout, &(Tensor){.data = operands[arg]}, operands[weights->scratch]);
    return operands[weights->scratch];
}

static void project_inputs(const Recurrence *p, void *const *operands, const float *w,
                           size_t direction)
{
    size_t width = p->width, rows = (size_t)(p->n.steps * p->n.batch), input = (size_t)p->n.input;
    Epilogue epilogue = {0};
    if (operands[RNN_B]) {
        const float *given = (const float *)operands[RNN_B] + direction * 2 * width;
        float *bias = (float *)operands[p->bias] + direction * width;
        size_t early = p->cell->linear_before_reset ? GRU_CANDIDATE * (size_t)p->n.hidden : width;
        for (size_t j = 0; j < early; j++)
            bias[j] = given[j] + given[width + j];
        memcpy(bias + early, given + early, (width - early) * sizeof(float));
        epilogue.bias = bias;
    }
    gemm(&(Gemm){rows,
                 width,
                 input,
                 operands[RNN_X],
                 input,
                 {w + part_offset(&p->w.layout, direction, false)},
                 (float *)operands[p->sums] + direction * rows * width,
                 width,
                 &epilogue});
}

/* Some items of one direction, in one step. */
typedef struct {
    const Work *work;
    int direction;
    size_t first, count;
    int64_t step;
    void (*kernel)(const CellStep *step);
    bool ends_step;
} Band;

static float *item_scratch(const Band *band, int operand, size_t item, size_t floats)
{
    size_t row = (size_t)band->direction * (size_t)band->work->p->n.batch + item;
    return (float *)band->work->operands[operand] + row * floats;
}

static void apply_cell(void *context, size_t index, size_t worker)
{
    (void)index, (void)worker;
    const Band *band = context;
    const Recurrence *p = band->work->p;
    void *const *operands = band->work->operands;
    size_t direction = (size_t)band->direction, hidden = (size_t)p->n.hidden;
    CellStep s = p->steps[direction];
    if (operands[RNN_P])
        s.peepholes = (const float *)operands[RNN_P] + direction * 3 * hidden;
    if (p->cell->linear_before_reset) /* without B, `inner` is unused and so all zeros */
        s.late_bias = operands[RNN_B]
                          ? (const float *)operands[RNN_B] + (direction * 6 + 5) * hidden
                          : item_scratch(band, p->inner, band->first, hidden);
    const float *sums =
        (const float *)operands[p->sums] + direction * (size_t)(p->n.steps * p->n.batch) * p->width;
    for (size_t item = band->first; item < band->first + band->count; item++) {
        if (stop_due(p->width))
            return;
        int64_t time = recurrent_time(p->cell, &p->n, operands[RNN_LENGTHS], band->direction,
                                      band->step, (int64_t)item);
        if (time < 0)
            continue;
        s.input = sums + (size_t)recurrent_x_row(p->cell, &p->n, time, (int64_t)item) * p->width;
        s.recurrent = item_scratch(band, p->recurrent, item, p->width);
        s.state = item_scratch(band, p->states, item, hidden);
        s.inner = item_scratch(band, p->inner, item, hidden);
        band->kernel(&s);
        int64_t row = recurrent_y_row(p->cell, &p->n, band->direction, time, (int64_t)item);
        if (band->ends_step)
            memcpy((float *)operands[p->results[0]] + (size_t)row * hidden, s.state,
                   hidden * sizeof(float));
    }
}

/* The product of the state with R's first part, or of the reset state with its second, and then
 * the kernel. That goes through the pool too, so that denormals are flushed on any thread. */
static void advance(Band *band, bool second, void (*kernel)(const CellStep *step), bool ends_step)
{
    const Recurrence *p = band->work->p;
    const Layout *layout = &p->r.layout;
    size_t hidden = layout->depth;
    gemm(&(Gemm){band->count,
                 part_width(layout, second),
                 hidden,
                 item_scratch(band, second ? p->inner : p->states, band->first, hidden),
                 hidden,
                 {band->work->r + part_offset(layout, (size_t)band->direction, second)},
                 item_scratch(band, p->recurrent, band->first, p->width) +
                     (second ? layout->cut : 0),
                 p->width,
                 .cached = true});
    band->kernel = kernel;
    band->ends_step = ends_step;
    parallel_for(1, apply_cell, band);
}

static void copy_or_clear(float *to, const float *from, size_t offset, size_t count)
{
    if (from)
        memcpy(to, from + offset, count * sizeof(float));
    else
        memset(to, 0, count * sizeof(float));
}

static void run_band(void *context, size_t task, size_t worker)
{
    (void)worker;
    const Work *work = context;
    const Recurrence *p = work->p;
    void *const *operands = work->operands;
    const int32_t *lengths = operands[RNN_LENGTHS];
    size_t hidden = (size_t)p->n.hidden, directions = (size_t)p->cell->directions;
    Band band = {work, (int)(task % directions), task / directions * work->band,
                 .step = work->first_step};
    band.count = size_min(work->band, (size_t)p->n.batch - band.first);
    const int scratch[] = {p->states, p->inner};

    int64_t longest = 0;
    for (size_t item = band.first; item < band.first + band.count && !stop_due(hidden); item++) {
        size_t row = (size_t)recurrent_state_row(p->cell, &p->n, band.direction, (int64_t)item);
        int64_t length = lengths ? lengths[item] : p->n.steps;
        longest = MAX(longest, length);
        for (int i = 0; i < 2 && work->first_step == 0; i++)
            copy_or_clear(item_scratch(&band, scratch[i], item, hidden),
                          length > 0 ? operands[RNN_H + i] : NULL, row * hidden, hidden);
    }

    const CellKernels *kernels = cell_kernels();
    CellKind kind = p->cell->kind;
    bool resets = p->r.layout.cut < p->width;
    for (; band.step < MIN(longest, work->end_step) && !stop_due(1); band.step++) {
        if (resets)
            advance(&band, false, kernels->gru_reset, false);
        advance(&band, resets,
                kind == CELL_LSTM  ? kernels->lstm
                : kind == CELL_GRU ? kernels->gru
                                   : kernels->rnn,
                true);
    }

    if (work->end_step < p->n.steps)
        return;
    for (size_t item = band.first; item < band.first + band.count && !stop_due(hidden); item++) {
        size_t row = (size_t)recurrent_state_row(p->cell, &p->n, band.direction, (int64_t)item);
        for (int i = 0; i < 2 && i + 1 < p->result_count; i++)
            memcpy((float *)operands[p->results[i + 1]] + row * hidden,
                   item_scratch(&band, scratch[i], item, hidden), hidden * sizeof(float));
    }
}

static void run_recurrence(const void *params, void *const *operands)
{
    const Recurrence *p = params;
    size_t batch = (size_t)p->n.batch, directions = (size_t)p->cell->directions;
    size_t outputs = (size_t)p->n.steps * batch * directions * (size_t)p->n.hidden;
    recurrent_check_lengths(&p->n, operands[RNN_LENGTHS]);
    if (operands[RNN_LENGTHS])
        EACH_STRETCH(begin, end, outputs)
            memset((float *)operands[p->results[0]] + begin, 0, (end - begin) * sizeof(float));
    const float *w = packed_weights(&p->w, operands, RNN_W);
    for (size_t direction = 0; direction < directions; direction++)
        project_inputs(p, operands, w, direction);

    bool shares = pays_to_share((double)outputs * (double)p->width / 32);
    Work work = {p, operands, packed_weights(&p->r, operands, RNN_R)};
    for (; work.first_step < p->n.steps && !stop_due(1); work.first_step = work.end_step) {
        size_t bands = shares ? divide_up(pool_available(), directions) : 1;
        work.band = size_max(divide_up(batch, bands), GEMM_ROWS);
        size_t step_multiplies = work.band * p->width * ((size_t)p->n.hidden + 64);
        work.end_step = work.first_step + (int64_t)divide_up(TASK_MULTIPLIES, step_multiplies);
        size_t tasks = directions * divide_up(batch, work.band);
        if (shares && tasks > 1)
            parallel_for(tasks, run_band, &work);
        else
            for (size_t task = 0; task < tasks; task++) /* leaves the pool to a step's product */
                run_band(&work, task, 0);
    }
}

static bool squash_for(const Gate *gate, Squash *squash)
{
    switch (gate->function) {
    case GATE_SIGMOID:
        *squash = (Squash){SQUASH_SIGMOID};
        return true;
    case GATE_TANH:
        *squash = (Squash){SQUASH_TANH};
        return true;
    case GATE_RELU:
        *squash = (Squash){SQUASH_LINE, 1, 0, 0, INFINITY};
        return true;
    case GATE_HARD_SIGMOID:
        *squash = (Squash){SQUASH_LINE, gate->alpha, gate->beta, 0, 1};
        return true;
    case GATE_AFFINE:
        *squash = (Squash){SQUASH_LINE, gate->alpha, gate->beta, -INFINITY, INFINITY};
        return true;
    default:
        return false;
    }
}

static Weights weights_of(Lowering *l, const Expr *arg, Layout layout)
{
    Packing packing = packing_of(&layout);
    return (Weights){layout, is_constant(arg) ? lower_packed(l, arg->weight, &packing) : NULL};
}

static void add_operands(Lowering *l, const Expr *call, Recurrence *p, double flops)
{
    Buffer *args[RNN_ARG_COUNT] = {0}, *results[3] = {0};
    for (int i = 0; i < call->arg_count; i++)
        if (call->args[i] && !(i == RNN_W && p->w.packed) && !(i == RNN_R && p->r.packed))
            args[i] = lower_input(l, call->args[i]);
    for (int i = 0; i < p->result_count; i++)
        results[i] = lower_result(l, i);

    lower_step(l, "recurrent", run_recurrence, p, flops);
    for (int i = 0; i < RNN_ARG_COUNT; i++)
        step_reads(l, args[i]);
    step_reads(l, lower_overlay(l));
    for (int i = 0; i < p->result_count; i++)
        p->results[i] = step_writes(l, results[i]);
    size_t bytes = (size_t)p->cell->directions * sizeof(float), batch = (size_t)p->n.batch;
    p->sums = step_scratch(l, bytes * (size_t)p->n.steps * batch * p->width);
    p->recurrent = step_scratch(l, bytes * batch * p->width);
    p->states = step_scratch(l, bytes * batch * (size_t)p->n.hidden);
    p->inner = step_scratch(l, bytes * batch * (size_t)p->n.hidden);
    p->bias = step_scratch(l, bytes * p->width);
    if (!p->w.packed)
        p->w.scratch = step_scratch(l, packing_of(&p->w.layout).bytes);
    if (!p->r.packed)
        p->r.scratch = step_scratch(l, packing_of(&p->r.layout).bytes);
}

static bool lower_recurrent(Lowering *l, const Group *group)
{
    const Expr *call = group->call;
    const Cell *cell = call->attrs->prepared;
    const Type *x = &call->args[RNN_X]->type;
    if (x->dtype != DT_F32 || shape_count(&x->shape) == 0)
        return false;
    Recurrence *p = ARENA_NEW(lower_arena(l), Recurrence, 1);
    p->cell = arena_copy(lower_arena(l), cell, 1, sizeof *cell);
    p->n = recurrent_sizes(cell, &x->shape, &call->args[RNN_R]->type.shape);
    p->result_count = result_count(call);
    size_t hidden = (size_t)p->n.hidden, directions = (size_t)cell->directions;
    p->width = (size_t)cell->gate_count * hidden;
    for (size_t d = 0; d < directions; d++) {
        CellStep *s = &p->steps[d];
        *s = (CellStep){hidden, .clip = cell->clip, .coupled = cell->input_forget};
        const Gate *gates = cell->gates[d];
        if (!squash_for(gates, &s->f) || !squash_for(gates + 1, &s->g) ||
            !squash_for(gates + 2, &s->h))
            return false;
    }
    bool resets = cell->kind == CELL_GRU && !cell->linear_before_reset;
    size_t cut = resets ? GRU_CANDIDATE * hidden : p->width;
    p->w = weights_of(l, call->args[RNN_W],
                      (Layout){directions, p->width, (size_t)p->n.input, p->width});
    p->r = weights_of(l, call->args[RNN_R], (Layout){directions, p->width, hidden, cut});
    add_operands(l, call, p,
                 2 * (double)(p->n.steps * p->n.batch) * (double)(directions * p->width) *
                     (double)(p->n.input + p->n.hidden));
    return true;
}

DEFINE_LOWERING(RNN, .lower = lower_recurrent);
DEFINE_LOWERING(GRU, .lower = lower_recurrent);
DEFINE_LOWERING(LSTM, .lower = lower_recurrent);
