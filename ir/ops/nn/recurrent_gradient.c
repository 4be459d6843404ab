/* Backpropagation through time for RNN, GRU and LSTM, as one operator that replays the forward
 * pass. Its arguments are the forward ones, padded to LSTM's, and then dY, dY_h and dY_c. */
#include <math.h>
#include <string.h>

#include "ir/graph/builder.h"
#include "ir/graph/evaluate.h"
#include "ir/ops/nn/recurrent.h"

enum { ARG_DY = RNN_ARG_COUNT, ARG_DH, ARG_DC, GRADIENT_ARG_COUNT };

typedef struct {
    Trace t;
    int64_t width;
    /* The gradients of Trace.sums, and of the part of them that comes from the state. They differ
     * only in a GRU's candidate with linear_before_reset. */
    double *sums, *recurrent;
    double *h, *c; /* [batch][hidden], of the states after the current step */
    double *inner; /* of a GRU's reset state */
    double *peepholes;
} Adjoints;

static const Attrs *forward_attrs(Arena *arena, const Op *forward, const Attrs *attrs)
{
    return op_check_attrs(arena, forward,
                          attrs_without(arena, attrs_without(arena, attrs, "of"), "wanted"));
}

static const void *prepare_gradient(Arena *arena, const Op *op, const Attrs *attrs)
{
    (void)op;
    return forward_attrs(arena, op_named(attr_string(attrs, "of", "")), attrs)->prepared;
}

static void infer_recurrent_gradient(const Infer *call)
{
    Ints wanted = attr_ints(call->attrs, "wanted");
    for (int i = 0; i < call->result_count; i++)
        call->results[i].shape = call->args[wanted.items[i]]->shape;
}

static void add_row(double *to, const double *from, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        to[i] += from[i];
}

/* Each of these takes one element's gradient back through a step: `at` is its place in the step's
 * states, and `gate` that of its first gate in the sums. */

static void gru_candidate_back(const Adjoints *d, int64_t at, int64_t gate, double *dh)
{
    const Trace *t = &d->t;
    const Gate *f = t->cell->gates[t->direction], *g = f + 1;
    double clip = t->cell->clip;
    int64_t z = gate + GRU_UPDATE * t->n.hidden, r = gate + GRU_RESET * t->n.hidden;
    int64_t n = gate + GRU_CANDIDATE * t->n.hidden;
    double update = gate_value(f, clip, t->sums[z]);
    d->sums[z] =
        *dh * (t->h[at] - gate_value(g, clip, t->sums[n])) * gate_slope(f, clip, t->sums[z]);
    d->sums[n] = *dh * (1 - update) * gate_slope(g, clip, t->sums[n]);
    *dh *= update;
    if (!t->cell->linear_before_reset)
        return;
    d->recurrent[z] = d->sums[z];
    d->recurrent[r] = d->sums[r] = d->sums[n] * t->c[at] * gate_slope(f, clip, t->sums[r]);
    d->recurrent[n] = d->sums[n] * gate_value(f, clip, t->sums[r]);
}

static void lstm_back(const Adjoints *d, int64_t at, int64_t gate, double dh, double *dc)
{
    const Trace *t = &d->t;
    const Gate *f = t->cell->gates[t->direction], *g = f + 1, *squash = f + 2;
    double clip = t->cell->clip;
    int64_t hidden = t->n.hidden;
    int64_t i = LSTM_INPUT * hidden, o = LSTM_OUTPUT * hidden, forget = LSTM_FORGET * hidden;
    int64_t n = LSTM_CANDIDATE * hidden;
    const double *sum = t->sums + gate, *peephole = t->peepholes + at % hidden;
    double *dsum = d->sums + gate, *dpeephole = d->peepholes + at % hidden;
    double before = t->c[at], after = t->c[at + t->n.batch * hidden];

    dsum[o] = dh * gate_value(squash, INFINITY, after) * gate_slope(f, clip, sum[o]);
    double dafter = *dc + dh * gate_value(f, clip, sum[o]) * gate_slope(squash, INFINITY, after) +
                    dsum[o] * peephole[o];
    bool coupled = t->cell->input_forget;
    double input = gate_value(f, clip, sum[i]);
    dsum[i] = dafter * (gate_value(g, clip, sum[n]) - (coupled ? before : 0)) *
              gate_slope(f, clip, sum[i]);
    dsum[forget] = coupled ? 0 : dafter * before * gate_slope(f, clip, sum[forget]);
    dsum[n] = dafter * input * gate_slope(g, clip, sum[n]);
    *dc = dafter * (coupled ? 1 - input : gate_value(f, clip, sum[forget])) +
          dsum[i] * peephole[i] + dsum[forget] * peephole[forget];
    dpeephole[i] += dsum[i] * before;
    dpeephole[forget] += dsum[forget] * before;
    dpeephole[o] += dsum[o] * after;
}

