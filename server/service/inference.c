#include "server/service/inference.h"

#include <inttypes.h>
#include <string.h>

#include "config/settings/settings.h"
#include "ir/support/clock.h"
#include "ir/support/suggest.h"
#include "server/models/registry.h"
#include "server/policies/batcher.h"

/* Writing more than this is too slow for the I/O thread. */
enum { QUICK_REPLY_ELEMENTS = 4096 };

static void add_duration(Duration *duration, int64_t ns)
{
    counter_add(&duration->count, 1);
    counter_add(&duration->ns, (uint64_t)ns);
}

static void add_compute(ComputeStats *stats, const Inference *inference, int64_t now_ns)
{
    add_duration(&stats->input, inference->queued_ns - inference->request->received_ns);
    add_duration(&stats->infer, inference->computed_ns - inference->started_ns);
    add_duration(&stats->output, now_ns - inference->computed_ns);
}

static Failure failure_of(const Inference *inference)
{
    switch (inference->request->error.kind) {
    case ERR_UNAVAILABLE:
    case ERR_DEADLINE:
        return FAILED_REJECTED;
    case ERR_CANCELLED:
        return FAILED_CANCELED;
    default:
        return inference->started_ns ? FAILED_BACKEND : FAILED_OTHER;
    }
}

static void stop_pending(Inference *inference)
{
    inference->served->stats->pending -= inference->pending;
    inference->pending = false;
}

static void record_stats(void *context)
{
    Inference *inference = context;
    VersionStats *stats = inference->served->stats;
    int64_t now_ns = clock_ns(), total_ns = now_ns - inference->request->received_ns;
    stop_pending(inference);
    batcher_leave(inference);
    if (inference->request->reply.status != 200 || !inference->started_ns) {
        add_duration(&stats->fail, total_ns);
        counter_add(&stats->failures[failure_of(inference)], 1);
        return;
    }
    if (inference->computed_ns < inference->started_ns)
        inference->computed_ns = now_ns;
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    stats->last_inference_ms = (uint64_t)(wall.tv_sec * 1000 + wall.tv_nsec / 1000000);
    add_duration(&stats->success, total_ns);
    add_duration(&stats->queue, inference->started_ns - inference->queued_ns);
    add_compute(&stats->compute, inference, now_ns);
    counter_add(&stats->rows, (uint64_t)inference->rows);
    histogram_add(&stats->request_time, total_ns);
    if (inference->rows_run == 0)
        return;
    counter_add(&stats->executions, 1);
    histogram_add(&stats->compute_time, inference->computed_ns - inference->started_ns);
    if (inference->rows_run <= MAX_BATCH_STATS)
        add_compute(&stats->batches[inference->rows_run - 1], inference, now_ns);
}

static void check_queue(const ServedModel *served, int waiting)
{
    int64_t limit = served_queue_limit(served->config);
    if (waiting >= limit)
        raise_coded(ERR_UNAVAILABLE, "queue_full",
                    "the queue of model '%s' is full, with %" PRId64 " requests", served->name,
                    limit);
}

Inference *inference_new(Request *request, ServedModel *served)
{
    Inference *inference = ARENA_NEW(&request->arena, Inference, 1);
    inference->request = request;
    inference->served = served;
    inference->run = (Run){&request->arena, request->deadline_ns, &request->cancelled};
    request->state = request->finished_context = inference;
    request->finished = record_stats;
    check_queue(served, served->stats->pending); /* before the work of reading its tensors */
    return inference;
}

static void add_input(Inference *inference, const char *name, Tensor tensor)
{
    vec_push(&inference->request->arena, &inference->inputs, (NamedTensor){name, tensor});
    inference->query.inputs = inference->inputs.items;
    inference->query.input_count = inference->inputs.count;
}

static void read_inputs(Inference *inference, json_t *inputs)
{
    Arena *arena = &inference->request->arena;
    const char *name;
    json_t *value;
    json_object_foreach(inputs, name, value)
    {
        const Port *port = model_require_input(inference->served->model, name);
        const char *what = arena_printf(arena, "input '%s'", name);
        if (port->type.dtype == DT_MAP || !field(value, "array")) {
            add_input(inference, port->name, tensor_from_json(value, &port->type, what));
            continue;
        }
        require(field(inference->body, "session"), "%s names a slot, but there is no 'session'",
                what);
        vec_push(arena, &inference->slots, (SlotInput){port, value});
    }
}

void require_visible_output(const Model *model, const char *name)
{
    if (feature_enabled(FEATURE_GRAPH) || model_output(model, name))
        return;
    const Module *module = model_module(model);
    Suggestions suggestions = {name};
    for (int i = 0; i < module->outputs.count; i++)
        suggestions_offer(&suggestions, module->outputs.items[i].name);
    raise_error(ERR_FORBIDDEN,
                "'%s' is not an output of the model, and other values are switched off by "
                "--disable graph%s",
                name, suggestions_phrase(&suggestions));
}

static const char *read_version(json_t *body)
{
    json_t *version = field(body, "version");
    if (json_is_integer(version))
        return arena_printf(json_arena(), "%lld", json_integer_value(version));
    return field_string(body, "version", NULL);
}

