#include "server/service/graph.h"

#include "config/settings/settings.h"
#include "server/models/registry.h"

/* A look may compile, so it must not take the places of requests; nor should it wait behind the
 * requests of the model that it is there to explain. */
static Queue looks = {"/graph", 2, 4096};

typedef struct {
    Job *job;
    GraphCall *call;
    Continuation answer;
    void *context;
} Look;

static void take_look(void *context)
{
    const Look *look = context;
    GraphCall *call = look->call;
    Arena *arena = &look->job->arena;
    Model *model = call->shown = task_form(call->served->task, call->form);
    Error err;
    if (!call->asked.stage)
        call->examples = model_examples(arena, model, call->asked.shapes, call->asked.shape_count,
                                        feature_enabled(FEATURE_GRAPH));
    else if (!model_try_inspect(model, &call->asked, arena, &call->inspection, &err))
        raise_again(&err);
    look->answer(look->context);
}

void graph_submit(Job *job, GraphCall *call, Continuation answer, void *context)
{
    call->served = registry_find(&job->arena, call->model, call->version);
    Look *look = ARENA_NEW(&job->arena, Look, 1);
    *look = (Look){job, call, answer, context};
    job_continue(job, &looks, take_look, look);
}
