#include "generate/decoder.h"

#include <assert.h>
#include <inttypes.h>

#include "ir/decoder/cached_form.h"

enum { USUAL_CONTEXT = 2048, LONGEST_CONTEXT = 1 << 24 };

/* Rows are filled up to one of these, so that a few plans serve every step. */
static const int piece_sizes[] = {1, 4, 8, 16, 24, 32, 48, 64, 96, MOST_PIECE_ROWS};
static const int round_sizes[] = {2, 3, 4, 6, 8, 12, 16, 24, MOST_ROUND_ROWS};

static int size_for(const int *sizes, size_t rows)
{
    while ((size_t)*sizes < rows)
        sizes++;
    return *sizes;
}

int32_t decoder_token(const Decoder *decoder, int64_t id)
{
    require(id >= 0 && id < decoder->vocabulary,
            "there is no token %" PRId64 ": the model's ids are from 0 to %d", id,
            decoder->vocabulary - 1);
    return (int32_t)id;
}

void decoder_check_prompt(const Decoder *decoder, int length)
{
    require(length > 0, "the prompt is empty");
    if (length >= decoder->context)
        raise_coded(ERR_INVALID, "text_too_long",
                    "the prompt has %d tokens, but the model's context is %d, with the reply",
                    length, decoder->context);
}

static void plan_for(const Decoder *decoder, int rows, int picks)
{
    const Shape shapes[] = {SHAPE(1, rows), SHAPE(1, rows), SCALAR_SHAPE, SHAPE(picks)};
    Error err;
    model_try_plan(decoder->cached, shapes, &err);
}

void decoder_warm(const Decoder *decoder)
{
    for (size_t i = 0; decoder->cached && i < COUNT_OF(piece_sizes); i++)
        plan_for(decoder, piece_sizes[i], 1);
    for (size_t i = 0; decoder->keeps_rows_apart && i < COUNT_OF(round_sizes); i++)
        plan_for(decoder, round_sizes[i], round_sizes[i]);
    mem_trim();
}

float *decoder_run_cached(Arena *arena, const Decoder *decoder, const int32_t *ids,
                          const CacheView *view)
{
    int64_t wide_ids[MOST_PIECE_ROWS], positions[MOST_PIECE_ROWS], picks[MOST_ROUND_ROWS];
    bool is_round = view->count > 1;
    assert(view->count <= MOST_ROUND_ROWS && view->spans->rows <= (is_round ? 1 : MOST_PIECE_ROWS));
    int rows =
        is_round ? size_for(round_sizes, view->count) : size_for(piece_sizes, view->spans->rows);
    int pick_count = is_round ? rows : 1;
    for (int i = 0; i < rows; i++) {
        size_t row = MIN((size_t)i, (is_round ? view->count : view->spans->rows) - 1);
        wide_ids[i] = ids[row];
        positions[i] =
            (int64_t)(is_round ? view->spans[row].position : view->spans->position + row);
        picks[is_round ? i : 0] = (int64_t)row;
    }
    uint64_t handle = (uintptr_t)view;
    const NamedTensor inputs[] = {{"input_ids", {DT_I64, SHAPE(1, rows), wide_ids}},
                                  {"positions", {DT_I64, SHAPE(1, rows), positions}},
                                  {"cache", {DT_U64, SCALAR_SHAPE, &handle}},
                                  {"picks", {DT_I64, SHAPE(pick_count), picks}}};
    return model_run(arena, decoder->cached, &(Query){inputs, COUNT_OF(inputs)},
                     &(Run){.overlay = decoder->overlay})
        .outputs->tensor.data;
}

static Tensor port_value(Arena *arena, const DecoderInput *input, const int32_t *ids, int done,
                         int length)
{
    DType dtype = input->port->type.dtype;
    Shape shape = decoder_input_shape(input, done, length - done);
    if (input->role == INPUT_IDS)
        return tensor_as(arena, &(Tensor){DT_I32, shape, (void *)(ids + done)}, dtype);
    static const int32_t only_the_last = 1;
    if (input->role == INPUT_KEPT_LOGITS)
        return tensor_as(arena, &(Tensor){DT_I32, shape, (void *)&only_the_last}, dtype);
    return decoder_input_value(arena, input, done, length - done);
}

