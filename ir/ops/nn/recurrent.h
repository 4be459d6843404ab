/* What RNN, GRU and LSTM share between their reference, their gradient and their lowering. */
#pragma once

#include "ir/graph/op.h"

typedef enum { CELL_RNN, CELL_GRU, CELL_LSTM } CellKind;

/* Arguments, and the order of the gates along W, R and each half of B. */
enum { RNN_X, RNN_W, RNN_R, RNN_B, RNN_LENGTHS, RNN_H, RNN_C, RNN_P, RNN_ARG_COUNT };
enum { GRU_UPDATE, GRU_RESET, GRU_CANDIDATE };
enum { LSTM_INPUT, LSTM_OUTPUT, LSTM_FORGET, LSTM_CANDIDATE };

/* clang-format off */
#define RECURRENT_ARGS                                                                 \
    {"X", FLOAT_TYPES}, {"W", LIKE_ARG(0)}, {"R", LIKE_ARG(0)},                        \
        {"B", LIKE_ARG(0), ARG_OPTIONAL}, {"sequence_lens", DT_SET(DT_I32), ARG_OPTIONAL}, \
        {"initial_h", LIKE_ARG(0), ARG_OPTIONAL}
#define RECURRENT_ATTRS                                                                    \
    {"activation_alpha", ATTR_FLOATS}, {"activation_beta", ATTR_FLOATS},                   \
        {"activations", ATTR_STRINGS}, {"clip", ATTR_FLOAT}, {"direction", ATTR_STRING},   \
        {"hidden_size", ATTR_INT}, {"layout", ATTR_INT}
/* clang-format on */

typedef enum {
    GATE_SIGMOID,
    GATE_TANH,
    GATE_RELU,
    GATE_HARD_SIGMOID,
    GATE_AFFINE,
    GATE_LEAKY_RELU,
    GATE_THRESHOLDED_RELU,
    GATE_SCALED_TANH,
    GATE_ELU,
    GATE_SOFTSIGN,
    GATE_SOFTPLUS,
} GateFunction;

typedef struct {
    GateFunction function;
    float alpha, beta;
} Gate;

/* A Call's attributes, prepared. */
typedef struct {
    CellKind kind;
    int gate_count, directions;
    bool reversed[2];
    Gate gates[2][3]; /* ONNX's f, g and h for each direction */
    float clip;       /* infinite if there is none */
    bool batch_first, linear_before_reset, input_forget;
} Cell;

typedef struct {
    int64_t steps, batch, input, hidden;
} RecurrentSizes;

RecurrentSizes recurrent_sizes(const Cell *cell, const Shape *x, const Shape *r);

/* Which row, of `input` or `hidden` elements, holds something in X, Y and a state. */
static inline int64_t recurrent_x_row(const Cell *cell, const RecurrentSizes *n, int64_t time,
                                      int64_t item)
{
    return cell->batch_first ? item * n->steps + time : time * n->batch + item;
}

static inline int64_t recurrent_y_row(const Cell *cell, const RecurrentSizes *n, int direction,
                                      int64_t time, int64_t item)
{
    return cell->batch_first ? (item * n->steps + time) * cell->directions + direction
                             : (time * cell->directions + direction) * n->batch + item;
}

static inline int64_t recurrent_state_row(const Cell *cell, const RecurrentSizes *n, int direction,
                                          int64_t item)
{
    return cell->batch_first ? item * cell->directions + direction : direction * n->batch + item;
}

/* The time that an item is at in a step, or -1 once it has ended. `lengths` may be NULL. */
static inline int64_t recurrent_time(const Cell *cell, const RecurrentSizes *n,
                                     const int32_t *lengths, int direction, int64_t step,
                                     int64_t item)
{
    int64_t length = lengths ? lengths[item] : n->steps;
    if (step >= length)
        return -1;
    return cell->reversed[direction] ? length - 1 - step : step;
}

void recurrent_check_lengths(const RecurrentSizes *n, const int32_t *lengths); /* raises */

/* One direction's forward pass in float64, with all that going backward needs. The first axis of
 * each buffer is the step, which for a reversed direction is not the time. */
typedef struct {
    const Cell *cell;
    RecurrentSizes n;
    int direction;
    const int32_t *lengths;
    const double *w, *r, *bias, *peepholes; /* this direction's; zeros if omitted */
    double *x;                              /* [steps][batch][input] */
    double *sums;                           /* [steps][batch][gates * hidden], before the gates */
    double *h;                              /* [steps + 1][batch][hidden] */
    /* Like h: an LSTM's cell state; for a GRU, the candidate's recurrent sum with
     * linear_before_reset, and otherwise the reset state that goes into it. */
    double *c;
} Trace;

Trace recurrent_trace(const Eval *call, const Cell *cell, int direction);

double gate_value(const Gate *gate, double clip, double x);
double gate_slope(const Gate *gate, double clip, double x);

/* c[m,n] += a * b, each matrix with its row stride. */
void recurrent_product(int64_t m, int64_t n, int64_t k, const double *a, int64_t a_stride,
                       bool transpose_a, const double *b, int64_t b_stride, bool transpose_b,
                       double *c, int64_t c_stride);

void recurrent_vjp(const Backward *call);
