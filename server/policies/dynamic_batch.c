/* Dynamic batching: requests that differ only in their first dimension run as one, if the
 * model keeps their rows apart (runtime/model/separable.h).
 *
 * The first member of a batch waits out the delay and then its turn in the queue, and all that
 * while others may join. If the batch fails for any reason, each member runs again alone, so an
 * error is only ever a request's own. */
#include <string.h>

#include "ir/support/clock.h"
#include "runtime/model/separable.h"
#include "server/core/log.h"
#include "server/policies/policy.h"

/* Writing out more than this is the model's work, and not for the queue that all share. */
enum { LARGE_ANSWER_BYTES = 1 << 20 };

typedef struct Seat {
    struct Batch *batch;
    Inference *inference;
    int64_t first_row;
    bool is_taken;
    struct Seat *next;
} Seat;

typedef struct Batch {
    enum { BATCH_OPEN, BATCH_RUNNING, BATCH_DONE, BATCH_FAILED } state;
    Seat *seats; /* the first one leads */
    int64_t rows, due_ns, computed_ns;
    struct Batch *next_open;
    /* Keeps members from leaving while their inputs are read. It is taken before the model's
     * policy_lock, which I/O threads need and nobody may hold for long. */
    pthread_mutex_t door;

    atomic_int references; /* its members' arenas, as their answers point into this one */
    Budget budget;
    Arena arena;
    Query query;
    Answer answer;
    size_t answer_bytes;
} Batch;

/* A model's policy_state is the list of its open batches. */
static Batch **open_batches(ServedModel *served)
{
    return (Batch **)&served->policy_state;
}

