/* Explaining what a model makes of some items or tensors. */
#pragma once

#include "explain/explain.h"
#include "server/service/infer.h"

typedef struct {
    InferCall *infer;   /* has the model, and the items or the inputs */
    Question question;  /* set what the client chose; the rest comes from `infer` */
    Explanations found; /* filled */
} ExplainCall;

/* Sets the question's target to the class of that label. */
void explain_choose_label(ExplainCall *call, const char *label);
/* In place of job_continue. */
void explain_submit(ExplainCall *call, Continuation answer, void *context);
