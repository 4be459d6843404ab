#include "server/service/protocol.h"

#include <inttypes.h>

#include "server/service/classify.h"
#include "server/service/visibility.h"

static void require_tensor(DType dtype, const char *role, const char *name)
{
    if (dtype_in(dtype, CONTAINER_TYPES))
        raise_error(ERR_UNSUPPORTED, "%s '%s' is %s, which /v2 cannot carry; use /infer", role,
                    name, dtype == DT_MAP ? "a map" : "a sequence or an optional");
}

const Port *protocol_input(const ProtocolCall *call, const char *name)
{
    const Port *port = model_require_input(call->served->model, name);
    require_tensor(port->type.dtype, "input", name);
    return port;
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

void protocol_add_input(ProtocolCall *call, const Port *port, Tensor tensor, const char *what)
{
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

void protocol_add_output(ProtocolCall *call, const char *name, int64_t top_count)
{
    require_visible_output(call->served->model, name);
    require(top_count >= 0, "output '%s': classification cannot be negative", name);
    vec_push(call->arena, &call->outputs, name);
    vec_push(call->arena, &call->top_counts, top_count);
}

void protocol_add_default_outputs(ProtocolCall *call)
{
    const WirePorts *outputs = &call->served->outputs;
    for (int i = 0; i < outputs->count; i++)
        protocol_add_output(call, outputs->items[i].port->name, 0);
}

void protocol_submit(const ProtocolCall *call, Inference *inference, Continuation answer,
                     void *context)
{
    if (call->timeout_us > 0 && !call->served->config->ignores_timeouts)
        job_limit_time(inference->job, (double)call->timeout_us / 1e6);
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
