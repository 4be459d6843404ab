/* The model as a whole: what it needs that we lack, and its inputs and outputs. */
#include "ir/onnx/import.h"

#include <inttypes.h>
#include <string.h>

#include "ir/onnx/files.h"
#include "ir/onnx/importer.h"
#include "ir/support/ledger.h"

typedef struct {
    const char *name, *first_node;
    int count;
} Missing;

typedef struct {
    Importer *importer;
    Map functions_seen;
    Dict by_name;
    VEC(Missing *) missing;
} Survey;

static void note_missing(Survey *survey, const Onnx__Node *node)
{
    Arena *temp = survey->importer->temp;
    const char *domain = or_empty(node->domain);
    const char *name =
        arena_printf(temp, "%s%s%s", domain, domain[0] ? "." : "", or_empty(node->op_type));
    Missing *missing = dict_get(&survey->by_name, name);
    if (!missing) {
        missing = arena_copy(temp, &(Missing){name, node_label(node)}, 1, sizeof *missing);
        dict_put(temp, &survey->by_name, name, missing);
        vec_push(temp, &survey->missing, missing);
    }
    missing->count++;
}

static void survey_nodes(Survey *survey, Onnx__Node *const *nodes, size_t count)
{
    Importer *importer = survey->importer;
    enter_nested(importer);
    for (size_t i = 0; i < count; i++) {
        const Onnx__Function *function = called_function(importer, nodes[i]);
        if (function && !map_get(&survey->functions_seen, function)) {
            map_put(importer->temp, &survey->functions_seen, function, survey);
            survey_nodes(survey, function->node, function->n_node);
        } else if (!function && !is_known_operator(nodes[i])) {
            note_missing(survey, nodes[i]);
        }
        for (size_t k = 0; k < nodes[i]->n_attribute; k++)
            if (nodes[i]->attribute[k]->has_graph) {
                const Onnx__Graph *graph = subgraph_of(importer, nodes[i]->attribute[k]);
                survey_nodes(survey, graph->node, graph->n_node);
            }
    }
    importer->depth--;
}

/* All at once, so that the user need not find them one load at a time. */
static void refuse_unknown_operators(Importer *importer, const Onnx__Graph *graph)
{
    enum { MOST_WITH_DETAIL = 8 };
    Survey survey = {importer};
    survey_nodes(&survey, graph->node, graph->n_node);
    int count = survey.missing.count;
    if (!count)
        return;
    Error err;
    fail(&err, ERR_UNSUPPORTED, "%d unsupported operator%s:", count, count == 1 ? "" : "s");
    for (int i = 0; i < count; i++) {
        const Missing *missing = survey.missing.items[i];
        fail(&err, err.kind, "%s%s %.100s", err.message, i ? "," : "", missing->name);
        if (count <= MOST_WITH_DETAIL && missing->count == 1)
            fail(&err, err.kind, "%s (node '%.100s')", err.message, missing->first_node);
        else if (count <= MOST_WITH_DETAIL)
            fail(&err, err.kind, "%s (node '%.100s' and %d more)", err.message, missing->first_node,
                 missing->count - 1);
    }
    raise_again(&err);
}

/* An operator may mean something else in an opset that came after its rules were written. */
static const char *newer_opsets_warning(Importer *importer)
{
    static const struct {
        const char *domain;
        int newest;
    } known[] = {{"ai.onnx", 27},
                 {DOMAIN_ML, 5},
                 {"ai.onnx.preview", 1},
                 {"ai.onnx.preview.training", 1},
                 {DOMAIN_MICROSOFT, 1}};
    const Onnx__Model *model = importer->model;
    const char *list = NULL;
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        int64_t version = scope_opset(&(Scope){importer}, known[i].domain);
        for (size_t k = 0; k < model->n_functions; k++) {
            Scope within = {importer, .inlining = &(Inlining){model->functions[k]}};
            version = MAX(version, scope_opset(&within, known[i].domain));
        }
        if (version > known[i].newest)
            list = arena_printf(importer->temp, "%s%s%s opset %" PRId64 " is newer than %d",
                                or_empty(list), list ? ", " : "", known[i].domain, version,
                                known[i].newest);
    }
    return list ? arena_printf(&importer->module->arena,
                               "%s, the last that inferd knows; operators that have changed since "
                               "keep their older meaning",
                               list)
                : NULL;
}

