/* ONNX bytes through import, the passes, planning, a run and a backward pass, at levels 0 and 3;
 * and a decoder through its cached form. Mutation works on the parsed message, so that most inputs
 * get past protobuf to the operators. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "generate/generator.h"
#include "ir/onnx/import.h"
#include "ir/support/clock.h"
#include "ir/value/convert.h"
#include "onnx.pb-c.h"
#include "runtime/model/separable.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

static uint64_t draw(uint64_t *state, uint64_t below)
{
    *state = hash_bytes(*state, "", 0);
    return *state % below;
}

static int64_t draw_integer(uint64_t *state)
{
    static const int64_t edges[] = {INT64_MIN, INT64_MAX,    INT32_MIN, INT32_MAX, 1LL << 32,
                                    1LL << 62, -(1LL << 40), 255,       65536,     17,
                                    33,        64,           100};
    if (draw(state, 8) == 0)
        return edges[draw(state, COUNT_OF(edges))];
    return draw(state, 4) ? (int64_t)draw(state, 5) : (int64_t)draw(state, 32) - 5;
}

static Tensor draw_tensor(Arena *arena, const Type *type, uint64_t *state)
{
    Shape shape = type->shape.rank < 0 ? shape_of_rank((int64_t)draw(state, 4)) : type->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] < 0)
            shape.dims[axis] = (int64_t)draw(state, type->dtype == DT_OPTIONAL ? 2 : 5);
    Tensor tensor = tensor_zeros(arena, type->dtype, &shape);
    for (int64_t i = 0; i < tensor_count(&tensor); i++) {
        void *element = (char *)tensor.data + (size_t)i * dtype_size(tensor.dtype);
        int64_t number = i < 256 ? draw_integer(state) : 1;
        if (dtype_in(tensor.dtype, CONTAINER_TYPES)) {
            Tensor item = draw_tensor(arena, item_type(type, i), state);
            tensor_items(&tensor)[i] = arena_copy(arena, &item, 1, sizeof item);
        } else if (tensor.dtype == DT_STRING) {
            *(String *)element = (String){"a 1\xc3\xa9 -2.5", draw(state, 10)};
        } else if (i >= 256) {
            break;
        } else {
            convert_elements(tensor.dtype, element, DT_I64, &number, 1);
        }
    }
    return tensor;
}

/* Any refusal is fine, except one that says that the fault is ours. */
static void check_refusal(const Error *err)
{
    if (err->kind != ERR_INTERNAL)
        return;
    fprintf(stderr, "internal error: %s\n", err->message);
    abort();
}

typedef struct {
    Model *model;
    Arena *arena;
    uint64_t state;
} Trial;

static void ask(Trial *trial, const Query *query)
{
    Run run = {trial->arena, .deadline_ns = clock_ns() + 50000000};
    Answer answer;
    Error err;
    if (!model_try_run(trial->model, query, &run, &answer, &err))
        check_refusal(&err);
}

static void run_model(void *context)
{
    Trial *trial = context;
    const Module *module = model_module(trial->model);
    NamedTensor *inputs = ARENA_NEW(trial->arena, NamedTensor, module->inputs.count);
    const char **wrt = ARENA_NEW(trial->arena, const char *, module->inputs.count);
    Query query = {inputs};
    int wrt_count = 0;
    for (int i = 0; i < module->inputs.count; i++) {
        const Port *port = &module->inputs.items[i];
        if (!is_constant(port->value))
            inputs[query.input_count++] =
                (NamedTensor){port->name, draw_tensor(trial->arena, &port->type, &trial->state)};
        if (dtype_in(port->type.dtype, FLOAT_TYPES))
            wrt[wrt_count++] = port->name;
    }
    ask(trial, &query);
    model_separability(trial->model, &query, true, trial->arena);
    query.has_opt_level = true;
    ask(trial, &query);
    query.has_opt_level = false;
    query.seeds = &(Seed){module->outputs.items[0].name, SEED_ARGMAX};
    query.seed_count = 1;
    query.wrt = (Names){wrt, wrt_count};
    if (wrt_count)
        ask(trial, &query);
}

static void generate(void *context)
{
    Trial *trial = context;
    const Decoder *decoder = decoder_new(trial->arena, trial->model, (DecoderFacts){16, 1, 2});
    if (!decoder->cached)
        return;
    Generator *generator = generator_new(trial->arena, decoder, 1 << 20);
    const int32_t prompt[] = {0, 1, 0};
    SequenceSpec spec = {prompt, COUNT_OF(prompt), 2, .sampling = PLAIN_SAMPLING};
    Sequence *sequences[] = {sequence_start(generator, &spec), sequence_start(generator, &spec)};
    for (bool goes = generator_claim(generator); goes;)
        goes = generator_step(generator);
    for (size_t i = 0; i < COUNT_OF(sequences); i++)
        sequence_release(sequences[i]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Error err;
    ModelOptions options = {{MAX_OPT_LEVEL, .verify = true}, 1 << 20};
    Module *module = onnx_try_import_bytes(data, size, NULL, &err);
    Model *model = module ? model_try_from_module(module, &options, &err) : NULL;
    if (!model) {
        check_refusal(&err);
        return 0;
    }
    Budget budget = {"one run", 8 << 20, ERR_TOO_LARGE};
    Arena arena = {&budget};
    if (!attempt(run_model, &(Trial){model, &arena, hash_bytes(0, data, size)}, &err))
        check_refusal(&err);
    arena_free(&arena);
    ledger.limit = 64 << 20;
    if (has_decoder_ports(model_module(model)) && !attempt(generate, &(Trial){model, &arena}, &err))
        check_refusal(&err);
    arena_free(&arena);
    ledger.limit = SIZE_MAX;
    model_release(model);
    return 0;
}

/* A field of some message. */
typedef struct {
    char *message;
    const ProtobufCFieldDescriptor *field;
} Place;

typedef struct {
    Arena arena;
    uint64_t state;
    VEC(Place) places;
    VEC(char *) names;
    uint8_t *data;
    size_t size, max_size;
} Mutation;

static size_t entry_size(const ProtobufCFieldDescriptor *field)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_INT32:
    case PROTOBUF_C_TYPE_FLOAT:
        return 4;
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    default:
        return 8;
    }
}

