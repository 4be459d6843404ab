/* RNN, GRU and LSTM: attributes, types and the operators' entries. */
#include "ir/ops/nn/recurrent.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "ir/ops/shared/arguments.h"

static const struct {
    const char *name;
    int parameter_count;
    float alpha, beta;
} gate_functions[] = {
    [GATE_SIGMOID] = {"Sigmoid"},
    [GATE_TANH] = {"Tanh"},
    [GATE_RELU] = {"Relu"},
    [GATE_HARD_SIGMOID] = {"HardSigmoid", 2, 0.2F, 0.5F},
    [GATE_AFFINE] = {"Affine", 2, 1, 0},
    [GATE_LEAKY_RELU] = {"LeakyRelu", 1, 0.01F},
    [GATE_THRESHOLDED_RELU] = {"ThresholdedRelu", 1, 1},
    [GATE_SCALED_TANH] = {"ScaledTanh", 2, 1, 1},
    [GATE_ELU] = {"Elu", 1, 1},
    [GATE_SOFTSIGN] = {"Softsign"},
    [GATE_SOFTPLUS] = {"Softplus"},
};

typedef struct {
    CellKind kind;
    int gate_count, function_count;
    GateFunction defaults[3];
} CellSpec;

static float take_parameter(Floats *list, float fallback)
{
    if (list->count == 0)
        return fallback;
    list->count--;
    return *list->items++;
}

/* Only the functions that have parameters take theirs from the lists. */
static Gate gate_named(const char *name, Floats *alphas, Floats *betas)
{
    for (size_t i = 0; i < COUNT_OF(gate_functions); i++) {
        if (strcasecmp(name, gate_functions[i].name) != 0)
            continue;
        Gate gate = {(GateFunction)i};
        if (gate_functions[i].parameter_count > 0)
            gate.alpha = take_parameter(alphas, gate_functions[i].alpha);
        if (gate_functions[i].parameter_count > 1)
            gate.beta = take_parameter(betas, gate_functions[i].beta);
        return gate;
    }
    raise_error(ERR_INVALID, "unknown activation '%s'", name);
}

static const void *prepare_cell(Arena *arena, const Op *op, const Attrs *attrs)
{
    const CellSpec *spec = op->data;
    int direction = ATTR_CHOICE(attrs, "direction", "forward", "reverse", "bidirectional");
    int64_t layout = attr_int(attrs, "layout", 0);
    require(layout == 0 || layout == 1, "layout is %" PRId64 ", expected 0 or 1", layout);
    Cell *cell = ARENA_NEW(arena, Cell, 1);
    *cell = (Cell){
        .kind = spec->kind,
        .gate_count = spec->gate_count,
        .directions = direction == 2 ? 2 : 1,
        .reversed = {direction == 1, true},
        .clip = attr_float(attrs, "clip", INFINITY),
        .batch_first = layout == 1,
        .linear_before_reset = attr_int(attrs, "linear_before_reset", 0) != 0,
        .input_forget = attr_int(attrs, "input_forget", 0) != 0,
    };
    require(cell->clip > 0, "clip is %g, expected a positive number", cell->clip);

    /* RNN's own default lists two directions' functions, and exporters copy it. */
    Strings names = attr_strings(attrs, "activations");
    int count = spec->function_count;
    require(names.count == 0 || names.count == cell->directions * count || names.count == 2 * count,
            "got %" PRId64 " activations, expected %d", names.count, cell->directions * count);
    Floats alphas = attr_floats(attrs, "activation_alpha");
    Floats betas = attr_floats(attrs, "activation_beta");
    for (int d = 0; d < cell->directions; d++)
        for (int i = 0; i < count; i++)
            cell->gates[d][i] = names.count
                                    ? gate_named(names.items[d * count + i].bytes, &alphas, &betas)
                                    : (Gate){spec->defaults[i]};
    return cell;
}

RecurrentSizes recurrent_sizes(const Cell *cell, const Shape *x, const Shape *r)
{
    return (RecurrentSizes){shape_dim(x, cell->batch_first), shape_dim(x, !cell->batch_first),
                            shape_dim(x, 2), shape_dim(r, 2)};
}

