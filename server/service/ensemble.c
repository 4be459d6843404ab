#include "server/service/ensemble.h"

#include "ir/support/clock.h"
#include "server/models/ensemble.h"
#include "server/policies/policy.h"
#include "server/service/protocol.h"

/* An edge's tensor in one request. */
typedef struct {
    Tensor tensor;   /* has no data while it is absent */
    Arena memory;    /* of one that a step wrote */
    atomic_int uses; /* by steps that are yet to end, and by the answer */
} Flow;

typedef struct {
    struct Passage *passage;
    const EnsembleStep *step;
    Job *job;           /* NULL if no output that was asked for needs it */
    atomic_int missing; /* of its inputs */
    ProtocolCall call;
    Inference *inference;
} StepRun;

/* One request's way through the ensemble. */
typedef struct Passage {
    Inference *inference;
    const Ensemble *ensemble;
    Flow *flows;
    StepRun *steps;
    Names outputs;
} Passage;

static void end_step(void *context)
{
    StepRun *run = context;
    const Passage *passage = run->passage;
    const StepPorts *inputs = &run->step->inputs, *outputs = &run->step->outputs;
    for (int i = 0, answered = 0; i < outputs->count; i++) {
        Flow *flow = &passage->flows[outputs->items[i].edge];
        if (flow->uses == 0)
            continue;
        /* The member's own may be a part of a batch, which goes when this job ends. */
        Tensor tensor = protocol_output(&run->call, &run->inference->answer, answered++);
        flow->tensor = tensor_clone(&flow->memory, &tensor);
    }
    for (int i = 0; i < inputs->count; i++)
        if (--passage->flows[inputs->items[i].edge].uses == 0)
            arena_free(&passage->flows[inputs->items[i].edge].memory);
    for (int i = 0; i < outputs->count; i++) {
        const Edge *edge = &passage->ensemble->edges.items[outputs->items[i].edge];
        for (int k = 0; k < edge->readers.count; k++) {
            StepRun *reader = &passage->steps[edge->readers.items[k]];
            if (reader->job && --reader->missing == 0)
                job_wake(reader->job);
        }
    }
}

static void start_step(void *context)
{
    StepRun *run = context;
    const Passage *passage = run->passage;
    const EnsembleStep *step = run->step;
    Arena *arena = &run->job->arena;
    run->job->received_ns = clock_ns();
    run->inference = inference_new(run->job, step->member);
    run->inference->run.arena = arena_child(arena); /* which is freed as the step ends */
    run->call = (ProtocolCall){arena, step->member, passage->inference->timeout_us,
                               .sequence = passage->inference->sequence};
    for (int i = 0; i < step->inputs.count; i++) {
        const StepPort *port = &step->inputs.items[i];
        Tensor tensor = passage->flows[port->edge].tensor;
        if (!tensor.data)
            continue;
        tensor.shape = shape_across_edge(&tensor.shape, &port->shape, step->member->config);
        protocol_add_input(&run->call, port->input, tensor,
                           arena_printf(arena, "input '%s'", port->name));
    }
    for (int i = 0; i < step->outputs.count; i++)
        if (passage->flows[step->outputs.items[i].edge].uses > 0)
            protocol_add_output(&run->call, step->outputs.items[i].name, 0);
    protocol_submit(&run->call, run->inference, end_step, run);
}

static void name_failed_step(void *context)
{
    const StepRun *run = context;
    if (run->job->failed)
        fail_within(&run->job->error, "in ensemble '%s', %s", run->passage->inference->served->name,
                    run->step->label);
}

static bool is_needed(const Passage *passage, const EnsembleStep *step)
{
    for (int i = 0; i < step->outputs.count; i++)
        if (passage->flows[step->outputs.items[i].edge].uses > 0)
            return true;
    return false;
}

static void use_edge(Passage *passage, int place)
{
    const Edge *edge = &passage->ensemble->edges.items[place];
    if (edge->writer < 0 && !edge->is_optional && !passage->flows[place].tensor.data)
        raise_coded(ERR_INVALID, "missing_input", "input '%s' is missing; expected %s%s",
                    edge->name, dtype_name(edge->type.dtype), SHAPE_TEXT(&edge->type.shape));
    passage->flows[place].uses++;
}

