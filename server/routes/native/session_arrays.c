/* The operations on a session's TensorArrays. */
#include "server/routes/native/sessions.h"
#include "server/service/arrays.h"

typedef struct {
    Request *request;
    Encoding encoding;
    ArrayCall call;
} ArrayRequest;

static void reply_result(void *context)
{
    const ArrayRequest *asked = context;
    const ArrayCall *call = &asked->call;
    json_t *reply = json_object();
    if (call->action == ARRAY_CREATE || call->action == ARRAY_GRADIENT)
        json_put(reply, call->action == ARRAY_CREATE ? "handle" : "grad_handle",
                 json_text(call->handle));
    if (call->result.dtype != DT_UNDEFINED)
        json_put(reply, "value", tensor_to_json(&call->result, asked->encoding, "value"));
    else
        json_put(reply, "flow_out", json_integer(call->flow));
    if (call->action == ARRAY_CONCAT)
        json_put(reply, "lengths", ints_to_json(call->list.items, call->list.count));
    reply_json(asked->request, reply);
}

static TensorArraySpec spec_from_json(const Value *body)
{
    const Value *datatype = field(body, "datatype"), *shape = field(body, "element_shape");
    return (TensorArraySpec){
        .dtype = datatype ? dtype_from_json(datatype, "datatype") : DT_F32,
        .size = field_int(body, "size", 0),
        .element_shape = shape ? shape_from_json(shape, true, "element_shape") : UNKNOWN_SHAPE,
        .dynamic_size = field_bool(body, "dynamic_size", false),
        .clear_after_read = field_bool(body, "clear_after_read", false),
        .identical_element_shapes = field_bool(body, "identical_element_shapes", false),
        .overwrite = field_bool(body, "overwrite", false),
    };
}

/* The route has checked that the body has the action's fields and no others. */
static void operate(Request *request, Visit *visit, const Value *body, ArrayAction action)
{
    ArrayRequest *asked = ARENA_NEW(&request->job.arena, ArrayRequest, 1);
    *asked = (ArrayRequest){request, encoding_from_json(body), {action}};
    ArrayCall *call = &asked->call;
    const char *handle = field_string(body, "name", request_parameter(request, "array"));
    call->at = address_from_json(body, body, handle, field_int(body, "index", 0));
    call->spec = spec_from_json(body);
    call->source = field_string(body, "source", NULL);
    if (field(body, "indices"))
        call->list = ints_from_json(field(body, "indices"), "indices");
    if (field(body, "lengths"))
        call->list = ints_from_json(field(body, "lengths"), "lengths");
    if (field(body, "shape_to_prepend"))
        call->prepend = shape_from_json(field(body, "shape_to_prepend"), false, "shape_to_prepend");
    if (field(body, "value"))
        call->value = operand_from_json(visit, body, field(body, "value"), handle, "value");
    array_submit(visit, call, reply_result, asked);
}

#define HANDLER(name, action)                  \
    SESSION_HANDLER(post_##name)               \
    {                                          \
        operate(request, visit, body, action); \
    }

HANDLER(array, ARRAY_CREATE)
HANDLER(write, ARRAY_WRITE)
HANDLER(scatter, ARRAY_SCATTER)
HANDLER(split, ARRAY_SPLIT)
HANDLER(read, ARRAY_READ)
HANDLER(gather, ARRAY_GATHER)
HANDLER(concat, ARRAY_CONCAT)
HANDLER(grad, ARRAY_GRADIENT)

SESSION_HANDLER(get_array)
{
    ArraySummary array = array_summary(visit, request_parameter(request, "array"));
    reply_json(request, array_to_json(&array));
}

#define OPERATION_ROUTE(name, fields, reply_fields, text)                                \
    {                                                                                    \
        "POST", "/sessions/{session}/arrays/{array}/" #name, post_##name, ROUTE_SESSION, \
            FEATURE_SESSIONS, .body = fields " " FLOW_FIELDS, .reply = (reply_fields),   \
                              .summary = (text)                                          \
    }

static const Route routes[] = {
    {"POST", "/sessions/{session}/arrays", post_array, ROUTE_SESSION, FEATURE_SESSIONS,
     .body = "name:string datatype?:string size?:integer dynamic_size?:boolean "
             "clear_after_read?:boolean identical_element_shapes?:boolean overwrite?:boolean "
             "element_shape?:[integer]",
     .reply = "handle:string flow_out:integer", .summary = "Create a TensorArray"},
    {"GET", "/sessions/{session}/arrays/{array}", get_array, ROUTE_SESSION, FEATURE_SESSIONS,
     .reply = "handle:string datatype:string size:integer dynamic_size:boolean flow_out:integer",
     .summary = "An array's size and flow"},
    OPERATION_ROUTE(write, "index:integer value:Tensor", "flow_out:integer", "Write a slot"),
    OPERATION_ROUTE(scatter, "indices:[integer] value:Tensor", "flow_out:integer",
                    "Write each row of a tensor to a slot"),
    OPERATION_ROUTE(split, "lengths:[integer] value:Tensor", "flow_out:integer",
                    "Cut a tensor along its first axis, a piece for each slot"),
    OPERATION_ROUTE(read, "index:integer encoding?:string", "value:Tensor", "Read a slot"),
    OPERATION_ROUTE(gather, "indices:[integer] encoding?:string", "value:Tensor",
                    "Stack slots along a new first axis"),
    OPERATION_ROUTE(concat, "encoding?:string", "value:Tensor lengths:[integer]",
                    "Join all slots along their first axis"),
    OPERATION_ROUTE(grad, "source:string shape_to_prepend?:[integer]",
                    "grad_handle:string flow_out:integer",
                    "Find or create a source's gradient array"),
};
ROUTE_GROUP(routes, .tag = "arrays")
