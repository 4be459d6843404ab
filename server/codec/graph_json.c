#include "server/codec/graph_json.h"

#include <string.h>

#include "ir/graph/walk.h"
#include "server/codec/tensor_json.h"

enum { LONGEST_SHOWN_LIST = 64, LARGEST_SHOWN_CONSTANT = 16 };

static void any_type_to_json(json_t *object, const Type *type, const Module *module)
{
    if (type->dtype != DT_TUPLE) {
        type_to_json(object, type, module);
        return;
    }
    json_t *fields = json_array();
    for (int i = 0; i < type->field_count; i++) {
        json_t *field_type = json_object();
        type_to_json(field_type, &type->fields[i], module);
        json_add(fields, field_type);
    }
    json_put(object, "fields", fields);
}

/* A tree ensemble's lists run to millions of entries. */
static json_t *list_to_json(DType dtype, const void *items, int64_t count)
{
    Tensor head = {dtype, SHAPE(MIN(count, LONGEST_SHOWN_LIST)), (void *)items};
    json_t *list = json_array();
    for (int64_t i = 0; i < head.shape.dims[0]; i++) {
        if (dtype == DT_STRING)
            json_add(list, json_text_n(((const String *)items)[i].bytes,
                                       ((const String *)items)[i].length));
        else if (dtype_in(dtype, SIGNED_TYPES | MINIINT_TYPES))
            json_add(list, json_integer(tensor_int(&head, i)));
        else
            json_add(list, json_number(tensor_double(&head, i)));
    }
    if (count <= LONGEST_SHOWN_LIST)
        return list;
    return json_pack("{sI so}", "length", (json_int_t)count, "first", list);
}

static json_t *attr_to_json(const Attr *attr)
{
    json_t *object = json_object();
    switch (attr->kind) {
    case ATTR_INT:
        return json_integer(attr->integer);
    case ATTR_FLOAT:
        return json_number(attr->real);
    case ATTR_STRING:
        return json_text(attr->string);
    case ATTR_INTS:
        return list_to_json(DT_I64, attr->ints, attr->count);
    case ATTR_FLOATS:
        return list_to_json(DT_F32, attr->floats, attr->count);
    case ATTR_STRINGS:
        return list_to_json(DT_STRING, attr->strings, attr->count);
    case ATTR_TENSOR:
        type_to_json(object, &(Type){attr->tensor->dtype, attr->tensor->shape}, NULL);
        json_put(object, "value",
                 list_to_json(attr->tensor->dtype, attr->tensor->data, tensor_count(attr->tensor)));
        break;
    case ATTR_TYPE:
        any_type_to_json(object, attr->type, NULL);
        break;
    }
    return object;
}

static json_t *ids_to_json(const Walk *walk, Expr *const *exprs, int count)
{
    json_t *ids = json_array();
    for (int i = 0; i < count; i++)
        json_add(ids, exprs[i] ? json_integer(walk_place(walk, exprs[i])) : json_null());
    return ids;
}

static json_t *node_to_json(const Module *module, const Walk *walk, int id)
{
    const Expr *e = walk->order.items[id];
    json_t *node = json_pack("{si ss}", "id", id, "kind", expr_kind_name(e->kind));
    if (e->op)
        json_put(node, "op", json_text(e->op->name));
    if (e->name || (e->op && e->kind == EXPR_OP))
        json_put(node, "name", json_text(e->name ? e->name : e->op->name));
    if (e->kind == EXPR_OP)
        return node;
    if (e->kind == EXPR_FUNCTION) {
        json_put(node, "params", ids_to_json(walk, e->args, function_param_count(e)));
        json_put(node, "body", json_integer(walk_place(walk, function_body(e))));
        return node;
    }
    if (e->kind != EXPR_VAR && e->kind != EXPR_CONSTANT)
        json_put(node, "args", ids_to_json(walk, e->args, e->arg_count));
    if (e->kind == EXPR_TUPLE_GET_ITEM)
        json_put(node, "index", json_integer(e->index));
    if (e->kind == EXPR_CALL) {
        json_t *attrs = json_object();
        for (int i = 0; e->attrs && i < e->attrs->count; i++)
            json_put(attrs, e->attrs->items[i].name, attr_to_json(&e->attrs->items[i]));
        json_put(node, "attrs", attrs);
        json_put(node, "origin", names_to_json(e->origin));
        const FileNode *source = e->origin.count ? map_get(&module->nodes, e->origin.items) : NULL;
        if (source)
            json_put(node, "onnx_node",
                     json_pack("{si so}", "id", source->number, "op", json_text(source->op_type)));
    }
    any_type_to_json(node, &e->type, module);
    const Tensor *value = e->type.value;
    if (is_constant(e) && value && tensor_count(value) <= LARGEST_SHOWN_CONSTANT)
        json_put(node, "value", list_to_json(value->dtype, value->data, tensor_count(value)));
    return node;
}

