#include "server/service/protocol.h"

#include <inttypes.h>
#include <string.h>

#include "server/service/classify.h"
#include "server/service/infer.h"
#include "server/service/visibility.h"
#include "task/run.h"

static const Port item_ports[] = {
    [ITEM_TEXT] = {"text", {DT_STRING}}, [ITEM_IMAGE] = {"image", {DT_STRING}}};

static void require_tensor(DType dtype, const char *role, const char *name)
{
    if (dtype_in(dtype, CONTAINER_TYPES))
        raise_error(ERR_UNSUPPORTED, "%s '%s' is %s, which /v2 cannot carry; use /infer", role,
                    name, dtype == DT_MAP ? "a map" : "a sequence or an optional");
}

const Port *protocol_input(const ProtocolCall *call, const char *name, DType dtype)
{
    const ServedModel *served = call->served;
    for (ItemKind kind = 0; kind < COUNT_OF(item_ports); kind++) {
        if (strcmp(name, item_ports[kind].name) == 0 && !model_input(served->model, name) &&
            (dtype == DT_STRING || task_accepts(served->task, kind))) {
            task_require_items(served->task, kind);
            return &item_ports[kind];
        }
    }
    const Port *port = model_require_input(call->served->model, name);
    require_tensor(port->type.dtype, "input", name);
    return port;
}

bool protocol_is_image(const Port *port)
{
    return port == &item_ports[ITEM_IMAGE];
}

void protocol_check_dtype(const Port *port, DType dtype, const char *what)
{
    require(dtype == port->type.dtype || port->type.dtype == DT_UNDEFINED,
            "%s has the datatype %s, expected %s", what, dtype_name(dtype),
            dtype_name(port->type.dtype));
}

/* `to` with its unknown dimensions taken, in order, from `from` where `pattern` has unknown ones.
 * This is how a config's dims and reshape map onto each other. */
static void reshape_like(Tensor *tensor, const Shape *pattern, const Shape *to, bool batched,
                         const char *what)
{
    const Shape *from = &tensor->shape;
    require(from->rank == pattern->rank + batched, "%s has the shape %s, which its config lacks",
            what, SHAPE_TEXT(from));
    Shape shape = batched ? SHAPE(from->dims[0]) : SCALAR_SHAPE;
    for (int i = 0, at = 0; i < to->rank; i++) {
        while (to->dims[i] < 0 && at < pattern->rank && pattern->dims[at] >= 0)
            at++;
        bool is_mapped = to->dims[i] < 0 && at < pattern->rank;
        shape_append(&shape, is_mapped ? from->dims[batched + at++] : MAX(to->dims[i], 1));
    }
    require(shape_fits(&shape) && shape_count(&shape) == shape_count(from),
            "%s: the config reshapes %s to %s, which has another size", what, SHAPE_TEXT(from),
            SHAPE_TEXT(&shape));
    tensor->shape = shape;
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
    bool is_items = port == &item_ports[ITEM_TEXT] || port == &item_ports[ITEM_IMAGE];
    require(call->items.count == 0 && !(is_items && call->inputs.count > 0),
            "%s: 'text' or 'image' stands for all of the model's inputs, so it must come alone",
            what);
    if (is_items) {
        add_items(call, protocol_is_image(port) ? ITEM_IMAGE : ITEM_TEXT, &tensor, what);
        return;
    }
    const WirePort *wire = wire_port_find(&call->served->inputs, port->name);
    const TensorConfig *config = wire ? wire->config : NULL;
    bool batched = call->served->config->max_batch_size > 0;
    if (wire && batched)
        check_batch(call, &tensor.shape, what);
    if (config && config->dims.rank != UNKNOWN_RANK &&
        !(tensor.shape.rank == 0 && port->type.shape.rank == 0)) {
        require(shape_compatible(&tensor.shape, &wire->shape), "%s has the shape %s, expected %s",
                what, SHAPE_TEXT(&tensor.shape), SHAPE_TEXT(&wire->shape));
        if (config->reshape.rank != UNKNOWN_RANK)
            reshape_like(&tensor, &config->dims, &config->reshape, batched, what);
    }
    /* Triton's clients know a scalar as [1]. */
    if (port->type.shape.rank == 0 && shape_equal(&tensor.shape, &SHAPE(1)))
        tensor.shape = SCALAR_SHAPE;
    vec_push(call->arena, &call->inputs, (NamedTensor){port->name, tensor});
}

/* The name of the output that holds the items' results, or NULL. */
static const char *result_output(const ProtocolCall *call)
{
    const Task *task = call->served->task;
    if (call->items.count == 0 || !task_has_results(task))
        return NULL;
    return task->kind == TASK_EMBEDDING        ? "embedding"
           : task->kind == TASK_CLASSIFICATION ? "scores"
                                               : NULL;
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

void protocol_submit(const ProtocolCall *call, Inference *inference, Continuation answer,
                     void *context)
{
    if (call->timeout_us > 0 && !call->served->config->ignores_timeouts)
        job_limit_time(inference->job, (double)call->timeout_us / 1e6);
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
    if (config && config->reshape.rank != UNKNOWN_RANK)
        reshape_like(&tensor, &config->reshape, &config->dims, batched, output->name);
    else if (config && tensor.shape.rank == 0 && shape_equal(&wire->shape, &SHAPE(1)))
        tensor.shape = wire->shape;
    if (top_count == 0)
        return tensor;
    require(dtype_in(tensor.dtype, NUMBER_TYPES), "output '%s' is %s, which cannot be classified",
            output->name, dtype_name(tensor.dtype));
    return classify(call->arena, &tensor, batched && tensor.shape.rank > 0, top_count,
                    config ? config->labels : (Names){0});
}
