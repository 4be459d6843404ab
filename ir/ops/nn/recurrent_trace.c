/* The reference forward pass of RNN, GRU and LSTM. */
#include <math.h>
#include <string.h>

#include "ir/ops/nn/recurrent.h"
#include "ir/ops/shared/blas.h"

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

double gate_value(const Gate *gate, double clip, double x)
{
    x = x > clip ? clip : x < -clip ? -clip : x;
    double line = gate->alpha * x + gate->beta;
    switch (gate->function) {
    case GATE_SIGMOID:
        return sigmoid(x);
    case GATE_TANH:
        return tanh(x);
    case GATE_RELU:
        return x < 0 ? 0 : x;
    case GATE_HARD_SIGMOID:
        return line < 0 ? 0 : line > 1 ? 1 : line;
    case GATE_AFFINE:
        return line;
    case GATE_LEAKY_RELU:
        return x < 0 ? gate->alpha * x : x;
    case GATE_THRESHOLDED_RELU:
        return x <= gate->alpha ? 0 : x;
    case GATE_SCALED_TANH:
        return gate->alpha * tanh(gate->beta * x);
    case GATE_ELU:
        return x < 0 ? gate->alpha * expm1(x) : x;
    case GATE_SOFTSIGN:
        return x / (1 + fabs(x));
    case GATE_SOFTPLUS:
        break;
    }
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}

double gate_slope(const Gate *gate, double clip, double x)
{
    if (fabs(x) > clip)
        return 0;
    double y = gate_value(gate, clip, x);
    switch (gate->function) {
    case GATE_SIGMOID:
        return y * (1 - y);
    case GATE_TANH:
        return 1 - y * y;
    case GATE_RELU:
        return x > 0;
    case GATE_HARD_SIGMOID:
        return y > 0 && y < 1 ? gate->alpha : 0;
    case GATE_AFFINE:
        return gate->alpha;
    case GATE_LEAKY_RELU:
        return x > 0 ? 1 : gate->alpha;
    case GATE_THRESHOLDED_RELU:
        return x > gate->alpha;
    case GATE_SCALED_TANH:
        return (double)gate->alpha * gate->beta / pow(cosh(gate->beta * x), 2);
    case GATE_ELU:
        return x > 0 ? 1 : y + gate->alpha;
    case GATE_SOFTSIGN:
        return 1 / pow(1 + fabs(x), 2);
    case GATE_SOFTPLUS:
        break;
    }
    return sigmoid(x);
}

void recurrent_product(int64_t m, int64_t n, int64_t k, const double *a, int64_t a_stride,
                       bool transpose_a, const double *b, int64_t b_stride, bool transpose_b,
                       double *c, int64_t c_stride)
{
    if (m > 0 && n > 0 && k > 0)
        blas_multiply(DT_F64, m, n, k, (BlasMatrix){(void *)a, a_stride, transpose_a},
                      (BlasMatrix){(void *)b, b_stride, transpose_b}, 1, (BlasMatrix){c, c_stride});
}

/* to += state * R', for `count` gates from `first`. */
static void add_recurrent(const Trace *t, const double *state, int first, int count, double *to,
                          int64_t to_stride)
{
    int64_t hidden = t->n.hidden;
    recurrent_product(t->n.batch, count * hidden, hidden, state, hidden, false,
                      t->r + first * hidden * hidden, hidden, true, to, to_stride);
}

static void rnn_step(const Trace *t, double *sums, double *h)
{
    int64_t count = t->n.batch * t->n.hidden;
    add_recurrent(t, h, 0, 1, sums, t->n.hidden);
    for (int64_t i = 0; i < count; i++) {
        stop_check(1);
        h[count + i] = gate_value(t->cell->gates[t->direction], t->cell->clip, sums[i]);
    }
}

static void gru_step(const Trace *t, double *sums, double *h, double *inner)
{
    const Cell *cell = t->cell;
    const Gate *f = cell->gates[t->direction], *g = f + 1;
    int64_t hidden = t->n.hidden, count = t->n.batch * hidden;
    add_recurrent(t, h, GRU_UPDATE, 2, sums, 3 * hidden);
    if (cell->linear_before_reset)
        add_recurrent(t, h, GRU_CANDIDATE, 1, inner, hidden);
    for (int64_t i = 0; i < count; i++) {
        double *sum = sums + i / hidden * 3 * hidden + i % hidden;
        stop_check(1);
        double reset = gate_value(f, cell->clip, sum[GRU_RESET * hidden]);
        if (cell->linear_before_reset) {
            inner[i] += t->bias[(3 + GRU_CANDIDATE) * hidden + i % hidden];
            sum[GRU_CANDIDATE * hidden] += reset * inner[i];
        } else {
            inner[i] = reset * h[i];
        }
    }
    if (!cell->linear_before_reset)
        add_recurrent(t, inner, GRU_CANDIDATE, 1, sums + GRU_CANDIDATE * hidden, 3 * hidden);
    for (int64_t i = 0; i < count; i++) {
        const double *sum = sums + i / hidden * 3 * hidden + i % hidden;
        stop_check(1);
        double update = gate_value(f, cell->clip, sum[GRU_UPDATE * hidden]);
        h[count + i] =
            (1 - update) * gate_value(g, cell->clip, sum[GRU_CANDIDATE * hidden]) + update * h[i];
    }
}