Tensor decoder_run_ports(Arena *arena, const Decoder *decoder, const int32_t *ids, int done,
                         int length, Past *past)
{
    const DecoderPorts *ports = decoder->ports;
    int count = ports->inputs.count, outputs = 0;
    NamedTensor *inputs = ARENA_NEW(arena, NamedTensor, count);
    const char **names = ARENA_NEW(arena, const char *, count + 1);
    names[outputs++] = ports->logits->name;
    for (int i = 0; i < count; i++) {
        const DecoderInput *input = &ports->inputs.items[i];
        inputs[i].name = input->port->name;
        inputs[i].tensor =
            input->present && done
                ? past->tensors[i]
                : port_value(arena, input, ids, ports->past_count ? done : 0, length);
        if (input->present)
            names[outputs++] = input->present->name;
    }
    Query query = {inputs, count, .outputs = {names, outputs}};
    const NamedTensor *results =
        model_run(arena, decoder->model, &query, &(Run){.overlay = decoder->overlay}).outputs;

    arena_free(&past->arena);
    past->tensors = ARENA_NEW(&past->arena, Tensor, count);
    for (int i = 0, output = 1; i < count; i++)
        if (ports->inputs.items[i].present)
            past->tensors[i] = tensor_copy(&past->arena, &results[output++].tensor);

    const Tensor *logits = &results->tensor;
    int64_t width = logits->shape.rank ? logits->shape.dims[logits->shape.rank - 1] : 0;
    require(tensor_count(logits) > 0 && width > 0 && width <= INT32_MAX &&
                (!decoder->vocabulary || width == decoder->vocabulary),
            "its logits have shape %s", SHAPE_TEXT(&logits->shape));
    Tensor last = {logits->dtype, SHAPE(width), element_at(logits, tensor_count(logits) - width)};
    return tensor_as(arena, &last, DT_F32);
}

typedef struct {
    Arena *arena;
    Decoder *decoder;
    const WeightSet *set; /* or NULL */
} Loading;

static void take_cached_form(void *context)
{
    const Loading *loading = context;
    Decoder *decoder = loading->decoder;
    Model *model = decoder->model;
    require(model_runs_pass(model, &(Pass){DECODER_PASS, 1}),
            "the pass " DECODER_PASS " is switched off");
    Builder b = builder_in(loading->arena);
    const DecoderPorts *ports = decoder->ports;
    const WeightSet *set = loading->set;
    ExprList outputs = {0};
    vec_push(b.arena, &outputs, model_loaded_value(b.arena, model, ports->logits, set));
    for (int i = 0; i < ports->inputs.count; i++)
        if (ports->inputs.items[i].present)
            vec_push(b.arena, &outputs,
                     model_loaded_value(b.arena, model, ports->inputs.items[i].present, set));
    CachedForm form =
        cached_form_of(&b, ir_tuple(&b, outputs.items, outputs.count), ports, decoder->context);
    require(form.vocabulary > 0 && form.vocabulary <= INT32_MAX, "it gives no row of logits");
    decoder->cached = model_hold(loading->arena, model_derive(model, form.function));
    decoder->context = (int)form.context;
    decoder->vocabulary = (int)form.vocabulary;
    decoder->page_bytes = form.page_floats * sizeof(float);
    decoder->keeps_rows_apart = !form.mixes_rows;
}

/* One token shows that the ports fit, and how many logits there are. */
static void take_own_ports(Arena *arena, Decoder *decoder)
{
    Arena *scratch = arena_child(arena);
    Past *past = ARENA_NEW(scratch, Past, 1);
    past->arena.budget = arena->budget;
    arena_defer(scratch, past_free, past);
    Tensor logits = decoder_run_ports(scratch, decoder, &(int32_t){0}, 0, 1, past);
    decoder->vocabulary = (int)tensor_count(&logits);
    arena_free(scratch);
    for (int i = 0; i < decoder->ports->inputs.count; i++) {
        const DecoderInput *input = &decoder->ports->inputs.items[i];
        Tensor page = {input->port->type.dtype, decoder_input_shape(input, PAGE_TOKENS, 0)};
        if (input->present && !shape_is_static(&input->shape))
            decoder->page_bytes += tensor_bytes(&page);
    }
}

void past_free(void *past)
{
    arena_free(&((Past *)past)->arena);
}

const Decoder *decoder_new(Arena *arena, Model *model, DecoderFacts facts)
{
    Decoder *decoder = ARENA_NEW(arena, Decoder, 1);
    *decoder = (Decoder){model, decoder_ports(arena, model_module(model), facts),
                         facts.context ? MIN(facts.context, LONGEST_CONTEXT) : USUAL_CONTEXT};
    Error err;
    if (attempt(take_cached_form, &(Loading){arena, decoder}, &err))
        return decoder;
    if (err.kind == ERR_NO_MEMORY)
        raise_again(&err);
    decoder->why_not = arena_printf(arena, "%s", err.message);
    take_own_ports(arena, decoder);
    return decoder;
}

Decoder decoder_adapted(Arena *arena, const Decoder *base, const WeightSet *set)
{
    Decoder decoder = *base;
    model_hold(arena, model_retain(base->model)); /* for longer than the set's variant */
    if (base->cached)
        take_cached_form(&(Loading){arena, &decoder, set});
    require(decoder.page_bytes == base->page_bytes && decoder.context >= base->context &&
                decoder.keeps_rows_apart == base->keeps_rows_apart,
            "its attention is not of the model's kind");
    return decoder;
}
