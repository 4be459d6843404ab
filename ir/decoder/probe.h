/* A decoder's graph, typed for a few steps of different lengths. What a value means shows in how it
 * differs between them, whichever exporter wrote it. Nothing here reads a token or runs a layer.
 * Everything raises. */
#pragma once

#include "ir/decoder/ports.h"
#include "ir/graph/walk.h"

typedef enum {
    PROBE_NEAR,
    PROBE_FAR, /* as many rows, at the end of the context */
    PROBE_LONG,
    PROBE_SINGLE,
    PROBE_COUNT
} ProbeKind;

typedef struct {
    int64_t past, rows;
    Expr **typed; /* by place, with static shapes and with composites expanded */
    Map values;   /* from those to their Tensors, as far as they have been asked for */
} Probe;

typedef enum {
    FROM_WEIGHTS, /* and from no input */
    FROM_LENGTHS, /* masks, positions and shapes */
    FROM_TOKENS,
} Source;

typedef struct {
    Builder b;  /* whose arena holds all of this */
    Walk walk;  /* of the logits, and then of the presents */
    int logits; /* their place */
    Source *sources;
    Map presents; /* from a past's Var to the value that replaces it */
    Map inputs;   /* from a Var to its DecoderInput */
    Probe at[PROBE_COUNT];
} Probes;

/* `outputs` is a Tuple, with the logits first. */
Probes *probes_new(Arena *arena, Expr *outputs, Map inputs, int64_t context);

static inline const Shape *probed_shape(const Probes *p, ProbeKind kind, int place)
{
    return &p->at[kind].typed[place]->type.shape;
}

bool grows_with_past(const Probes *p, int place);
/* The axis that has a place for each row, if the rest of the shape is fixed; otherwise -1. */
int row_axis(const Probes *p, int place);

/* Of a place that comes from lengths. */
const Tensor *probed_value(Probes *p, ProbeKind kind, int place);

/* Runs the references from the values in `given`, and those that the probe has, to `typed`. */
const Tensor *probe_evaluate(Arena *arena, const Probe *probe, Expr *typed, const Map *given);

/* For messages: "node 'x'". */
const char *probed_name(Probes *p, int place);
