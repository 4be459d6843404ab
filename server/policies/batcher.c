#include "server/policies/batcher.h"

#include <pthread.h>
#include <string.h>

#include "ir/support/clock.h"
#include "runtime/model/separable.h"
#include "server/core/log.h"

typedef struct Seat {
    struct Batch *batch;
    Inference *inference;
    int64_t first_row;
    struct Seat *next;
} Seat;

typedef struct Batch {
    enum { BATCH_OPEN, BATCH_RUNNING, BATCH_DONE, BATCH_FAILED } state;
    Seat *seats; /* the first one leads */
    int64_t rows, due_ns, started_ns, computed_ns;
    struct Batch *next_open;

    atomic_int references; /* its members' arenas, as their answers point into this one */
    Budget budget;
    Arena arena;
    Query query;
    Answer answer;
} Batch;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool could_join(const Inference *inference)
{
    const ServedModel *served = inference->served;
    const Query *query = &inference->query;
    if (!served->config->dynamic_batching || query->seed_count > 0 || query->wrt.count > 0 ||
        query->has_opt_level || query->feeds_any_value || query->input_count == 0 ||
        inference->rows < 1 || inference->rows > served->config->max_batch_size)
        return false;
    for (int i = 0; i < query->input_count; i++) {
        const Tensor *tensor = &query->inputs[i].tensor;
        const Port *port = model_input(served->model, query->inputs[i].name);
        if (!port || port_is_optional(port) || !dtype_in(tensor->dtype, TENSOR_TYPES) ||
            tensor->shape.rank == 0 || tensor->shape.dims[0] != inference->rows)
            return false;
    }
    for (int i = 0; i < query->outputs.count; i++)
        if (!model_output(served->model, query->outputs.items[i]))
            return false;
    return true;
}

static Separability separability(Inference *inference, bool may_compile)
{
    ServedModel *served = inference->served;
    Separability verdict = model_separability(served->model, &inference->query, may_compile,
                                              &inference->request->arena);
    if (verdict.reason && !atomic_exchange(&served->warned_of_batching, true))
        log_line(LOG_WARNING, "model '%s' version %s: requests run alone, not in batches, as %s",
                 served->name, served->version, verdict.reason);
    return verdict;
}

bool batcher_accepts(Inference *inference)
{
    if (!could_join(inference))
        return false;
    Separability verdict = separability(inference, false);
    inference->is_separable = verdict.is_separable;
    return verdict.is_separable || !verdict.is_known;
}

static bool same_but_for_rows(const Query *a, const Query *b)
{
    if (a->input_count != b->input_count || a->outputs.count != b->outputs.count ||
        !a->outputs.items != !b->outputs.items)
        return false;
    for (int i = 0; i < a->input_count; i++) {
        const Tensor *first = &a->inputs[i].tensor, *second = &b->inputs[i].tensor;
        Shape shape = second->shape;
        shape.dims[0] = first->shape.dims[0];
        if (strcmp(a->inputs[i].name, b->inputs[i].name) != 0 || first->dtype != second->dtype ||
            !shape_equal(&first->shape, &shape))
            return false;
    }
    for (int i = 0; a->outputs.items && i < a->outputs.count; i++)
        if (strcmp(a->outputs.items[i], b->outputs.items[i]) != 0)
            return false;
    return true;
}

static void release_batch(void *context)
{
    Batch *batch = context;
    if (batch && --batch->references == 0) {
        arena_free(&batch->arena);
        mem_free(batch);
    }
}

static void release_seat(void *seat)
{
    release_batch(((Seat *)seat)->batch);
}

static void close_batch(ServedModel *served, Batch *batch)
{
    Batch **link = &served->open_batches;
    while (*link != batch)
        link = &(*link)->next_open;
    *link = batch->next_open;
    batch->state = BATCH_RUNNING;
}

static void make_due(Batch *batch)
{
    if (batch->due_ns != 0)
        request_wake(batch->seats->inference->request);
    batch->due_ns = 0;
}

static bool is_wanted_size(const ModelConfig *config, int64_t rows)
{
    for (int i = 0; i < config->preferred_batch_sizes.count; i++)
        if (config->preferred_batch_sizes.items[i] == rows)
            return true;
    return rows == config->max_batch_size;
}

static Batch *find_or_open_batch(const Inference *inference)
{
    ServedModel *served = inference->served;
    Batch **link = &served->open_batches;
    for (Batch *batch; (batch = *link); link = &batch->next_open) {
        if (!same_but_for_rows(&batch->seats->inference->query, &inference->query))
            continue;
        if (batch->rows + inference->rows <= served->config->max_batch_size)
            return batch;
        make_due(batch);
    }
    Batch *batch = *link = mem_zeroed(1, sizeof *batch);
    if (batch) {
        const Budget *own = &inference->request->budget;
        batch->budget = (Budget){own->what, own->limit, own->kind, own->parent};
        batch->arena.budget = &batch->budget;
        batch->due_ns = clock_ns() + served->config->max_queue_delay_us * 1000;
    }
    return batch;
}

void batcher_leave(Inference *inference)
{
    Seat *seat = inference->seat;
    if (!seat)
        return;
    inference->seat = NULL;
    Batch *batch = seat->batch;
    pthread_mutex_lock(&lock);
    Seat **link = &batch->seats;
    while (*link != seat)
        link = &(*link)->next;
    *link = seat->next;
    if (batch->state == BATCH_OPEN) {
        batch->rows -= inference->rows;
        if (!batch->seats)
            close_batch(inference->served, batch);
        else if (link == &batch->seats)
            request_wake(batch->seats->inference->request);
    }
    pthread_mutex_unlock(&lock);
}

