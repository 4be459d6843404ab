/* The debug executor: runs a model layer by layer, timing each and looking at what it made. */
#pragma once

#include "runtime/model/model.h"

enum { MAX_TIMED_RUNS = 15, MAX_TRACE_EVENTS = 200000 };

/* The extremes and the mean are of the finite elements. */
typedef struct {
    int64_t finite_count, nan_count, inf_count;
    double min, max, sum;
} ValueStats;

/* The iterations of a loop share their layers. */
typedef struct {
    StepInfo step; /* whose flops are those of all calls */
    int64_t calls;
    double us; /* of all calls, in a typical run */
    ValueStats values;
    double times[MAX_TIMED_RUNS];
} Layer;

typedef VEC(Layer *) Layers;

typedef struct {
    const Layer *layer;
    double start_us, us;
} TraceEvent;

typedef struct {
    Layers layers;
    VEC(TraceEvent) trace;        /* of the last run */
    const char *first_non_finite; /* the name of an input or a value, or NULL */
    double flops;
    Answer answer;
} Profile;

/* Values are examined in a run of their own, since that would disturb the caches and the threads
 * of a timed one. As many are timed as fit in `seconds`, and at least one. The result is in the
 * run's arena. Raises. */
Profile model_profile(Model *model, const Query *query, const Run *run, double seconds);

static inline double gflops_of(double flops, double us)
{
    return us > 0 ? flops / us / 1e3 : 0;
}