static void item_back(const Adjoints *d, int64_t step, int64_t item)
{
    const Trace *t = &d->t;
    int64_t hidden = t->n.hidden, row = step * t->n.batch + item;
    for (int64_t j = 0; j < hidden; j++) {
        stop_check(1);
        int64_t at = row * hidden + j, gate = row * d->width + j;
        double *dh = &d->h[item * hidden + j];
        if (t->cell->kind == CELL_GRU) {
            gru_candidate_back(d, at, gate, dh);
            continue;
        }
        if (t->cell->kind == CELL_LSTM)
            lstm_back(d, at, gate, *dh, &d->c[item * hidden + j]);
        else
            d->sums[gate] =
                *dh * gate_slope(t->cell->gates[t->direction], t->cell->clip, t->sums[gate]);
        *dh = 0;
    }
}

static bool resets_state(const Cell *cell)
{
    return cell->kind == CELL_GRU && !cell->linear_before_reset;
}

/* The columns of the sums that the state enters directly. */
static int64_t direct_width(const Adjoints *d)
{
    return resets_state(d->t.cell) ? GRU_CANDIDATE * d->t.n.hidden : d->width;
}

static void gru_reset_back(const Adjoints *d, int64_t step)
{
    const Trace *t = &d->t;
    const Gate *f = t->cell->gates[t->direction];
    int64_t hidden = t->n.hidden, count = t->n.batch * hidden, first = step * t->n.batch * d->width;
    memset(d->inner, 0, (size_t)count * sizeof(double));
    recurrent_product(t->n.batch, hidden, hidden, d->sums + first + GRU_CANDIDATE * hidden,
                      d->width, false, t->r + GRU_CANDIDATE * hidden * hidden, hidden, false,
                      d->inner, hidden);
    for (int64_t i = 0; i < count; i++) {
        stop_check(1);
        int64_t r = first + i / hidden * d->width + GRU_RESET * hidden + i % hidden;
        d->sums[r] =
            d->inner[i] * t->h[step * count + i] * gate_slope(f, t->cell->clip, t->sums[r]);
        d->h[i] += d->inner[i] * gate_value(f, t->cell->clip, t->sums[r]);
    }
}

static void add_incoming(const Eval *call, int arg, int64_t row, int64_t hidden, double *to)
{
    if (call->args[arg])
        add_row(to, (const double *)call->args[arg]->data + row * hidden, hidden);
}

static void step_back(const Eval *call, const Adjoints *d, int64_t step)
{
    const Trace *t = &d->t;
    const RecurrentSizes *n = &t->n;
    for (int64_t item = 0; item < n->batch; item++) {
        int64_t time = recurrent_time(t->cell, n, t->lengths, t->direction, step, item);
        if (time < 0)
            continue;
        add_incoming(call, ARG_DY, recurrent_y_row(t->cell, n, t->direction, time, item), n->hidden,
                     d->h + item * n->hidden);
        if (recurrent_time(t->cell, n, t->lengths, t->direction, step + 1, item) < 0) {
            int64_t row = recurrent_state_row(t->cell, n, t->direction, item);
            add_incoming(call, ARG_DH, row, n->hidden, d->h + item * n->hidden);
            add_incoming(call, ARG_DC, row, n->hidden, d->c + item * n->hidden);
        }
        item_back(d, step, item);
    }
    if (resets_state(t->cell))
        gru_reset_back(d, step);
    recurrent_product(n->batch, n->hidden, direct_width(d),
                      d->recurrent + step * n->batch * d->width, d->width, false, t->r, n->hidden,
                      false, d->h, n->hidden);
}

static void add_input_gradient(const Eval *call, const Adjoints *d, double *dx)
{
    const Trace *t = &d->t;
    const RecurrentSizes *n = &t->n;
    int64_t rows = n->steps * n->batch;
    double *by_step = EVAL_SCRATCH(call, double, rows * n->input);
    recurrent_product(rows, n->input, d->width, d->sums, d->width, false, t->w, n->input, false,
                      by_step, n->input);
    for (int64_t row = 0; row < rows; row++) {
        int64_t item = row % n->batch;
        int64_t time = recurrent_time(t->cell, n, t->lengths, t->direction, row / n->batch, item);
        if (time >= 0)
            add_row(dx + recurrent_x_row(t->cell, n, time, item) * n->input,
                    by_step + row * n->input, n->input);
    }
}