static void check_kind(const char *kind)
{
    for (int known = 0; known < EXPR_KIND_COUNT; known++)
        if (strcmp(kind, expr_kind_name((ExprKind)known)) == 0)
            return;
    raise_error(
        ERR_INVALID,
        "kind is '%.100s', expected Var, Op, Constant, Call, Function, Tuple or TupleGetItem",
        kind);
}

static bool matches(const NodeFilter *filter, const Expr *e)
{
    if (filter->kind && strcmp(filter->kind, expr_kind_name(e->kind)) != 0)
        return false;
    /* By itself, `op` asks for the Calls. */
    return !filter->op || (e->op && strcmp(filter->op, e->op->name) == 0 &&
                           (filter->kind || e->kind == EXPR_CALL));
}

static bool is_on_page(const NodeFilter *filter, int64_t place)
{
    return place >= filter->offset && place - filter->offset < filter->limit;
}

void nodes_to_json(json_t *object, const Module *module, Expr *function, const NodeFilter *filter)
{
    if (filter->kind)
        check_kind(filter->kind);
    Walk walk = ir_walk(json_arena(), function, WALK_OPS | WALK_FUNCTIONS);
    int64_t of_kind[EXPR_KIND_COUNT] = {0}, matched = 0;
    json_t *nodes = json_array(), *counts = json_object();
    for (int id = 0; id < walk.order.count; id++) {
        of_kind[walk.order.items[id]->kind]++;
        if (!matches(filter, walk.order.items[id]))
            continue;
        if (is_on_page(filter, matched))
            json_add(nodes, node_to_json(module, &walk, id));
        matched++;
    }
    for (int kind = 0; kind < EXPR_KIND_COUNT; kind++)
        if (of_kind[kind])
            json_put(counts, expr_kind_name((ExprKind)kind), json_integer(of_kind[kind]));
    json_put(object, "total", json_integer(walk.order.count));
    json_put(object, "counts", counts);
    json_put(object, "matched", json_integer(matched));
    json_put(object, "nodes", nodes);
}

static json_t *step_to_json(const StepInfo *step)
{
    return json_pack("{so so so so so so so}", "name", json_text(step->name), "op",
                     json_text(step->op), "kernel", json_text(step->kernel), "origin",
                     names_to_json(step->origin), "flops", json_number(step->flops), "datatype",
                     step->dtype ? json_text(dtype_name(step->dtype)) : json_null(), "shape",
                     shape_to_json(&step->shape, NULL));
}

static bool has_operator(const StepInfo *step, const char *op)
{
    for (const char *at = step->op; *at; at += *at == '+') {
        size_t length = strcspn(at, "+");
        if (length == strlen(op) && strncmp(at, op, length) == 0)
            return true;
        at += length;
    }
    return false;
}

void steps_to_json(json_t *object, StepInfos steps, const NodeFilter *filter)
{
    json_t *page = json_array();
    int64_t matched = 0;
    for (int i = 0; i < steps.count; i++)
        if ((!filter->op || has_operator(&steps.items[i], filter->op)) &&
            is_on_page(filter, matched++))
            json_add(page, step_to_json(&steps.items[i]));
    json_put(object, "total", json_integer(steps.count));
    json_put(object, "matched", json_integer(matched));
    json_put(object, "steps", page);
}

json_t *layers_to_json(const Profile *profile)
{
    json_t *layers = json_array();
    for (int i = 0; i < profile->layers.count; i++) {
        const Layer *layer = profile->layers.items[i];
        const ValueStats *values = &layer->values;
        int64_t finite = values->finite_count;
        json_t *object = step_to_json(&layer->step);
        json_put(object, "calls", json_integer(layer->calls));
        json_put(object, "us", json_number(layer->us));
        json_put(object, "gflops", json_number(gflops_of(layer->step.flops, layer->us)));
        json_put(object, "min", finite ? json_number(values->min) : json_null());
        json_put(object, "max", finite ? json_number(values->max) : json_null());
        json_put(object, "mean", finite ? json_number(values->sum / (double)finite) : json_null());
        json_put(object, "nan_count", json_integer(values->nan_count));
        json_put(object, "inf_count", json_integer(values->inf_count));
        json_add(layers, object);
    }
    return layers;
}

json_t *trace_to_json(const Profile *profile)
{
    json_t *events = json_array();
    for (int i = 0; i < profile->trace.count; i++) {
        const TraceEvent *event = &profile->trace.items[i];
        const StepInfo *step = &event->layer->step;
        json_add(events, json_pack("{so so ss sf sf si si s{so so}}", "name", json_text(step->name),
                                   "cat", json_text(step->op), "ph", "X", "ts", event->start_us,
                                   "dur", event->us, "pid", 1, "tid", 1, "args", "kernel",
                                   json_text(step->kernel), "origin", names_to_json(step->origin)));
    }
    return events;
}
