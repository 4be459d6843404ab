/* For work that runs models many times within one request. */
#pragma once

#include "runtime/model/model.h"

/* For Query.outputs, where a zeroed list would mean the model's. */
#define NO_OUTPUTS ((Names){&no_output_name, 0})
static const char *const no_output_name = "";

/* As model_run with the results in `into`, except that it raises. */
static inline Answer model_run_in(Arena *into, Model *model, const Query *query, const Run *like)
{
    Run run = *like;
    run.arena = into;
    run.only_if_quick = false;
    Answer answer;
    Error err;
    if (!model_run(model, query, &run, &answer, &err))
        raise_again(&err);
    return answer;
}
