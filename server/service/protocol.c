#include "server/service/protocol.h"

#include <inttypes.h>
#include <string.h>

#include "server/models/sequences.h"
#include "server/models/wire_ports.h"
#include "server/service/classify.h"
#include "server/service/ensemble.h"
#include "server/service/infer.h"
#include "server/service/visibility.h"
#include "task/run.h"

static void require_tensor(DType dtype, const char *role, const char *name)
{
    if (dtype_in(dtype, CONTAINER_TYPES))
        raise_error(ERR_UNSUPPORTED, "%s '%s' is %s, which /v2 cannot carry; use /infer", role,
                    name, dtype == DT_MAP ? "a map" : "a sequence or an optional");
}

const Port *protocol_input(const ProtocolCall *call, const char *name, DType dtype)
{
    const Port *port = wire_input(call->served, name, dtype);
    require_tensor(port->type.dtype, "input", name);
    return port;
}

bool protocol_is_image(const Port *port)
{
    return wire_item_kind(port) == ITEM_IMAGE && port->type.dtype == DT_STRING;
}

void protocol_check_dtype(const Port *port, DType dtype, const char *what)
{
    require(dtype == port->type.dtype || port->type.dtype == DT_UNDEFINED,
            "%s has the datatype %s, expected %s", what, dtype_name(dtype),
            dtype_name(port->type.dtype));
}

static void check_batch(ProtocolCall *call, const Shape *shape, const char *what)
{
    int64_t limit = call->served->config->max_batch_size;
    require(shape->rank > 0, "%s has no batch dimension", what);
    require(shape->dims[0] <= limit,
            "%s has a batch of %" PRId64 ", and max_batch_size is %" PRId64, what, shape->dims[0],
            limit);
    require(!call->has_rows || call->rows == shape->dims[0],
            "%s has a batch of %" PRId64 ", but an earlier input has %" PRId64, what,
            shape->dims[0], call->rows);
    call->has_rows = true;
    call->rows = shape->dims[0];
}

/* Each row of bytes is one file. */
static Tensor rows_as_strings(Arena *arena, const Tensor *bytes, const char *what)
{
    const Shape *shape = &bytes->shape;
    require((shape->rank == 1 || shape->rank == 2) && shape_count(shape) > 0,
            "%s has the shape %s, expected [bytes] or [N, bytes] of image files", what,
            SHAPE_TEXT(shape));
    int64_t length = shape->dims[shape->rank - 1], count = shape_count(shape) / length;
    Tensor files = tensor_new(arena, DT_STRING, &SHAPE(count));
    for (int64_t i = 0; i < count; i++)
        ((String *)files.data)[i] = (String){element_at(bytes, i * length), (size_t)length};
    return files;
}

static void add_items(ProtocolCall *call, ItemKind kind, const Tensor *tensor, const char *what)
{
    const Shape *shape = &tensor->shape;
    require((shape->rank == 1 || (shape->rank == 2 && shape->dims[1] == 1)) && shape->dims[0] > 0,
            "%s has the shape %s, expected [N] or [N, 1] with N from 1", what, SHAPE_TEXT(shape));
    if (call->served->config->max_batch_size > 0)
        check_batch(call, shape, what);
    if (shape->dims[0] > MAX_TEXTS_OR_IMAGES)
        raise_error(ERR_TOO_LARGE, "%s has %" PRId64 " items, and the limit is %d", what,
                    shape->dims[0], MAX_TEXTS_OR_IMAGES);
    const String *strings = tensor->data;
    int count = (int)shape->dims[0];
    if (kind == ITEM_TEXT) {
        TextItem *texts = ARENA_NEW(call->arena, TextItem, count);
        for (int i = 0; i < count; i++)
            texts[i].first = strings[i];
        call->items = (Items){kind, count, .texts = texts};
    } else {
        ImageItem *images = ARENA_NEW(call->arena, ImageItem, count);
        for (int i = 0; i < count; i++)
            images[i].bytes = strings[i];
        call->items = (Items){kind, count, .images = images};
    }
}

void protocol_add_input(ProtocolCall *call, const Port *port, Tensor tensor, const char *what)
{
    ItemKind kind = wire_item_kind(port);
    require(call->items.count == 0 && (kind == NOT_ITEMS || call->inputs.count == 0),
            "%s: 'text' or 'image' stands for all of the model's inputs, so it must come alone",
            what);
    if (kind != NOT_ITEMS) {
        tensor = tensor.dtype == DT_U8 ? rows_as_strings(call->arena, &tensor, what) : tensor;
        add_items(call, kind, &tensor, what);
        return;
    }
    if (call->served->config->max_batch_size > 0 &&
        wire_port_find(&call->served->inputs, port->name))
        check_batch(call, &tensor.shape, what);
    vec_push(call->arena, &call->inputs,
             (NamedTensor){port->name, wire_to_model(call->served, port, tensor, what)});
}

/* The name of the output that holds the items' results, or NULL. */
static const char *result_output(const ProtocolCall *call)
{
    return call->items.count > 0 ? wire_result_name(call->served) : NULL;
}

static bool is_result_output(const ProtocolCall *call, const char *name)
{
    const char *result = result_output(call);
    return result && strcmp(name, result) == 0;
}

