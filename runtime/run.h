/* One request's use of the runtime: its memory, its deadline, and who watches it. */
#pragma once

#include "ir/support/containers.h"
#include "ir/tensor.h"

/* A step of a plan, as it is shown. */
typedef struct {
    const char *name;   /* of the ONNX value that it makes, or of its operator */
    const char *op;     /* the operator; for a fused group, all of them joined by '+' */
    const char *kernel; /* "reference" if it has no fast one */
    Names origin;
    double flops;
    DType dtype; /* of its first result; undefined if a later step finishes the value */
    Shape shape;
} StepInfo;

typedef VEC(StepInfo) StepInfos;

typedef struct Run {
    Arena *arena; /* holds the results; its budget bounds all of the run's memory */

    /* All below may be left zero. */
    int64_t deadline_ns;          /* on clock_ns(); past it the run fails with ERR_DEADLINE */
    const atomic_bool *cancelled; /* once true, the run fails with ERR_CANCELLED */
    /* Fail at once with ERR_NOT_QUICK unless the plan exists and is known to take less time
     * than handing the request to another thread. */
    bool only_if_quick;

    /* Called after each step, with the results that it finished. It may raise. */
    void (*observe)(struct Run *run, const StepInfo *step, const Tensor *results, int result_count,
                    int64_t start_ns, int64_t end_ns);
    void *context; /* for the hook */
} Run;