static Port new_port(Importer *importer, const Onnx__ValueInfo *info)
{
    const char *name = or_empty(info->name);
    require(name[0], "an input or output of the model has no name");
    return (Port){arena_string(importer->b.arena, name, strlen(name)),
                  import_type(importer, info->type)};
}

static Port import_input(Scope *scope, const Onnx__ValueInfo *info)
{
    Port port = new_port(scope->importer, info);
    port.value = dict_get(&scope->values, port.name);
    if (is_constant(port.value)) {
        const Type *actual = &port.value->type;
        if (port.type.dtype != actual->dtype || !shape_compatible(&port.type.shape, &actual->shape))
            port.type = tensor_type(actual->dtype, actual->shape);
        return port;
    }
    if (port.type.dtype == DT_UNDEFINED)
        raise_error(ERR_UNSUPPORTED, "input '%s' %s", port.name,
                    info->type && info->type->has_map_type
                        ? "is a map, but not one from strings or int64 to numbers or strings"
                        : "has no type, or one that is not supported");
    require(shape_fits(&port.type.shape), "input '%s' has shape %s, which is too large", port.name,
            SHAPE_TEXT(&port.type.shape));
    port.value = ir_var(&scope->importer->b, port.name, &port.type);
    scope_define(scope, port.name, port.value);
    return port;
}

static const Attr *labels_of(const Expr *value)
{
    while (is_call(value, OP(Identity)))
        value = value->args[0];
    if (!is_call(value, OP(ZipMap)))
        return NULL;
    const Attr *strings = attr_find(value->attrs, "classlabels_strings");
    return strings && strings->count ? strings : attr_find(value->attrs, "classlabels_int64s");
}

static Port import_output(Scope *scope, const Onnx__ValueInfo *info)
{
    Port port = new_port(scope->importer, info);
    Type hint = port.type;
    port.value = scope_value(scope, port.name);
    port.type = port.value->type;
    port.labels = labels_of(port.value);
    Shape *shape = &port.type.shape;
    if (hint.dtype != port.type.dtype)
        return port;
    if (shape->rank == UNKNOWN_RANK)
        *shape = hint.shape;
    for (int i = 0; shape->rank == hint.shape.rank && i < shape->rank; i++)
        if (shape->dims[i] == UNKNOWN_DIM)
            shape->dims[i] = hint.shape.dims[i];
    return port;
}

/* Subgraphs may use a name twice between them, and then it names neither. */
static void name_nested_weights(Importer *importer)
{
    Module *module = importer->module;
    Dict last = {0}, doubled = {0};
    for (int i = 0; i < module->stored.count; i++) {
        Expr *weight = module->stored.items[i].value;
        if (weight->name)
            dict_put(importer->temp, dict_get(&last, weight->name) ? &doubled : &last, weight->name,
                     weight);
    }
    for (int i = 0; i < module->stored.count; i++) {
        Expr *weight = module->stored.items[i].value;
        if (!module->stored.items[i].is_nested || !weight->name ||
            dict_get(&doubled, weight->name) || dict_get(&module->values, weight->name))
            continue;
        dict_put(&module->arena, &module->values, weight->name, weight);
        map_put(&module->arena, &module->nested, weight, weight);
    }
}

static void import_main_graph(Importer *importer, const Onnx__Graph *graph)
{
    refuse_unknown_operators(importer, graph);
    Module *module = importer->module;
    Scope scope = {importer};
    import_initializers(&scope, graph);
    ExprList params = {0}, results = {0};
    for (size_t i = 0; i < graph->n_input; i++) {
        Port port = import_input(&scope, graph->input[i]);
        vec_push(&module->arena, &module->inputs, port);
        if (!is_constant(port.value))
            vec_push(importer->temp, &params, port.value);
    }
    import_nodes(&scope, graph->node, graph->n_node);

    require(graph->n_output, "the model has no outputs");
    Dict listed = {0};
    for (size_t i = 0; i < graph->n_output; i++) {
        Port port = import_output(&scope, graph->output[i]);
        if (dict_get(&listed, port.name))
            continue;
        dict_put(importer->temp, &listed, port.name, port.value);
        vec_push(&module->arena, &module->outputs, port);
        vec_push(importer->temp, &results, port.value);
    }
    module->values = scope.values;
    name_nested_weights(importer);
    module->main =
        ir_function(&importer->b, params.items, params.count, results.items, results.count);
}

