/* One node: finding its rule, operator or function, and what rules may do to it. */
#include <string.h>

#include "ir/graph/evaluate.h"
#include "ir/onnx/import.h"
#include "ir/onnx/importer.h"

/* Functions that call each other twice over would otherwise grow without bound. */
enum { MOST_INLINED_NODES = 1000000 };

extern const ImportRule *const first_rule[] __asm__("__start_inferd_imports");
extern const ImportRule *const past_last_rule[] __asm__("__stop_inferd_imports");

static const char *canonical_domain(const char *domain)
{
    return !domain || !domain[0] || strcmp(domain, "ai.onnx") == 0 ? NULL : domain;
}

static bool same_domain(const char *a, const char *b)
{
    return strcmp(or_empty(canonical_domain(a)), or_empty(canonical_domain(b))) == 0;
}

static const ImportRule *find_rule(const char *domain, const char *op_type, int64_t opset)
{
    const ImportRule *best = NULL;
    for (const ImportRule *const *entry = first_rule; entry < past_last_rule; entry++) {
        const ImportRule *rule = *entry;
        if (rule->op_type[0] == op_type[0] && opset < rule->before_opset &&
            strcmp(rule->op_type, op_type) == 0 && same_domain(rule->domain, domain) &&
            (!best || rule->before_opset < best->before_opset))
            best = rule;
    }
    return best;
}

void onnx_each_rewritten_op(void (*visit)(const char *domain, const char *name, void *context),
                            void *context)
{
    for (const ImportRule *const *entry = first_rule; entry < past_last_rule; entry++) {
        const ImportRule *rule = *entry;
        if (!op_find(rule->domain, rule->op_type) &&
            find_rule(rule->domain, rule->op_type, 0) == rule)
            visit(rule->domain, rule->op_type, context);
    }
}

bool is_known_operator(const Onnx__Node *proto)
{
    const char *domain = canonical_domain(proto->domain), *op_type = or_empty(proto->op_type);
    return !same_domain(domain, DOMAIN_INTERNAL) &&
           (op_find(domain, op_type) || find_rule(domain, op_type, 0));
}

const char *function_key(Importer *importer, const char *domain, const char *name,
                         const char *overload)
{
    return arena_printf(importer->temp, "%s\n%s\n%s", or_empty(canonical_domain(domain)),
                        or_empty(name), or_empty(overload));
}

const Onnx__Function *called_function(Importer *importer, const Onnx__Node *proto)
{
    if (!importer->functions.count ||
        (!canonical_domain(proto->domain) && is_known_operator(proto)))
        return NULL;
    return dict_get(&importer->functions,
                    function_key(importer, proto->domain, proto->op_type, proto->overload));
}

const char *node_label(const Onnx__Node *proto)
{
    if (proto->name && proto->name[0])
        return proto->name;
    for (size_t i = 0; i < proto->n_output; i++)
        if (proto->output[i][0])
            return proto->output[i];
    return or_empty(proto->op_type);
}

static int64_t find_opset(Onnx__Opset *const *opsets, size_t count, const char *domain)
{
    int64_t version = 0;
    for (size_t i = 0; i < count; i++)
        if (same_domain(opsets[i]->domain, domain))
            version = MAX(version, MIN(opsets[i]->version, EVERY_OPSET - 1));
    return version;
}

int64_t scope_opset(const Scope *scope, const char *domain)
{
    const Onnx__Function *function = scope->inlining ? scope->inlining->function : NULL;
    const Onnx__Model *model = scope->importer->model;
    int64_t version =
        function ? find_opset(function->opset_import, function->n_opset_import, domain) : 0;
    return version ? version : find_opset(model->opset_import, model->n_opset_import, domain);
}

Expr *node_optional_input(const Node *node, int index)
{
    return index < node->inputs.count ? node->inputs.items[index] : NULL;
}

Expr *node_input(const Node *node, int index)
{
    Expr *input = node_optional_input(node, index);
    require(input, "%s: input %d is missing", node->op_type, index);
    return input;
}

void node_set_input(Node *node, int index, Expr *value)
{
    while (node->inputs.count <= index)
        vec_push(node->scope->importer->temp, &node->inputs, NULL);
    node->inputs.items[index] = value;
}

void node_set_attr(Node *node, Attr attr)
{
    node->attrs = attrs_with(node->b->arena, node->attrs, &attr, 1);
}

void node_drop_attr(Node *node, const char *name)
{
    node->attrs = attrs_without(node->b->arena, node->attrs, name);
}

void node_check(const Node *node, int max_inputs, int max_outputs, const AttrSpec *attrs)
{
    require(node->inputs.count <= max_inputs, "%s: has %d inputs, expected at most %d",
            node->op_type, node->inputs.count, max_inputs);
    require(node->output_count <= max_outputs, "%s: has %d outputs, expected at most %d",
            node->op_type, node->output_count, max_outputs);
    check_attrs_against(node->attrs, attrs);
}

void node_attr_to_input(Node *node, const char *name, int index, DType dtype)
{
    const Attr *attr = attr_find(node->attrs, name);
    if (!attr)
        return;
    require(!node_optional_input(node, index), "%s: has both attribute '%s' and input %d",
            node->op_type, name, index);
    Tensor given = attr_as_tensor(attr);
    require(given.dtype == DT_I64 || !dtype_in(dtype, INDEX_TYPES),
            "attribute '%s' is %s, expected integers", name, attr_kind_name(attr->kind));
    Tensor value = tensor_as(node->scope->importer->temp, &given, dtype);
    node_set_input(node, index, ir_constant(node->b, &value));
    node_drop_attr(node, name);
}

