/* Looking into a model without running it. */
#pragma once

#include "runtime/inspect/example.h"
#include "runtime/inspect/inspect.h"
#include "server/models/served.h"

typedef struct {
    const char *model, *version; /* each may be NULL, as for infer_open */
    InspectRequest asked;        /* with no stage, it asks for examples of the inputs */
    const char *form;            /* NULL, or as for task_form */

    /* The results. */
    ServedModel *served;
    Model *shown;
    Inspection inspection;
    Examples examples;
} GraphCall;

/* In place of job_continue. */
void graph_submit(Job *job, GraphCall *call, Continuation answer, void *context);