/* Under the lock, so that no member leaves while its inputs are read. */
static void join_inputs(void *context)
{
    Batch *batch = context;
    batch->query = batch->seats->inference->query;
    int count = batch->query.input_count;
    NamedTensor *inputs =
        arena_copy(&batch->arena, batch->query.inputs, (size_t)count, sizeof *inputs);
    batch->query.inputs = inputs;
    for (int i = 0; i < count; i++) {
        Shape shape = inputs[i].tensor.shape;
        shape.dims[0] = batch->rows;
        inputs[i].tensor = tensor_new(&batch->arena, inputs[i].tensor.dtype, &shape);
        char *out = inputs[i].tensor.data;
        for (const Seat *seat = batch->seats; seat; seat = seat->next) {
            const Tensor *part = &seat->inference->query.inputs[i].tensor;
            out = mempcpy(out, part->data, tensor_bytes(part));
        }
        if (inputs[i].tensor.dtype == DT_STRING) /* a member may leave in mid-run */
            inputs[i].tensor = tensor_clone(&batch->arena, &inputs[i].tensor);
    }
    int64_t row = 0;
    for (Seat *seat = batch->seats; seat; seat = seat->next) {
        seat->first_row = row;
        row += seat->inference->rows;
    }
}

static bool splits_by_rows(const Batch *batch)
{
    for (int i = 0; i < batch->answer.output_count; i++) {
        const Tensor *output = &batch->answer.outputs[i].tensor;
        if (!dtype_in(output->dtype, TENSOR_TYPES) || output->shape.rank == 0 ||
            output->shape.dims[0] != batch->rows)
            return false;
    }
    return true;
}

static void take_answer(Inference *inference, const Seat *seat)
{
    const Batch *batch = seat->batch;
    int count = batch->answer.output_count;
    NamedTensor *outputs = ARENA_NEW(&inference->request->arena, NamedTensor, count + 1);
    for (int i = 0; i < count; i++) {
        outputs[i] = batch->answer.outputs[i];
        if (inference->query.outputs.items) /* the batch has its leader's copy */
            outputs[i].name = inference->query.outputs.items[i];
        Tensor *tensor = &outputs[i].tensor;
        tensor->data = (char *)tensor->data +
                       tensor_bytes(tensor) / (size_t)batch->rows * (size_t)seat->first_row;
        tensor->shape.dims[0] = inference->rows;
    }
    inference->answer = (Answer){outputs, count};
    inference_mark_started(inference, batch->started_ns);
    inference->computed_ns = batch->computed_ns;
}

static void await_batch(Request *request);

static void run_batch(Request *request)
{
    Inference *leader = request->state;
    Batch *batch = leader->seat->batch;
    Error err;
    pthread_mutex_lock(&lock);
    close_batch(leader->served, batch);
    batch->started_ns = clock_ns();
    bool alone = !batch->seats->next;
    bool ok = !alone && attempt(join_inputs, batch, &err);
    for (Seat *seat = batch->seats->next; seat; seat = seat->next)
        seat->inference->rows_run = 0;
    pthread_mutex_unlock(&lock);
    if (alone) {
        batcher_leave(leader);
        inference_run_alone(request);
        return;
    }

    Run run = leader->run;
    run.arena = &batch->arena;
    inference_mark_started(leader, batch->started_ns);
    leader->rows_run = batch->rows;
    ok = ok && model_try_run(leader->served->model, &batch->query, &run, &batch->answer, &err) &&
         splits_by_rows(batch);
    if (!ok)
        arena_free(&batch->arena);

    pthread_mutex_lock(&lock);
    batch->computed_ns = clock_ns();
    batch->state = ok ? BATCH_DONE : BATCH_FAILED;
    for (const Seat *seat = batch->seats->next; seat; seat = seat->next)
        request_wake(seat->inference->request);
    pthread_mutex_unlock(&lock);
    await_batch(request);
}

static void await_batch(Request *request)
{
    Inference *inference = request->state;
    const Seat *seat = inference->seat;
    const Batch *batch = seat->batch;
    pthread_mutex_lock(&lock);
    int state = batch->state;
    int64_t due_ns = state == BATCH_OPEN && batch->seats == seat ? batch->due_ns : INT64_MAX;
    pthread_mutex_unlock(&lock);

    if (state == BATCH_DONE) {
        batcher_leave(inference);
        take_answer(inference, seat);
        inference->next(inference);
    } else if (state == BATCH_FAILED) {
        batcher_leave(inference);
        inference->rows_run = inference->rows;
        request_continue(request, inference->served->lane, inference_run_alone);
    } else if (due_ns <= clock_ns()) {
        request_continue(request, inference->served->lane, run_batch);
    } else {
        request_park(request, due_ns, await_batch);
    }
}

static void take_seat(Inference *inference)
{
    Request *request = inference->request;
    Seat *seat = ARENA_NEW(&request->arena, Seat, 1);
    seat->inference = inference;
    arena_defer(&request->arena, release_seat, seat);

    pthread_mutex_lock(&lock);
    Batch *batch = seat->batch = find_or_open_batch(inference);
    if (batch) {
        Seat **end = &batch->seats;
        while (*end)
            end = &(*end)->next;
        *end = inference->seat = seat;
        batch->references++;
        batch->rows += inference->rows;
        if (is_wanted_size(inference->served->config, batch->rows))
            make_due(batch);
    }
    pthread_mutex_unlock(&lock);
    if (!batch)
        raise_error(ERR_NO_MEMORY, "out of memory");
    await_batch(request);
}

static void examine_and_join(Request *request)
{
    if (separability(request->state, true).is_separable)
        take_seat(request->state);
    else
        inference_run_alone(request);
}

void batcher_join(Inference *inference)
{
    if (inference->is_separable)
        take_seat(inference);
    else
        request_continue(inference->request, inference->served->lane, examine_and_join);
}