static size_t entry_count(Place place)
{
    const char *quantifier = place.message + place.field->quantifier_offset;
    if (place.field->label == PROTOBUF_C_LABEL_REPEATED)
        return *(const size_t *)quantifier;
    if (place.field->type == PROTOBUF_C_TYPE_MESSAGE || place.field->type == PROTOBUF_C_TYPE_STRING)
        return *(void **)(place.message + place.field->offset) != NULL;
    return *(const protobuf_c_boolean *)quantifier != 0;
}

static char *entries(Place place)
{
    char *member = place.message + place.field->offset;
    return place.field->label == PROTOBUF_C_LABEL_REPEATED ? *(char **)member : member;
}

static void list_places(Mutation *m, ProtobufCMessage *message)
{
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        Place place = {(char *)message, &message->descriptor->fields[i]};
        size_t count = entry_count(place);
        ProtobufCType type = place.field->type;
        bool is_number = type == PROTOBUF_C_TYPE_INT64 || type == PROTOBUF_C_TYPE_INT32;
        for (int weight = 0; count && weight < (is_number ? 6 : 1); weight++)
            vec_push(&m->arena, &m->places, place);
        for (size_t k = 0; k < count; k++)
            if (type == PROTOBUF_C_TYPE_MESSAGE)
                list_places(m, ((ProtobufCMessage **)entries(place))[k]);
            else if (type == PROTOBUF_C_TYPE_STRING)
                vec_push(&m->arena, &m->names, ((char **)entries(place))[k]);
    }
}

static const char *draw_name(Mutation *m, Place place)
{
    if (strcmp(place.field->name, "op_type") == 0)
        return op_at((int)draw(&m->state, (uint64_t)op_count()))->name;
    return draw(&m->state, 4) ? m->names.items[draw(&m->state, (uint64_t)m->names.count)] : "";
}

static void change_entry(Mutation *m, Place place, void *entry)
{
    int64_t number = draw_integer(&m->state);
    ProtobufCBinaryData *bytes = entry;
    switch (place.field->type) {
    case PROTOBUF_C_TYPE_INT32:
        *(int32_t *)entry = (int32_t)draw(&m->state, DT_COUNT);
        break;
    case PROTOBUF_C_TYPE_INT64:
        *(int64_t *)entry = number;
        break;
    case PROTOBUF_C_TYPE_FLOAT:
        *(float *)entry = number == 4 ? __builtin_nanf("") : (float)number / 2;
        break;
    case PROTOBUF_C_TYPE_STRING:
        *(const char **)entry = draw_name(m, place);
        break;
    case PROTOBUF_C_TYPE_BYTES:
        if (bytes->len >= sizeof number && strcmp(place.field->name, "raw_data") == 0)
            memcpy(bytes->data + draw(&m->state, bytes->len / sizeof number) * sizeof number,
                   &number, sizeof number);
        else if (bytes->len)
            bytes->data[draw(&m->state, bytes->len)] = (uint8_t)number;
        break;
    default:
        break;
    }
}

static void change(Mutation *m, Place place)
{
    size_t count = entry_count(place), size = entry_size(place.field);
    if (!count)
        return;
    char *entry = entries(place) + draw(&m->state, count) * size;
    if (place.field->label != PROTOBUF_C_LABEL_REPEATED || draw(&m->state, 4)) {
        change_entry(m, place, entry);
        return;
    }
    size_t *length = (size_t *)(place.message + place.field->quantifier_offset);
    if (draw(&m->state, 2)) {
        memmove(entry, entry + size, (size_t)(entries(place) + --*length * size - entry));
        return;
    }
    char *longer = arena_zeroed(&m->arena, count + 1, size);
    memcpy(longer, entries(place), count * size);
    memcpy(longer + (*length)++ * size, entry, size);
    *(char **)(place.message + place.field->offset) = longer;
}

static void *allocate(void *arena, size_t bytes)
{
    return arena_zeroed(arena, bytes, 1);
}

static void keep(void *arena, void *memory)
{
    (void)arena, (void)memory;
}

static void mutate_message(void *context)
{
    Mutation *m = context;
    ProtobufCAllocator allocator = {allocate, keep, &m->arena};
    Onnx__Model *model = onnx__model__unpack(&allocator, m->size, m->data);
    require(model && model->graph, "not a model");
    list_places(m, &model->base);
    for (uint64_t left = 1 + draw(&m->state, 2); left; left--)
        change(m, m->places.items[draw(&m->state, (uint64_t)m->places.count)]);
    require(onnx__model__get_packed_size(model) <= m->max_size, "too long");
    m->size = onnx__model__pack(model, m->data);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed)
{
    Mutation m = {.state = seed, .data = data, .size = size, .max_size = max_size};
    Error err;
    bool mutated = seed % 8 && attempt(mutate_message, &m, &err);
    arena_free(&m.arena);
    return mutated ? m.size : LLVMFuzzerMutate(data, size, max_size);
}