void protocol_add_output(ProtocolCall *call, const char *name, int64_t top_count)
{
    if (!is_result_output(call, name))
        require_visible_output(call->served->model, name);
    require(top_count >= 0, "output '%s': classification cannot be negative", name);
    vec_push(call->arena, &call->outputs, name);
    vec_push(call->arena, &call->top_counts, top_count);
}

void protocol_add_default_outputs(ProtocolCall *call)
{
    if (result_output(call)) {
        protocol_add_output(call, result_output(call), 0);
        return;
    }
    const WirePorts *outputs = &call->served->outputs;
    for (int i = 0; i < outputs->count; i++)
        protocol_add_output(call, outputs->items[i].port->name, 0);
}

static Tensor results_tensor(Arena *arena, const ItemResult *results, int count)
{
    int64_t width = results[0].number_count;
    Tensor tensor = tensor_new(arena, DT_F32, &SHAPE(count, width));
    for (int i = 0; i < count; i++) {
        require(results[i].number_count == width, "the items' results differ in size");
        memcpy((float *)tensor.data + i * width, results[i].numbers, (size_t)width * sizeof(float));
    }
    return tensor;
}

typedef struct {
    const ProtocolCall *call;
    InferCall infer;
    Continuation answer;
    void *context;
} ItemsCall;

/* Puts the results among the model's own outputs, where the request named them. */
static void answer_items(void *context)
{
    const ItemsCall *asked = context;
    const ProtocolCall *call = asked->call;
    Answer *answer = &asked->infer.inference->answer;
    NamedTensor *outputs = ARENA_NEW(call->arena, NamedTensor, call->outputs.count);
    for (int i = 0, own = 0; i < call->outputs.count; i++) {
        const char *name = call->outputs.items[i];
        outputs[i] = is_result_output(call, name)
                         ? (NamedTensor){name, results_tensor(call->arena, asked->infer.results,
                                                              call->items.count)}
                         : answer->outputs[own++];
    }
    *answer = (Answer){outputs, call->outputs.count};
    asked->answer(asked->context);
}

static void submit_items(ItemsCall *asked)
{
    const ProtocolCall *call = asked->call;
    VEC(const char *) own = {0};
    for (int i = 0; i < call->outputs.count; i++)
        if (!is_result_output(call, call->outputs.items[i]))
            vec_push(call->arena, &own, call->outputs.items[i]);
    infer_add_items(&asked->infer, call->items, DEFAULT_ITEM_OPTIONS);
    infer_choose_outputs(&asked->infer, (Names){own.items, own.count});
    infer_submit(&asked->infer, answer_items, asked);
}

/* The words are Triton's, which clients look for. */
static void check_sequence(const ProtocolCall *call)
{
    const ServedModel *served = call->served;
    const SequenceTag *id = &call->sequence;
    require(sequence_has_id(id),
            "inference request to model '%s' must specify a non-zero or non-empty correlation ID",
            served->name);
    require(id->text.length <= MAX_SEQUENCE_ID, "sequence_id has %zu bytes, and the limit is %d",
            id->text.length, MAX_SEQUENCE_ID);
    if (served->ensemble)
        return;
    require(call->items.count == 0, "model '%s' runs sequences, and so takes only its own inputs",
            served->name);
    require(!call->has_rows || call->rows == 1,
            "inference request to model '%s' must specify batch-size 1 due to requirements of "
            "sequence batcher",
            served->name);
}

void protocol_submit(const ProtocolCall *call, Inference *inference, Continuation answer,
                     void *context)
{
    inference_set_timeout(inference, call->timeout_us);
    if (call->served->sequences)
        check_sequence(call);
    inference->sequence = call->sequence;
    ensemble_attach(inference);
    inference_adapt(inference, call->adapter);
    if (call->items.count > 0) {
        ItemsCall asked = {call, {inference}, answer, context};
        submit_items(arena_copy(call->arena, &asked, 1, sizeof asked));
        return;
    }
    inference->query = (Query){call->inputs.items, call->inputs.count,
                               .outputs = {call->outputs.items, call->outputs.count}};
    inference_submit(inference, answer, context);
}

Tensor protocol_output(const ProtocolCall *call, const Answer *answer, int index)
{
    const ServedModel *served = call->served;
    const NamedTensor *output = &answer->outputs[index];
    int64_t top_count = call->top_counts.items[index];
    Tensor tensor = output->tensor;
    if (is_result_output(call, output->name))
        return top_count ? classify(call->arena, &tensor, true, top_count, served->task->labels)
                         : tensor;
    require_tensor(tensor.dtype, "output", output->name);
    const WirePort *wire = wire_port_find(&served->outputs, output->name);
    const TensorConfig *config = wire ? wire->config : NULL;
    bool batched = served->config->max_batch_size > 0;
    tensor = wire_from_model(served, output->name, tensor);
    if (top_count == 0)
        return tensor;
    require(dtype_in(tensor.dtype, NUMBER_TYPES), "output '%s' is %s, which cannot be classified",
            output->name, dtype_name(tensor.dtype));
    return classify(call->arena, &tensor, batched && tensor.shape.rank > 0, top_count,
                    config ? config->labels : (Names){0});
}
