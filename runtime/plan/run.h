/* One request's use of the runtime: its memory, its deadline, and who watches it. */
#pragma once

#include "runtime/lower/step_info.h"

/* A step that has just run. */
typedef struct {
    const StepInfo *info;
    const struct Expr *call;
    const Tensor *const *args; /* of the Call; NULL after a fast kernel, which may overwrite them */
    const Tensor *results;     /* those that the step finished */
    int result_count;
    int64_t start_ns, end_ns;
} StepReport;

typedef struct Run {
    Arena *arena; /* holds the results; its budget bounds all of the run's memory */

    /* All below may be left zero. */
    struct Overlay *overlay;      /* of the model: weights in place of, or beside, its own */
    int64_t deadline_ns;          /* on clock_ns(); past it the run fails with ERR_DEADLINE */
    const atomic_bool *cancelled; /* once true, the run fails with ERR_CANCELLED */
    /* Fail at once with ERR_NOT_QUICK unless the plan exists and is known to take less time
     * than handing the request to another thread, whatever the values. If it overruns all the same,
     * it gives up with that error. */
    bool only_if_quick;

    void (*observe)(struct Run *run, const StepReport *step); /* after each; it may raise */
    void *context;                                            /* for the hook */
} Run;
