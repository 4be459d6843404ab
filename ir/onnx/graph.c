/* Graphs: scopes of names, the order of nodes, and subgraphs as closed Functions. */
#include <string.h>

#include "ir/onnx/importer.h"

void enter_nested(Importer *importer)
{
    require(++importer->depth <= MAX_NESTING,
            "subgraphs and function calls nest deeper than the limit of %d, or form a cycle",
            MAX_NESTING);
}

void scope_define(Scope *scope, const char *name, Expr *value)
{
    Importer *importer = scope->importer;
    require(!dict_get(&scope->values, name), "value '%s' is defined twice", name);
    /* The main graph's names outlive the import. */
    bool lasts = !scope->outer && !scope->inlining;
    const char *key = !lasts ? name
                      : value->name && strcmp(value->name, name) == 0
                          ? value->name
                          : arena_string(importer->b.arena, name, strlen(name));
    dict_put(lasts ? importer->b.arena : importer->temp, &scope->values, key, value);
}

static Expr *capture(Scope *scope, Expr *outer)
{
    Importer *importer = scope->importer;
    Captures *captures = scope->captures;
    Expr *inner = map_get(&captures->inner_of, outer);
    if (inner)
        return inner;
    /* With the shapes outside, a branch that is not taken for them might not even type-check. */
    Type type =
        is_constant(outer) ? outer->type : type_without_shape(importer->b.arena, &outer->type);
    inner = ir_var(&importer->b, outer->name, &type);
    vec_push(importer->temp, &captures->outer, outer);
    vec_push(importer->temp, &captures->inner, inner);
    map_put(importer->temp, &captures->inner_of, outer, inner);
    return inner;
}

Expr *scope_value(Scope *scope, const char *name)
{
    Expr *value = dict_get(&scope->values, name);
    if (value)
        return value;
    require(scope->outer, "value '%s' is used, but no input, initializer or node defines it", name);
    return capture(scope, scope_value(scope->outer, name));
}

typedef struct {
    Scope *scope;
    const Onnx__Tensor *dense;
    const Onnx__SparseTensor *sparse;
    const char *name;
} Initializer;

static void define_initializer(void *context)
{
    const Initializer *it = context;
    Importer *importer = it->scope->importer;
    Expr *constant = it->sparse ? import_sparse_constant(importer, it->sparse)
                                : import_constant(importer, it->dense);
    constant->name = arena_string(importer->b.arena, it->name, strlen(it->name));
    scope_define(it->scope, it->name, constant);
    vec_push(importer->b.arena, &importer->module->stored,
             (StoredTensor){constant, .is_nested = it->scope->outer});
}

void import_initializers(Scope *scope, const Onnx__Graph *graph)
{
    for (size_t i = 0; i < graph->n_initializer + graph->n_sparse_initializer; i++) {
        Initializer it = {scope};
        if (i >= graph->n_initializer)
            it.sparse = graph->sparse_initializer[i - graph->n_initializer];
        it.dense = it.sparse ? it.sparse->values : graph->initializer[i];
        it.name = it.dense ? or_empty(it.dense->name) : "";
        Error err;
        if (!attempt(define_initializer, &it, &err)) {
            fail_within(&err, "initializer '%s'", it.name);
            raise_again(&err);
        }
    }
}

const Onnx__Graph *subgraph_of(Importer *importer, const Onnx__Attribute *attr)
{
    const Onnx__Graph *graph = map_get(&importer->subgraphs, attr);
    if (!graph) {
        graph = wire_nested(importer->wire, &onnx__graph__descriptor, &attr->graph);
        map_put(importer->temp, &importer->subgraphs, attr, (void *)graph);
    }
    return graph;
}

typedef VEC(const char *) NameList;

static void list_uses(Importer *importer, Arena *arena, const Onnx__Node *node, NameList *uses);

static void list_outer_uses(Importer *importer, Arena *arena, const Onnx__Graph *graph,
                            NameList *uses)
{
    Dict own = {0};
    NameList inner = {0};
    enter_nested(importer);
    for (size_t i = 0; i < graph->n_input; i++)
        dict_put(arena, &own, or_empty(graph->input[i]->name), &own);
    for (size_t i = 0; i < graph->n_initializer; i++)
        dict_put(arena, &own, or_empty(graph->initializer[i]->name), &own);
    for (size_t i = 0; i < graph->n_node; i++) {
        list_uses(importer, arena, graph->node[i], &inner);
        for (size_t k = 0; k < graph->node[i]->n_output; k++)
            dict_put(arena, &own, graph->node[i]->output[k], &own);
    }
    for (size_t i = 0; i < graph->n_output; i++)
        vec_push(arena, &inner, or_empty(graph->output[i]->name));
    for (int i = 0; i < inner.count; i++)
        if (!dict_get(&own, inner.items[i]))
            vec_push(arena, uses, inner.items[i]);
    importer->depth--;
}

static void list_uses(Importer *importer, Arena *arena, const Onnx__Node *node, NameList *uses)
{
    for (size_t i = 0; i < node->n_input; i++)
        vec_push(arena, uses, node->input[i]);
    for (size_t i = 0; i < node->n_attribute; i++)
        if (node->attribute[i]->has_graph)
            list_outer_uses(importer, arena, subgraph_of(importer, node->attribute[i]), uses);
}