static void lstm_step(const Trace *t, double *sums, double *h, double *c)
{
    const Cell *cell = t->cell;
    const Gate *f = cell->gates[t->direction], *g = f + 1, *squash = f + 2;
    int64_t hidden = t->n.hidden, count = t->n.batch * hidden;
    add_recurrent(t, h, 0, 4, sums, 4 * hidden);
    for (int64_t i = 0; i < count; i++) {
        double *sum = sums + i / hidden * 4 * hidden + i % hidden;
        stop_check(4);
        const double *peephole = t->peepholes + i % hidden;
        sum[LSTM_INPUT * hidden] += peephole[LSTM_INPUT * hidden] * c[i];
        sum[LSTM_FORGET * hidden] += peephole[LSTM_FORGET * hidden] * c[i];
        double input = gate_value(f, cell->clip, sum[LSTM_INPUT * hidden]);
        double forget =
            cell->input_forget ? 1 - input : gate_value(f, cell->clip, sum[LSTM_FORGET * hidden]);
        double next = c[count + i] =
            forget * c[i] + input * gate_value(g, cell->clip, sum[LSTM_CANDIDATE * hidden]);
        sum[LSTM_OUTPUT * hidden] += peephole[LSTM_OUTPUT * hidden] * next;
        h[count + i] = gate_value(f, cell->clip, sum[LSTM_OUTPUT * hidden]) *
                       gate_value(squash, INFINITY, next);
    }
}

static const void *argument(const Eval *call, int index)
{
    return index < call->arg_count && call->args[index] ? call->args[index]->data : NULL;
}

static const double *weights_of(const Eval *call, int index, int direction, int64_t count)
{
    const double *all = argument(call, index);
    return all ? all + direction * count : EVAL_SCRATCH(call, double, count);
}

static double *states_from(const Eval *call, const Trace *t, int index)
{
    const RecurrentSizes *n = &t->n;
    double *states = EVAL_SCRATCH(call, double, (n->steps + 1) * n->batch * n->hidden);
    const double *initial = argument(call, index);
    for (int64_t item = 0; initial && item < n->batch; item++)
        memcpy(states + item * n->hidden,
               initial + recurrent_state_row(t->cell, n, t->direction, item) * n->hidden,
               (size_t)n->hidden * sizeof(double));
    return states;
}

/* Lays X out by step, and gives the sums all that does not depend on the state. */
static void project_inputs(const Trace *t, const double *x)
{
    const RecurrentSizes *n = &t->n;
    int64_t width = t->cell->gate_count * n->hidden, rows = n->steps * n->batch;
    int64_t recurrent_bias = t->cell->linear_before_reset ? GRU_CANDIDATE * n->hidden : width;
    for (int64_t row = 0; row < rows; row++) {
        stop_check(width + n->input);
        int64_t item = row % n->batch;
        int64_t time = recurrent_time(t->cell, n, t->lengths, t->direction, row / n->batch, item);
        if (time >= 0)
            memcpy(t->x + row * n->input, x + recurrent_x_row(t->cell, n, time, item) * n->input,
                   (size_t)n->input * sizeof(double));
        for (int64_t j = 0; j < width; j++)
            t->sums[row * width + j] = t->bias[j] + (j < recurrent_bias ? t->bias[width + j] : 0);
    }
    recurrent_product(rows, width, n->input, t->x, n->input, false, t->w, n->input, true, t->sums,
                      width);
}

Trace recurrent_trace(const Eval *call, const Cell *cell, int direction)
{
    RecurrentSizes n = recurrent_sizes(cell, &call->args[RNN_X]->shape, &call->args[RNN_R]->shape);
    int64_t width = cell->gate_count * n.hidden, count = n.batch * n.hidden;
    Trace t = {
        .cell = cell,
        .n = n,
        .direction = direction,
        .lengths = argument(call, RNN_LENGTHS),
        .w = weights_of(call, RNN_W, direction, width * n.input),
        .r = weights_of(call, RNN_R, direction, width * n.hidden),
        .bias = weights_of(call, RNN_B, direction, 2 * width),
        .peepholes = weights_of(call, RNN_P, direction, 3 * n.hidden),
        .x = EVAL_SCRATCH(call, double, n.steps *n.batch *n.input),
        .sums = EVAL_SCRATCH(call, double, n.steps *n.batch *width),
    };
    recurrent_check_lengths(&n, t.lengths);
    t.h = states_from(call, &t, RNN_H);
    t.c = states_from(call, &t, RNN_C);
    project_inputs(&t, argument(call, RNN_X));

    for (int64_t step = 0; step < n.steps; step++) {
        stop_check(1);
        double *sums = t.sums + step * n.batch * width;
        double *h = t.h + step * count, *c = t.c + step * count;
        if (cell->kind == CELL_RNN)
            rnn_step(&t, sums, h);
        else if (cell->kind == CELL_GRU)
            gru_step(&t, sums, h, c);
        else
            lstm_step(&t, sums, h, c);
        /* An item that has ended must not run on to infinity, which would spoil sums over items. */
        for (int64_t item = 0; item < n.batch; item++)
            if (recurrent_time(cell, &n, t.lengths, direction, step, item) < 0)
                memset(h + count + item * n.hidden, 0, (size_t)n.hidden * sizeof(double));
    }
    return t;
}