static void infer_recurrent(const Infer *call)
{
    const Cell *cell = call->attrs->prepared;
    infer_require_rank(call, RNN_X, 3);
    infer_require_rank(call, RNN_R, 3);
    RecurrentSizes n = recurrent_sizes(cell, &call->args[RNN_X]->shape, &call->args[RNN_R]->shape);
    if (attr_find(call->attrs, "hidden_size")) {
        int64_t declared = attr_int(call->attrs, "hidden_size", 0);
        require(declared > 0, "hidden_size is %" PRId64 ", expected a positive number", declared);
        n.hidden = dim_unify(n.hidden, declared, "R's last dimension and hidden_size");
    }
    int64_t directions = cell->directions, width = dim_mul(n.hidden, cell->gate_count);
    require(MAX(MAX(dim_mul(n.steps, n.batch), n.batch), MAX(n.input, width)) <= INT32_MAX,
            "the sequence or the cell is too large");

    Shape state = cell->batch_first ? SHAPE(n.batch, directions, n.hidden)
                                    : SHAPE(directions, n.batch, n.hidden);
    infer_require_shape(call, RNN_W, SHAPE(directions, width, n.input));
    infer_require_shape(call, RNN_R, SHAPE(directions, width, n.hidden));
    infer_require_shape(call, RNN_B, SHAPE(directions, dim_mul(width, 2)));
    infer_require_shape(call, RNN_LENGTHS, SHAPE(n.batch));
    infer_require_shape(call, RNN_H, state);
    infer_require_shape(call, RNN_C, state);
    infer_require_shape(call, RNN_P, SHAPE(directions, dim_mul(n.hidden, 3)));

    call->results[0].shape = cell->batch_first ? SHAPE(n.batch, n.steps, directions, n.hidden)
                                               : SHAPE(n.steps, directions, n.batch, n.hidden);
    for (int i = 1; i < call->result_count; i++)
        call->results[i].shape = state;
}

void recurrent_check_lengths(const RecurrentSizes *n, const int32_t *lengths)
{
    for (int64_t i = 0; lengths && i < n->batch; i++)
        if (lengths[i] < 0 || lengths[i] > n->steps)
            raise_coded(ERR_INVALID, "out_of_range",
                        "sequence_lens[%" PRId64 "] is %d, expected 0 to %" PRId64, i, lengths[i],
                        n->steps);
}

/* An item of length 0 has zeros for its final states, as in ONNX Runtime. */
static void store_results(const Eval *call, const Trace *t)
{
    const RecurrentSizes *n = &t->n;
    size_t row_bytes = (size_t)n->hidden * sizeof(double);
    for (int64_t item = 0; item < n->batch; item++) {
        int64_t length = t->lengths ? t->lengths[item] : n->steps;
        for (int64_t step = 0; step < length; step++) {
            int64_t time = recurrent_time(t->cell, n, t->lengths, t->direction, step, item);
            int64_t row = recurrent_y_row(t->cell, n, t->direction, time, item);
            memcpy((double *)call->results[0].data + row * n->hidden,
                   t->h + ((step + 1) * n->batch + item) * n->hidden, row_bytes);
        }
        int64_t row = recurrent_state_row(t->cell, n, t->direction, item);
        for (int i = 1; length > 0 && i < call->result_count; i++)
            memcpy((double *)call->results[i].data + row * n->hidden,
                   (i == 1 ? t->h : t->c) + (length * n->batch + item) * n->hidden, row_bytes);
    }
}

static void eval_recurrent(const Eval *call)
{
    const Cell *cell = call->attrs->prepared;
    for (int i = 0; i < call->result_count; i++)
        memset(call->results[i].data, 0, tensor_bytes(&call->results[i]));
    for (int direction = 0; direction < cell->directions; direction++) {
        Trace trace = recurrent_trace(call, cell, direction);
        store_results(call, &trace);
    }
}

#define RECURRENT_HOOKS                                                          \
    .precision = EVAL_DOUBLE, .prepare = prepare_cell, .infer = infer_recurrent, \
    .eval = eval_recurrent, .vjp = recurrent_vjp

static const CellSpec rnn = {CELL_RNN, 1, 1, {GATE_TANH}};
static const CellSpec gru = {CELL_GRU, 3, 2, {GATE_SIGMOID, GATE_TANH}};
static const CellSpec lstm = {CELL_LSTM, 4, 3, {GATE_SIGMOID, GATE_TANH, GATE_TANH}};

DEFINE_OP(RNN, .args = ARGS(RECURRENT_ARGS), .attrs = ATTR_SPECS(RECURRENT_ATTRS), .max_results = 2,
          .data = &rnn, RECURRENT_HOOKS, .cost = COST_BY_SHAPES);
DEFINE_OP(GRU, .args = ARGS(RECURRENT_ARGS),
          .attrs = ATTR_SPECS(RECURRENT_ATTRS, {"linear_before_reset", ATTR_INT}), .max_results = 2,
          .data = &gru, RECURRENT_HOOKS, .cost = COST_BY_SHAPES);
DEFINE_OP(LSTM,
          .args = ARGS(RECURRENT_ARGS, {"initial_c", LIKE_ARG(0), ARG_OPTIONAL},
                       {"P", LIKE_ARG(0), ARG_OPTIONAL}),
          .attrs = ATTR_SPECS(RECURRENT_ATTRS, {"input_forget", ATTR_INT}), .max_results = 3,
          .data = &lstm, RECURRENT_HOOKS, .cost = COST_BY_SHAPES);