static void add_gradient(const Eval *call, const Adjoints *d, int64_t arg, Tensor *result)
{
    const Trace *t = &d->t;
    const RecurrentSizes *n = &t->n;
    int64_t rows = n->steps * n->batch, hidden = n->hidden, direct = direct_width(d);
    double *all = result->data;
    double *own = all + t->direction * (tensor_count(result) / t->cell->directions);
    switch (arg) {
    case RNN_X:
        add_input_gradient(call, d, all);
        break;
    case RNN_W:
        recurrent_product(d->width, n->input, rows, d->sums, d->width, true, t->x, n->input, false,
                          own, n->input);
        break;
    case RNN_R:
        recurrent_product(direct, hidden, rows, d->recurrent, d->width, true, t->h, hidden, false,
                          own, hidden);
        if (rows > 0)
            recurrent_product(d->width - direct, hidden, rows, d->sums + direct, d->width, true,
                              t->c, hidden, false, own + direct * hidden, hidden);
        break;
    case RNN_B:
        for (int64_t row = 0; row < rows; row++) {
            add_row(own, d->sums + row * d->width, d->width);
            add_row(own + d->width, d->recurrent + row * d->width, d->width);
        }
        break;
    case RNN_P:
        add_row(own, d->peepholes, 3 * hidden);
        break;
    default:
        for (int64_t item = 0; item < n->batch; item++)
            add_row(all + recurrent_state_row(t->cell, n, t->direction, item) * hidden,
                    (arg == RNN_H ? d->h : d->c) + item * hidden, hidden);
    }
}

static void eval_recurrent_gradient(const Eval *call)
{
    const Cell *cell = call->attrs->prepared;
    Ints wanted = attr_ints(call->attrs, "wanted");
    for (int i = 0; i < call->result_count; i++)
        memset(call->results[i].data, 0, tensor_bytes(&call->results[i]));
    for (int direction = 0; direction < cell->directions; direction++) {
        Adjoints d = {.t = recurrent_trace(call, cell, direction)};
        const RecurrentSizes *n = &d.t.n;
        d.width = cell->gate_count * n->hidden;
        int64_t sums = n->steps * n->batch * d.width, states = n->batch * n->hidden;
        d.sums = EVAL_SCRATCH(call, double, sums);
        d.recurrent = cell->linear_before_reset ? EVAL_SCRATCH(call, double, sums) : d.sums;
        d.h = EVAL_SCRATCH(call, double, states);
        d.c = EVAL_SCRATCH(call, double, states);
        d.inner = EVAL_SCRATCH(call, double, states);
        d.peepholes = EVAL_SCRATCH(call, double, d.width);
        for (int64_t step = n->steps - 1; step >= 0; step--)
            step_back(call, &d, step);
        for (int i = 0; i < call->result_count; i++)
            add_gradient(call, &d, wanted.items[i], &call->results[i]);
    }
}

#define OPTIONAL_ARG(name)              \
    {                                   \
        name, LIKE_ARG(0), ARG_OPTIONAL \
    }

DEFINE_OP(RecurrentGradient, .domain = DOMAIN_INTERNAL,
          .args = ARGS(RECURRENT_ARGS, OPTIONAL_ARG("initial_c"), OPTIONAL_ARG("P"),
                       OPTIONAL_ARG("dY"), OPTIONAL_ARG("dY_h"), OPTIONAL_ARG("dY_c")),
          .attrs = ATTR_SPECS(RECURRENT_ATTRS, {"linear_before_reset", ATTR_INT},
                              {"input_forget", ATTR_INT}, {"of", ATTR_STRING, true},
                              {"wanted", ATTR_INTS, true}),
          .max_results = RNN_ARG_COUNT, .precision = EVAL_DOUBLE, .prepare = prepare_gradient,
          .infer = infer_recurrent_gradient, .eval = eval_recurrent_gradient);

void recurrent_vjp(const Backward *call)
{
    Builder *b = call->b;
    Expr *args[GRADIENT_ARG_COUNT] = {0};
    int64_t wanted[RNN_ARG_COUNT];
    int wanted_count = 0;
    for (int i = 0; i < call->arg_count; i++) {
        args[i] = call->args[i];
        if (call->wanted[i])
            wanted[wanted_count++] = i;
    }
    for (int i = 0; i < call->result_count; i++)
        args[ARG_DY + i] = call->dy[i];
    const Attrs *attrs = ATTRS_WITH(b, call->attrs, STRING_ATTR("of", call->op->name),
                                    INTS_ATTR("wanted", wanted, wanted_count));
    Expr *all = ir_call(b, OP(RecurrentGradient), attrs, args, GRADIENT_ARG_COUNT, wanted_count);
    for (int i = 0; i < wanted_count; i++)
        call->dx[wanted[i]] = ir_result(b, all, i);
}