static void import_declared_ports(Importer *importer, const Onnx__Graph *graph)
{
    Module *module = importer->module;
    Dict weights = {0};
    for (size_t i = 0; i < graph->n_initializer; i++)
        dict_put(importer->temp, &weights, or_empty(graph->initializer[i]->name), module);
    for (size_t i = 0; i < graph->n_input; i++)
        if (!dict_get(&weights, or_empty(graph->input[i]->name)))
            vec_push(&module->arena, &module->inputs, new_port(importer, graph->input[i]));
    for (size_t i = 0; i < graph->n_output; i++)
        vec_push(&module->arena, &module->outputs, new_port(importer, graph->output[i]));
}

typedef struct {
    Importer importer;
    void (*import_graph)(Importer *importer, const Onnx__Graph *graph);
    const void *bytes; /* NULL to read the file */
    size_t length;
} Loading;

static void import_model(void *context)
{
    Loading *loading = context;
    Importer *importer = &loading->importer;
    Module *module = importer->module;
    importer->b = builder_in(&module->arena);
    module->weights = importer->b.weights;

    Arena *file_arena = arena_child(importer->temp);
    if (!loading->bytes) {
        const File *file = file_open(file_arena, importer->path);
        require(file->size <= INT32_MAX,
                "not an ONNX model: those are under 2 GiB, with larger weights as external data");
        void *bytes = arena_buffer(file_arena, file->size, 1);
        file_read(file, 0, bytes, file->size);
        loading->bytes = bytes;
        loading->length = file->size;
    }
    importer->wire = wire_new(importer->temp, loading->length);
    const Onnx__Model *model = importer->model =
        wire_model(importer->wire, loading->bytes, loading->length);
    arena_free(file_arena);

    module->producer = arena_printf(&module->arena, "%s", or_empty(model->producer_name));
    for (size_t i = 0; i < model->n_metadata_props; i++) {
        const Onnx__Entry *entry = model->metadata_props[i];
        vec_push(&module->arena, &module->metadata,
                 (Metadatum){arena_printf(&module->arena, "%s", or_empty(entry->key)),
                             arena_printf(&module->arena, "%s", or_empty(entry->value))});
    }
    for (size_t i = 0; i < model->n_functions; i++) {
        Onnx__Function *function = model->functions[i];
        dict_put(importer->temp, &importer->functions,
                 function_key(importer, function->domain, function->name, function->overload),
                 function);
    }
    module->opset = scope_opset(&(Scope){importer}, NULL);
    module->warning = newer_opsets_warning(importer);
    loading->import_graph(importer, model->graph);
}

static Module *run_job(Loading loading, Error *err)
{
    Module *module = loading.importer.module = mem_zeroed(1, sizeof *module);
    if (!module) {
        fail(err, ERR_NO_MEMORY, "out of memory");
        return NULL;
    }
    Arena temp = {&all_models};
    module->arena.budget = &all_models;
    loading.importer.temp = &temp;
    bool imported = builder_attempt(&loading.importer.b, import_model, &loading, err);
    arena_free(&temp);
    if (imported)
        return module;
    module_free(module);
    return NULL;
}

Module *onnx_try_import_bytes(const void *bytes, size_t length, const char *path, Error *err)
{
    return run_job((Loading){{.path = path}, import_main_graph, bytes, length}, err);
}

Module *onnx_try_import(const char *path, Error *err)
{
    return onnx_try_import_bytes(NULL, 0, path, err);
}

Module *onnx_try_import_ports(const char *path, Error *err)
{
    return run_job((Loading){{.path = path}, import_declared_ports}, err);
}