void node_call(Node *node, const Op *op)
{
    int count = MAX(node->output_count, op->min_results);
    Expr *call = ir_call(node->b, op, node->attrs, node->inputs.items, node->inputs.count, count);
    for (int i = 0; i < node->output_count; i++)
        node->outputs[i] = ir_result(node->b, call, i);
}

void node_call_namesake(Node *node)
{
    const Op *op = op_find(node->domain, node->op_type);
    if (!op)
        raise_error(ERR_UNSUPPORTED, "%s does not exist at opset %lld", node->op_type,
                    (long long)node->opset);
    node_call(node, op);
}

static void inline_function(Node *node, const Onnx__Function *function)
{
    Importer *importer = node->scope->importer;
    const Onnx__Node *proto = node->proto;
    require((size_t)node->inputs.count <= function->n_input &&
                (size_t)node->output_count <= function->n_output,
            "function %s has %zu inputs and %zu outputs, but is called with %d and %d",
            node->op_type, function->n_input, function->n_output, node->inputs.count,
            node->output_count);
    Inlining inlining = {function, .origin = node->b->origin};
    for (size_t i = 0; i < function->n_attribute_defaults; i++)
        dict_put(importer->temp, &inlining.attrs, or_empty(function->attribute_defaults[i]->name),
                 function->attribute_defaults[i]);
    for (size_t i = 0; i < proto->n_attribute; i++) {
        const Onnx__Attribute *attr = resolve_attr(node->scope, proto->attribute[i]);
        if (attr)
            dict_put(importer->temp, &inlining.attrs, or_empty(proto->attribute[i]->name),
                     (void *)attr);
    }
    Scope scope = {importer, .inlining = &inlining};
    for (size_t i = 0; i < function->n_input; i++) {
        Expr *input = node_optional_input(node, (int)i);
        if (input)
            scope_define(&scope, function->input[i], input);
        else
            dict_put(importer->temp, &inlining.omitted, function->input[i], &inlining);
    }
    enter_nested(importer);
    import_nodes(&scope, function->node, function->n_node);
    importer->depth--;
    for (int i = 0; i < node->output_count; i++)
        node->outputs[i] = scope_value(&scope, function->output[i]);
}

static void read_inputs(Node *node)
{
    const Onnx__Node *proto = node->proto;
    const Inlining *inlining = node->scope->inlining;
    for (size_t i = 0; i < proto->n_input; i++) {
        const char *name = proto->input[i];
        if (name[0] && !(inlining && dict_get(&inlining->omitted, name)))
            node_set_input(node, (int)i, scope_value(node->scope, name));
    }
}

static void convert(Node *node)
{
    const Onnx__Function *function = called_function(node->scope->importer, node->proto);
    if (function) {
        inline_function(node, function);
        return;
    }
    require(node->opset || node->domain, "the file does not say which ONNX opset it uses");
    node->opset = MAX(node->opset, 1);
    node->attrs = import_attrs(node->scope, node->proto);
    const ImportRule *rule = find_rule(node->domain, node->op_type, node->opset);
    if (rule)
        rule->import(node);
    else
        node_call_namesake(node);
}

/* The nodes of a function go by the name of the one that calls it. */
static Names origin_of(const Node *node)
{
    Module *module = node->scope->importer->module;
    const Inlining *inlining = node->scope->inlining;
    const char *label = node_label(node->proto);
    FileNode *record = ARENA_NEW(&module->arena, FileNode, 1);
    record->name =
        inlining ? inlining->origin.items[0] : arena_string(&module->arena, label, strlen(label));
    record->op_type = arena_string(&module->arena, node->op_type, strlen(node->op_type));
    record->number = (int)module->nodes.count;
    map_put(&module->arena, &module->nodes, &record->name, record);
    return (Names){&record->name, 1};
}

void import_node(Scope *scope, const Onnx__Node *proto)
{
    Importer *importer = scope->importer;
    Builder *b = &importer->b;
    Node node = {b,
                 canonical_domain(proto->domain),
                 or_empty(proto->op_type),
                 scope_opset(scope, proto->domain),
                 .scope = scope,
                 .proto = proto};
    for (size_t i = 0; i < proto->n_output; i++)
        if (proto->output[i][0])
            node.output_count = (int)i + 1;
    if (!node.output_count)
        return; /* nothing can depend on it */
    node.outputs = ARENA_NEW(importer->temp, Expr *, node.output_count);

    Names outer_origin = b->origin;
    if (scope->inlining && ++importer->inlined_nodes > MOST_INLINED_NODES)
        raise_error(ERR_TOO_LARGE, "the model's functions expand to more than %d nodes",
                    MOST_INLINED_NODES);
    b->origin = origin_of(&node);
    read_inputs(&node);
    uint64_t first_new = ir_next_serial();
    convert(&node);

    for (int i = 0; i < node.output_count; i++) {
        const char *name = proto->output[i];
        Expr *value = node.outputs[i];
        if (!name[0])
            continue;
        require(value, "%s: has no output %d", node.op_type, i);
        if (!scope->inlining && value->serial >= first_new && !value->name)
            value->name = arena_string(b->arena, name, strlen(name));
        scope_define(scope, name, value);
    }
    b->origin = outer_origin;
}
