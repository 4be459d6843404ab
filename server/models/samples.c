#include "server/models/samples.h"

#include <inttypes.h>
#include <string.h>

#include "ir/onnx/files.h"
#include "ir/support/random.h"
#include "ir/value/tensor_bytes.h"
#include "server/core/budgets.h"
#include "server/models/wire_ports.h"

static Tensor make_row(Arena *arena, const SampleTensor *sample, const char *folder)
{
    if (sample->filename) {
        const char *path = arena_printf(arena, "%s/%s", folder, sample->filename);
        Arena *while_open = arena_child(arena);
        const File *file = file_open_named(while_open, path);
        size_t length = file->size;
        if (sample->dtype != DT_STRING) /* Triton lets a file be longer than it need be */
            length = MIN(length, tensor_bytes(&(Tensor){sample->dtype, sample->dims}));
        char *bytes = arena_buffer(arena, length, 1);
        file_read(file, 0, bytes, length);
        arena_free(while_open);
        return tensor_from_bytes(arena, sample->dtype, &sample->dims, (String){bytes, length},
                                 path);
    }
    Tensor row = tensor_zeros(arena, sample->dtype, &sample->dims);
    /* Integers stay 0, as a random one is seldom an index that the model has. */
    bool is_random = sample->is_random && dtype_in(row.dtype, FLOAT_TYPES);
    uint64_t state = 0;
    for (int64_t i = 0, count = is_random ? tensor_count(&row) : 0; i < count; i++)
        convert_elements(row.dtype, element_at(&row, i), DT_F64, &(double){random_fraction(&state)},
                         1);
    return row;
}

/* As the model takes it, with that many equal rows if it batches. */
static Tensor sample_input(Arena *arena, const ServedModel *served, const SampleTensor *sample,
                           int64_t rows, const char *folder)
{
    const Port *port = model_require_input(served->model, sample->name);
    const char *what = arena_printf(arena, "input '%s'", sample->name);
    const WirePort *wire = wire_port_find(&served->inputs, sample->name);
    bool batches = served->config->max_batch_size > 0;
    SampleTensor whole = *sample;
    whole.dtype = whole.dtype ? whole.dtype : port->type.dtype;
    require(dtype_in(whole.dtype, TENSOR_TYPES), "%s needs a data_type, of a tensor", what);
    if (wire && whole.dims.rank == 0 && wire->shape.rank > batches) {
        whole.dims = guess_shape(&wire->shape);
        whole.dims = batches ? shape_without_axis(&whole.dims, 0) : whole.dims;
    }
    Tensor row = make_row(arena, &whole, folder), all = row;
    if (batches) {
        Shape shape = shape_with_batch(served->config, &row.shape);
        shape.dims[0] = rows;
        all = tensor_new(arena, row.dtype, &shape);
        size_t bytes = tensor_bytes(&row);
        for (size_t at = 0; at < tensor_bytes(&all); at += bytes)
            memcpy((char *)all.data + at, row.data, bytes);
    }
    return wire_to_model(served, port, all, what);
}

const Tensor *initial_state_read(Arena *arena, const ServedModel *served, const char *folder)
{
    const SequenceConfig *config = served->config->sequences;
    const char *files = arena_printf(arena, "%s/initial_state", folder);
    Tensor *state = ARENA_NEW(arena, Tensor, config->states.count + 1);
    for (int i = 0; i < config->states.count; i++)
        state[i] = sample_input(arena, served, &config->states.items[i].initial, 1, files);
    return state;
}

typedef struct {
    Arena *arena;
    const ServedModel *served;
    const WarmupSample *sample;
    const char *files;
    const atomic_bool *cancelled;
} Warming;

static void run_sample(void *context)
{
    const Warming *w = context;
    const WarmupSample *sample = w->sample;
    int64_t limit = MAX(w->served->config->max_batch_size, 1);
    require(sample->batch_size <= limit, "batch_size is %" PRId64 ", and the most is %" PRId64,
            sample->batch_size, limit);
    NamedTensor *inputs = ARENA_NEW(w->arena, NamedTensor, sample->inputs.count + 1);
    for (int i = 0; i < sample->inputs.count; i++) {
        const SampleTensor *input = &sample->inputs.items[i];
        inputs[i] = (NamedTensor){
            input->name, sample_input(w->arena, w->served, input, sample->batch_size, w->files)};
    }
    Arena *one_run = arena_child(w->arena);
    for (int64_t i = 0; i < sample->count && !*w->cancelled; i++) {
        model_run(one_run, w->served->model, &(Query){inputs, sample->inputs.count},
                  &(Run){.cancelled = w->cancelled});
        arena_reset(one_run);
    }
}

void warmup_run(Arena *arena, const ServedModel *served, const char *folder,
                const atomic_bool *cancelled)
{
    const ModelConfig *config = served->config;
    require(!config->warmup_problem, "model_warmup: %s", config->warmup_problem);
    const char *files = arena_printf(arena, "%s/warmup", folder);
    Budget budget = {"one request (--max-run-memory)", budgets_job_limit(), ERR_TOO_LARGE,
                     &all_jobs};
    for (int i = 0; i < config->warmup.count; i++) {
        const WarmupSample *sample = &config->warmup.items[i];
        Arena scratch = {&budget};
        Error err;
        bool ok = sample->batch_size == 0 ||
                  attempt(run_sample, &(Warming){&scratch, served, sample, files, cancelled}, &err);
        arena_free(&scratch);
        if (!ok) {
            fail_within(&err, "model_warmup '%s'", sample->name);
            raise_again(&err);
        }
    }
}