static bool could_join(const Inference *inference)
{
    const ServedModel *served = inference->served;
    const Query *query = &inference->query;
    if (!served->config->dynamic_batching || inference->compute || query->seed_count > 0 ||
        query->loss.kind || query->wrt.count > 0 || query->has_opt_level || query->is_exact ||
        query->feeds_any_value || query->input_count == 0 || inference->timeline.rows < 1 ||
        inference->timeline.rows > served->config->max_batch_size)
        return false;
    for (int i = 0; i < query->input_count; i++) {
        const Tensor *tensor = &query->inputs[i].tensor;
        const Port *port = model_input(served->model, query->inputs[i].name);
        if (!port || port_is_optional(port) || !dtype_in(tensor->dtype, TENSOR_TYPES) ||
            tensor->shape.rank == 0 || tensor->shape.dims[0] != inference->timeline.rows)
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
    Separability verdict =
        model_separability(served->model, &inference->query, may_compile, &inference->job->arena);
    if (verdict.reason && !atomic_exchange(&served->warned_of_batching, true))
        log_line(LOG_WARNING, "model '%s' version %s: requests run alone, not in batches, as %s",
                 served->name, served->version, verdict.reason);
    return verdict;
}

static bool takes(Inference *inference)
{
    if (!could_join(inference))
        return false;
    Separability verdict = separability(inference, false);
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

static void close_batch(ServedModel *served, Batch *batch)
{
    Batch **link = open_batches(served);
    while (*link != batch)
        link = &(*link)->next_open;
    *link = batch->next_open;
    batch->state = BATCH_RUNNING;
}

static void make_due(Batch *batch)
{
    if (batch->due_ns != 0)
        job_wake(batch->seats->inference->job);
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
    Batch **link = open_batches(served);
    for (Batch *batch; (batch = *link); link = &batch->next_open) {
        const Inference *leader = batch->seats->inference;
        if (leader->run.overlay != inference->run.overlay ||
            !same_but_for_rows(&leader->query, &inference->query))
            continue;
        if (batch->rows + inference->timeline.rows <= served->config->max_batch_size)
            return batch;
        make_due(batch);
    }
    Batch *batch = *link = mem_zeroed(1, sizeof *batch);
    if (batch) {
        const Budget *own = inference->job->arena.budget;
        batch->budget = (Budget){own->what, own->limit, own->kind, own->parent};
        batch->arena.budget = &batch->budget;
        pthread_mutex_init(&batch->door, NULL);
        batch->due_ns = clock_ns() + served->config->max_queue_delay_us * 1000;
    }
    return batch;
}

static void leave_seat(Seat *seat)
{
    if (!seat->is_taken)
        return;
    seat->is_taken = false;
    Batch *batch = seat->batch;
    const Inference *inference = seat->inference;
    pthread_mutex_lock(&batch->door);
    pthread_mutex_lock(&inference->served->policy_lock);
    Seat **link = &batch->seats;
    while (*link != seat)
        link = &(*link)->next;
    *link = seat->next;
    if (batch->state == BATCH_OPEN) {
        batch->rows -= inference->timeline.rows;
        if (!batch->seats)
            close_batch(inference->served, batch);
        else if (link == &batch->seats)
            job_wake(batch->seats->inference->job);
    }
    pthread_mutex_unlock(&inference->served->policy_lock);
    pthread_mutex_unlock(&batch->door);
}

static void release_seat(void *context)
{
    Seat *seat = context;
    leave_seat(seat);
    if (seat->batch && --seat->batch->references == 0) {
        arena_free(&seat->batch->arena);
        pthread_mutex_destroy(&seat->batch->door);
        mem_free(seat->batch);
    }
}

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
        row += seat->inference->timeline.rows;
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
    NamedTensor *outputs = ARENA_NEW(&inference->job->arena, NamedTensor, count + 1);
    for (int i = 0; i < count; i++) {
        outputs[i] = batch->answer.outputs[i];
        if (inference->query.outputs.items) /* the batch has its leader's copy */
            outputs[i].name = inference->query.outputs.items[i];
        Tensor *tensor = &outputs[i].tensor;
        tensor->data = (char *)tensor->data +
                       tensor_bytes(tensor) / (size_t)batch->rows * (size_t)seat->first_row;
        tensor->shape.dims[0] = inference->timeline.rows;
    }
    inference->answer = (Answer){outputs, count};
    inference->timeline.computed_ns = batch->computed_ns;
    inference->timeline.rows_run = seat->first_row == 0 ? batch->rows : 0;
}

static void await_batch(void *context);

static void run_batch(void *context)
{
    Seat *first = context;
    Inference *leader = first->inference;
    Batch *batch = first->batch;
    pthread_mutex_t *lock = &leader->served->policy_lock;
    Error err;
    pthread_mutex_lock(&batch->door);
    pthread_mutex_lock(lock);
    close_batch(leader->served, batch);
    pthread_mutex_unlock(lock);
    int64_t started_ns = clock_ns();
    for (const Seat *seat = first; seat; seat = seat->next)
        inference_starts(seat->inference, started_ns);
    bool alone = !first->next;
    bool ok = !alone && attempt(join_inputs, batch, &err);
    pthread_mutex_unlock(&batch->door);
    if (alone) {
        leave_seat(first);
        inference_run_alone(leader);
        return;
    }

    Run run = leader->run;
    run.arena = &batch->arena;
    ok = ok && model_try_run(leader->served->model, &batch->query, &run, &batch->answer, &err) &&
         splits_by_rows(batch);
    for (int i = 0; ok && i < batch->answer.output_count; i++)
        batch->answer_bytes += tensor_bytes(&batch->answer.outputs[i].tensor);
    if (!ok)
        arena_free(&batch->arena);

    pthread_mutex_lock(lock);
    batch->computed_ns = clock_ns();
    batch->state = ok ? BATCH_DONE : BATCH_FAILED;
    for (const Seat *seat = first->next; seat; seat = seat->next)
        job_wake(seat->inference->job);
    pthread_mutex_unlock(lock);
    await_batch(first);
}

/* When it is to run the batch. Call it under the lock. */
static int64_t due_time(const Seat *seat)
{
    const Batch *batch = seat->batch;
    return batch->state == BATCH_OPEN && batch->seats == seat ? batch->due_ns : INT64_MAX;
}

static void wait_until(Seat *seat, int64_t due_ns)
{
    const Inference *inference = seat->inference;
    if (due_ns <= clock_ns())
        job_continue(inference->job, inference->served->queue, run_batch, seat);
    else
        job_park(inference->job, due_ns, &general_queue, await_batch, seat);
}

static void await_batch(void *context)
{
    Seat *seat = context;
    Inference *inference = seat->inference;
    ServedModel *served = inference->served;
    const Batch *batch = seat->batch;
    pthread_mutex_lock(&served->policy_lock);
    int state = batch->state;
    int64_t due_ns = due_time(seat);
    pthread_mutex_unlock(&served->policy_lock);

    if (state == BATCH_DONE) {
        leave_seat(seat);
        take_answer(inference, seat);
        if (batch->answer_bytes / (size_t)batch->rows * (size_t)inference->timeline.rows >
            LARGE_ANSWER_BYTES)
            job_continue(inference->job, served->queue, inference->done, inference->done_context);
        else
            inference->done(inference->done_context);
    } else if (state == BATCH_FAILED) {
        leave_seat(seat);
        job_continue(inference->job, served->queue, inference_run_alone, inference);
    } else {
        wait_until(seat, due_ns);
    }
}

static void take_seat(Inference *inference)
{
    ServedModel *served = inference->served;
    Seat *seat = ARENA_NEW(&inference->job->arena, Seat, 1);
    seat->inference = inference;
    arena_defer(&inference->job->arena, release_seat, seat);

    pthread_mutex_lock(&served->policy_lock);
    Batch *batch = seat->batch = find_or_open_batch(inference);
    if (batch) {
        Seat **end = &batch->seats;
        while (*end)
            end = &(*end)->next;
        *end = seat;
        seat->is_taken = true;
        batch->references++;
        batch->rows += inference->timeline.rows;
        if (is_wanted_size(served->config, batch->rows))
            make_due(batch);
    }
    int64_t due_ns = batch ? due_time(seat) : 0;
    pthread_mutex_unlock(&served->policy_lock);
    if (!batch)
        raise_error(ERR_NO_MEMORY, "out of memory");
    wait_until(seat, due_ns);
}

static void examine_and_join(void *inference)
{
    if (separability(inference, true).is_separable)
        take_seat(inference);
    else
        inference_run_alone(inference);
}

static void submit(Inference *inference)
{
    inference_waits(inference);
    if (separability(inference, false).is_separable)
        take_seat(inference);
    else
        job_continue(inference->job, inference->served->queue, examine_and_join, inference);
}

const Policy dynamic_batch_policy = {takes, submit};