Inference *inference_read(Request *request, json_t *body)
{
    request_read_timeout(request, body);
    Inference *inference =
        inference_new(request, registry_find(&request->arena, field_string(body, "model", NULL),
                                             read_version(body)));
    inference->body = body;
    inference->encoding = encoding_from_json(body);
    if (field(body, "outputs"))
        inference->query.outputs = value_names(field(body, "outputs"), "outputs");
    for (int i = 0; i < inference->query.outputs.count; i++)
        require_visible_output(inference->served->model, inference->query.outputs.items[i]);
    if (field(body, "inputs"))
        read_inputs(inference, value_object(field(body, "inputs"), "inputs"));
    return inference;
}

static void mark_queued(Inference *inference, InferenceStep next)
{
    const Query *query = &inference->query;
    bool has_rows = inference->served->config->max_batch_size > 0 && query->input_count > 0 &&
                    query->inputs[0].tensor.shape.rank > 0;
    inference->rows_run = inference->rows = has_rows ? query->inputs[0].tensor.shape.dims[0] : 1;
    inference->next = next;
    inference->queued_ns = clock_ns();
    inference->run.deadline_ns = inference->request->deadline_ns;
}

static void start_pending(Inference *inference)
{
    /* It takes its place first, so that two requests cannot both get the last one. */
    inference->pending = true;
    check_queue(inference->served, inference->served->stats->pending++);
    /* The config's timeout is on the wait alone. */
    int64_t timeout_us = inference->served->config->default_timeout_us;
    Request *request = inference->request;
    if (timeout_us > 0 && !inference->served->config->serves_late)
        request_limit_time(request, (double)(inference->queued_ns - request->received_ns) / 1e9 +
                                        (double)timeout_us / 1e6);
}

void inference_mark_started(Inference *inference, int64_t started_ns)
{
    stop_pending(inference);
    inference->started_ns = started_ns;
    inference->request->deadline_ns = inference->run.deadline_ns;
}

static void run_query(Inference *inference)
{
    Error err;
    if (inference->compute)
        inference->compute(inference);
    else if (!model_try_run(inference->served->model, &inference->query, &inference->run,
                            &inference->answer, &err))
        raise_again(&err);
    inference->computed_ns = clock_ns();
}

static void call_next(Request *request)
{
    Inference *inference = request->state;
    inference->next(inference);
}

static void do_work(Request *request)
{
    inference_mark_started(request->state, clock_ns());
    call_next(request);
}

void inference_run_alone(Request *request)
{
    inference_mark_started(request->state, clock_ns());
    run_query(request->state);
    call_next(request);
}

static bool is_quick_to_write(const NamedTensor *tensors, int count)
{
    int64_t elements = 0;
    for (int i = 0; i < count && elements <= QUICK_REPLY_ELEMENTS; i++)
        elements += dtype_in(tensors[i].tensor.dtype, TENSOR_TYPES)
                        ? tensor_count(&tensors[i].tensor)
                        : QUICK_REPLY_ELEMENTS + 1;
    return elements <= QUICK_REPLY_ELEMENTS;
}

static bool run_if_quick(Inference *inference)
{
    Run run = inference->run;
    run.only_if_quick = true;
    Answer *answer = &inference->answer;
    Error err;
    bool ok = model_try_run(inference->served->model, &inference->query, &run, answer, &err);
    if (!ok && err.kind == ERR_NOT_QUICK)
        return false;
    inference->started_ns = inference->queued_ns;
    if (!ok)
        raise_again(&err);
    inference->computed_ns = clock_ns();
    if (is_quick_to_write(answer->outputs, answer->output_count) &&
        is_quick_to_write(answer->gradients, answer->gradient_count))
        inference->next(inference);
    else
        request_continue(inference->request, NULL, call_next);
    return true;
}

void inference_start(Inference *inference, InferenceStep done)
{
    mark_queued(inference, done);
    bool plain = !inference->compute;
    bool batches = plain && batcher_accepts(inference);
    if (plain && !batches && inference->request->on_io_thread && run_if_quick(inference))
        return;
    start_pending(inference);
    if (batches)
        batcher_join(inference);
    else
        request_continue(inference->request, inference->served->lane, inference_run_alone);
}

void inference_enqueue(Inference *inference, InferenceStep work)
{
    mark_queued(inference, work);
    start_pending(inference);
    request_continue(inference->request, inference->served->lane, do_work);
}

static json_t *labels_to_json(const Attr *labels)
{
    json_t *list = json_array();
    for (int64_t i = 0; i < labels->count; i++)
        json_add(list, labels->kind == ATTR_INTS
                           ? json_integer(labels->ints[i])
                           : json_text_n(labels->strings[i].bytes, labels->strings[i].length));
    return list;
}

json_t *inference_reply(const Inference *inference)
{
    json_t *reply = json_object(), *outputs = json_object();
    json_put(reply, "model", json_text(inference->served->name));
    json_put(reply, "version", json_text(inference->served->version));
    json_put(reply, "outputs", outputs);
    for (int i = 0; i < inference->answer.output_count; i++) {
        const NamedTensor *output = &inference->answer.outputs[i];
        json_t *tensor = tensor_to_json(&output->tensor, inference->encoding, output->name);
        const Port *port = model_output(inference->served->model, output->name);
        if (port && port->labels)
            json_put(tensor, "labels", labels_to_json(port->labels));
        json_put(outputs, output->name, tensor);
    }
    const char *key;
    json_t *finding;
    json_object_foreach(inference->findings, key, finding) json_put(reply, key, finding);
    return reply;
}