typedef struct {
    const Onnx__Node *proto;
    enum { UNSEEN, WAITING, IMPORTED } state;
    NameList uses;
    int next_use;
} Pending;

static bool stacks_a_sequence(const Onnx__Node *proto)
{
    if (!proto->n_input || !proto->op_type || strcmp(proto->op_type, "ConcatFromSequence") != 0)
        return false;
    for (size_t i = 0; i < proto->n_attribute; i++)
        if (proto->attribute[i]->name && strcmp(proto->attribute[i]->name, "new_axis") == 0)
            return proto->attribute[i]->integer != 0;
    return false;
}

/* Files need not list a node after those that it needs, so each pulls those in first. */
void import_nodes(Scope *scope, Onnx__Node *const *nodes, size_t count)
{
    Importer *importer = scope->importer;
    Arena *arena = arena_child(importer->temp);
    Pending *pending = ARENA_NEW(arena, Pending, count);
    Pending **stack = ARENA_NEW(arena, Pending *, count);
    Dict makers = {0};
    for (size_t i = 0; i < count; i++) {
        pending[i].proto = nodes[i];
        if (stacks_a_sequence(nodes[i]))
            dict_put(importer->temp, &scope->stacked, nodes[i]->input[0], nodes[i]);
        for (size_t k = 0; k < nodes[i]->n_output; k++)
            if (nodes[i]->output[k][0])
                dict_put(arena, &makers, nodes[i]->output[k], &pending[i]);
    }
    for (size_t i = 0, depth = 0; i < count; i++) {
        if (pending[i].state == UNSEEN)
            stack[depth++] = &pending[i];
        while (depth) {
            Pending *top = stack[depth - 1];
            if (top->state == UNSEEN)
                list_uses(importer, arena, top->proto, &top->uses);
            top->state = WAITING;
            if (top->next_use == top->uses.count) {
                import_node(scope, top->proto);
                top->state = IMPORTED;
                depth--;
                continue;
            }
            const char *name = top->uses.items[top->next_use++];
            Pending *maker = dict_get(&makers, name);
            require(!maker || maker->state != WAITING,
                    "the graph has a cycle: node '%s' needs '%s', which depends on its own output",
                    node_label(top->proto), name);
            if (maker && maker->state == UNSEEN)
                stack[depth++] = maker;
        }
    }
    arena_free(arena);
}

static ExprList define_params(Scope *scope, const Onnx__Graph *graph, const Type *types, int count)
{
    Importer *importer = scope->importer;
    ExprList params = {0};
    for (size_t i = 0; i < graph->n_input; i++) {
        const char *name = or_empty(graph->input[i]->name);
        if (dict_get(&scope->values, name))
            continue; /* an initializer that is also an input */
        require(params.count < count, "a subgraph has more than the %d inputs that it is given",
                count);
        Expr *value = ir_var(&importer->b, arena_string(importer->b.arena, name, strlen(name)),
                             &types[params.count]);
        vec_push(importer->temp, &params, value);
        /* Some exporters declare a Loop's counter and condition as vectors of one. */
        if (value->type.shape.rank == 0 &&
            import_type(importer, graph->input[i]->type).shape.rank == 1)
            value = ir_reshape(&importer->b, value, &SHAPE(1));
        scope_define(scope, name, value);
    }
    require(params.count == count, "a subgraph has %d inputs, expected %d", params.count, count);
    return params;
}

bool node_has_subgraph(const Node *node, const char *name)
{
    const Onnx__Attribute *attr = node_raw_attr(node, name);
    return attr && attr->has_graph;
}

void node_subgraphs(Node *node, const char *const *names, Expr **functions, int count,
                    const Type *param_types, int param_count, ExprList *captures)
{
    Importer *importer = node->scope->importer;
    Arena *temp = importer->temp;
    Captures shared = {0};
    ExprList *params = ARENA_NEW(temp, ExprList, count),
             *results = ARENA_NEW(temp, ExprList, count);
    enter_nested(importer);
    for (int i = 0; i < count; i++) {
        const Onnx__Attribute *attr = node_raw_attr(node, names[i]);
        require(attr && attr->has_graph, "attribute '%s' is missing, or is not a graph", names[i]);
        const Onnx__Graph *graph = subgraph_of(importer, attr);
        Scope scope = {importer, {0}, node->scope, &shared, node->scope->inlining};
        import_initializers(&scope, graph);
        params[i] = define_params(&scope, graph, param_types, param_count);
        import_nodes(&scope, graph->node, graph->n_node);
        for (size_t k = 0; k < graph->n_output; k++)
            vec_push(temp, &results[i], scope_value(&scope, or_empty(graph->output[k]->name)));
    }
    importer->depth--;
    for (int i = 0; i < count; i++) {
        for (int k = 0; k < shared.inner.count; k++)
            vec_push(temp, &params[i], shared.inner.items[k]);
        functions[i] = ir_function(node->b, params[i].items, params[i].count, results[i].items,
                                   results[i].count);
    }
    for (int k = 0; k < shared.outer.count; k++)
        vec_push(temp, captures, shared.outer.items[k]);
}