static void spawn_step(Passage *passage, StepRun *run)
{
    for (int i = 0; i < run->step->inputs.count; i++) {
        int place = run->step->inputs.items[i].edge;
        use_edge(passage, place);
        run->missing += passage->ensemble->edges.items[place].writer >= 0;
    }
    Job *parent = passage->inference->job;
    const ServedModel *served = passage->inference->served;
    run->job = job_spawn(parent, &parent->arena);
    arena_defer(&run->job->arena, name_failed_step, run);
    if (run->missing > 0)
        job_park(run->job, INT64_MAX, served->queue, start_step, run);
    else
        job_continue(run->job, served->queue, start_step, run);
}

static void answer(void *context)
{
    const Passage *passage = context;
    Inference *inference = passage->inference;
    const ServedModel *served = inference->served;
    Arena *arena = inference->run.arena;
    NamedTensor *outputs = ARENA_NEW(arena, NamedTensor, passage->outputs.count + 1);
    for (int i = 0; i < passage->outputs.count; i++) {
        const char *name = passage->outputs.items[i];
        Flow *flow = &passage->flows[ensemble_edge(passage->ensemble, name)];
        require(flow->tensor.data, "input '%s' is missing", name);
        arena_absorb(arena, &flow->memory);
        outputs[i] = (NamedTensor){name, flow->tensor};
        const Port *port = model_output(served->model, name);
        if (port)
            outputs[i].tensor.shape =
                shape_across_edge(&flow->tensor.shape, &port->type.shape, served->config);
    }
    inference->answer = (Answer){outputs, passage->outputs.count};
    inference->timeline.computed_ns = clock_ns();
    inference->done(inference->done_context);
}

static void take_inputs(Passage *passage)
{
    const Inference *inference = passage->inference;
    for (int i = 0; i < inference->query.input_count; i++) {
        const NamedTensor *input = &inference->query.inputs[i];
        model_check_input(&inference->job->arena, inference->served->model, input);
        Flow *flow = &passage->flows[ensemble_edge(passage->ensemble, input->name)];
        require(!flow->tensor.data, "input '%s' is given twice", input->name);
        flow->tensor = input->tensor;
    }
}

static void free_flows(void *context)
{
    const Passage *passage = context;
    for (int i = 0; i < passage->ensemble->edges.count; i++)
        arena_free(&passage->flows[i].memory);
}

void require_no_ensemble(const ServedModel *served)
{
    if (served->ensemble)
        raise_error(ERR_UNSUPPORTED,
                    "model '%s' is an ensemble, which can only be run; ask one of its members",
                    served->name);
}

static void submit(Inference *inference)
{
    const ServedModel *served = inference->served;
    const Query *query = &inference->query;
    if (inference->compute || query->wrt.count > 0 || query->is_exact || inference->run.overlay)
        require_no_ensemble(served);
    const Ensemble *ensemble = served->ensemble;
    Arena *arena = &inference->job->arena;
    Passage *passage = ARENA_NEW(arena, Passage, 1);
    *passage = (Passage){inference, ensemble, ARENA_NEW(arena, Flow, ensemble->edges.count),
                         ARENA_NEW(arena, StepRun, ensemble->steps.count),
                         model_output_names(arena, served->model, query)};
    for (int i = 0; i < ensemble->edges.count; i++)
        passage->flows[i].memory.budget = arena->budget;
    arena_defer(arena, free_flows, passage);
    take_inputs(passage);
    for (int i = 0; i < passage->outputs.count; i++) {
        const Expr *value = module_value(model_module(served->model), passage->outputs.items[i]);
        use_edge(passage, ensemble_edge(ensemble, value->name));
    }
    inference_starts(inference, clock_ns());
    for (int i = ensemble->order.count - 1; i >= 0; i--) {
        StepRun *run = &passage->steps[ensemble->order.items[i]];
        *run = (StepRun){passage, &ensemble->steps.items[ensemble->order.items[i]]};
        if (is_needed(passage, run->step))
            spawn_step(passage, run);
    }
    job_continue(inference->job, served->queue, answer, passage);
}

void ensemble_attach(Inference *inference)
{
    static const Policy ensemble_policy = {.submit = submit};
    if (inference->served->ensemble)
        inference->last_policy = &ensemble_policy;
}
