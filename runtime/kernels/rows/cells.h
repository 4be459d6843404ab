/* The element-wise part of one time step of a recurrent cell, for one item of the batch. */
#pragma once

#include <stddef.h>

#include "runtime/cpu/dispatch.h"

typedef enum { SQUASH_SIGMOID, SQUASH_TANH, SQUASH_LINE } SquashKind;

/* An activation. A line is clamp(alpha * x + beta, low, high). */
typedef struct {
    SquashKind kind;
    float alpha, beta, low, high;
} Squash;

/* A gate's sum is its run of `hidden` floats in `input` plus that in `recurrent`. Gates are in
 * ONNX's order: z, r, h for a GRU, and i, o, f, c for an LSTM. */
typedef struct {
    size_t hidden;
    Squash f, g, h;
    float clip;
    bool coupled;           /* an LSTM's forget gate is 1 less its input gate */
    const float *peepholes; /* an LSTM's, or NULL */
    const float *late_bias; /* if not NULL, a GRU resets its candidate's recurrent sum plus this */
    const float *input, *recurrent;
    float *state; /* updated in place */
    float *inner; /* an LSTM's cell state; a GRU's reset state */
} CellStep;

typedef struct CellKernels {
    void (*rnn)(const CellStep *step);
    void (*gru_reset)(const CellStep *step); /* only fills `inner` */
    void (*gru)(const CellStep *step);
    void (*lstm)(const CellStep *step);
} CellKernels;

KERNEL_FAMILY(CellKernels, cell_kernels)
