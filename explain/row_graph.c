#include "explain/row_graph.h"

#include <string.h>

#include "explain/links.h"
#include "ir/graph/evaluate.h"
#include "ir/graph/rewrite.h"
#include "ir/overlay/apply.h"
#include "task/ports.h"
#include "task/table.h"

int64_t element_count(const Expr *e)
{
    int64_t count = 0;
    for (int i = 0; i < result_count(e); i++) {
        const Type *type = result_type(e, i);
        if (!dtype_in(type->dtype, TENSOR_TYPES) || !shape_is_static(&type->shape))
            return -1;
        count = checked_add(count, shape_count(&type->shape));
    }
    return count;
}

bool row_graph_names(const RowGraph *graph, const Expr *e)
{
    const Module *module = model_module(graph->question->task->model);
    return e->name && dict_get(&module->values, e->name) &&
           dtype_in(e->type.dtype, NUMBER_TYPES | DT_SET(DT_BOOL)) && element_count(e) >= 0 &&
           e->type.shape.rank > 0 && e->type.shape.dims[0] == graph->rows;
}

const char *row_graph_describe(const RowGraph *graph, const Expr *e)
{
    if (graph->question->hides_graph)
        return "a step of the model";
    const Module *module = model_module(graph->question->task->model);
    const FileNode *node = e->origin.count ? map_get(&module->nodes, e->origin.items) : NULL;
    const char *own = e->kind == EXPR_CALL ? e->op->name : expr_kind_name(e->kind);
    if (!node)
        return own;
    bool is_part = e->kind == EXPR_CALL && !is_ensemble(e) && strcmp(own, node->op_type) != 0;
    return arena_printf(graph->arena, "%s%.100s in node '%.200s'",
                        is_part ? arena_printf(graph->arena, "the %s of ", own) : "", node->op_type,
                        node->name);
}

static bool is_evaluated(const Expr *e, void *graph)
{
    return e->type.value || row_value(graph, e)->results;
}

static const Tensor *evaluate(const RowGraph *graph, const Expr *e)
{
    Arena *arena = graph->arena;
    if (e->type.value)
        return e->type.value;
    if (is_constant(e))
        return weight_hold(e->weight, arena);
    if (e->kind == EXPR_TUPLE_GET_ITEM)
        return &row_value(graph, e->args[0])->results[e->index];
    const Tensor **args =
        ARENA_NEW(arena, const Tensor *, op_padded_arg_count(e->op, e->arg_count));
    for (int i = 0; i < e->arg_count; i++)
        args[i] = e->args[i] ? row_value(graph, e->args[i])->results : NULL;
    Tensor *results = ARENA_NEW(arena, Tensor, result_count(e));
    EvalHost host = reference_host(arena, arena);
    op_apply(&(Eval){e->op, e->attrs, e->arg_count, args, result_count(e), results, arena, &host},
             e);
    return results;
}

const Tensor *row_graph_constant(const RowGraph *graph, const Expr *e)
{
    RowValue *wanted = row_value(graph, e);
    if (wanted->results)
        return wanted->results;
    ExprList needed = ir_walk_until(graph->arena, (Expr *)e, 0, is_evaluated, (void *)graph).order;
    for (int i = 0; i < needed.count; i++) {
        RowValue *value = row_value(graph, needed.items[i]);
        value->results = value->results ? value->results : evaluate(graph, needed.items[i]);
    }
    return wanted->results;
}

/* A source below NO_COLUMN tells the place where its columns met. */
static int32_t joined(int32_t a, int32_t b, int place)
{
    if (a == b || b == NO_COLUMN || a < NO_COLUMN)
        return a;
    return a == NO_COLUMN || b < NO_COLUMN ? b : NO_COLUMN - 1 - place;
}

const Expr *row_graph_mixer(const RowGraph *graph, int32_t source)
{
    return graph->walk.order.items[NO_COLUMN - 1 - source];
}

typedef struct {
    const RowGraph *graph;
    int place;
    int32_t *sources;
} Tracing;

static void trace_link(void *context, Link link)
{
    const Tracing *t = context;
    const RowValue *arg = &t->graph->values[t->graph->walk.arg_places.items[t->place][link.arg]];
    t->sources[link.to] = joined(t->sources[link.to], source_at(arg, link.from), t->place);
}

/* Columns that only lie side by side in an argument meet here, if the Call is not understood. */
static int32_t source_of_all(const RowValue *value, int place)
{
    return value->source < NO_COLUMN && !value->is_mixed ? NO_COLUMN - 1 - place : value->source;
}

static void take_sources(RowValue *value, const int32_t *sources, int64_t count, int place)
{
    int32_t mixed = NO_COLUMN;
    bool are_alike = true;
    value->source = NO_COLUMN;
    for (int64_t i = 0; i < count; i++) {
        value->source = joined(value->source, sources[i], place);
        mixed = MIN(mixed, sources[i]);
        are_alike &= sources[i] == sources[0];
    }
    value->is_mixed = mixed < NO_COLUMN;
    value->source = value->is_mixed ? mixed : value->source;
    value->sources = are_alike ? NULL : sources;
}

static bool can_evaluate(const Expr *e)
{
    if (e->kind != EXPR_CALL)
        return e->kind == EXPR_CONSTANT || e->kind == EXPR_TUPLE_GET_ITEM;
    return e->op->eval && !(e->op->flags & OP_RANDOM) && element_count(e) >= 0;
}

/* Exporters write 0 * x for a constant that has a row for each of x's. */
static bool is_filling(const Expr *e)
{
    double factor;
    for (int i = 0; is_call(e, OP(Mul)) && i < 2; i++)
        if (is_known_scalar(e->args[i], &factor) && factor == 0)
            return true;
    return false;
}

static void trace(const RowGraph *graph, int place)
{
    const Expr *e = graph->walk.order.items[place];
    const int *args = graph->walk.arg_places.items[place];
    RowValue *value = &graph->values[place];
    *value = (RowValue){.source = NO_COLUMN};
    if (e->type.value)
        return;
    value->varies = !can_evaluate(e);
    value->has_trees = is_ensemble(e);
    bool are_alike = true;
    for (int i = 0; args && i < e->arg_count; i++) {
        const RowValue *arg = args[i] < 0 ? NULL : &graph->values[args[i]];
        if (!arg || !arg->varies)
            continue;
        are_alike &= !arg->sources && (value->source == NO_COLUMN || value->source == arg->source);
        value->varies = true;
        value->has_trees |= arg->has_trees;
        value->source = joined(value->source, source_of_all(arg, place), place);
    }
    if (is_filling(e))
        value->source = NO_COLUMN;
    value->is_mixed = value->source < NO_COLUMN;
    int64_t count = element_count(e);
    if (are_alike || is_filling(e) || count < 0)
        return;
    Tracing tracing = {graph, place, arena_buffer(graph->arena, (size_t)count, sizeof(int32_t))};
    for (int64_t i = 0; i < count; i++)
        tracing.sources[i] = NO_COLUMN;
    if (links_visit(graph, e, trace_link, &tracing))
        take_sources(value, tracing.sources, count, place);
}

static void trace_input(const RowGraph *graph, int place, const ColumnInput *input)
{
    int64_t count = graph->rows * input->width;
    int32_t *sources = ARENA_NEW(graph->arena, int32_t, count);
    for (int64_t i = 0; i < count; i++)
        sources[i] = input->first + (int32_t)(i % input->width);
    graph->values[place].varies = true;
    take_sources(&graph->values[place], sources, count, place);
}

/* The type rules lose the number of texts in their normalizer. Their counts have a row for each. */
static Expr *with_rows_of_texts(Builder *b, Expr *root, int64_t rows)
{
    Map typed = {0};
    ExprList all = ir_walk(b->arena, root, 0).order;
    for (int i = 0; i < all.count; i++) {
        Expr *e = all.items[i];
        const Shape *shape = &e->type.shape;
        if (is_call(e, OP(TfIdfVectorizer)) && shape->rank == 2 && shape->dims[0] < 0) {
            Expr *counts = CALL(b, Reshape, e, IR_INTS(b, rows, shape->dims[1]));
            counts->name = e->name;
            map_put(b->arena, &typed, e, counts);
        }
    }
    return typed.count ? ir_substitute(b, root, &typed) : root;
}

/* Shapley values are computed from the graph's constants, so those must be the run's own. */
static Expr *with_own_weights(Builder *b, const Module *module, Expr *value, const WeightSet *set,
                              Map *bound)
{
    Expr **vars = ARENA_NEW(b->arena, Expr *, set->all.count);
    value = overlay_apply(b, module, value, &(Map){0}, set, vars);
    for (int i = 0; i < set->all.count; i++)
        map_put(b->arena, bound, vars[i], ir_constant(b, &set->all.items[i].tensor));
    return value;
}

RowGraph *row_graph_of(Builder *b, const Question *question, const Overlay *overlay, Expr *value)
{
    Arena *arena = b->arena;
    const Columns *columns = task_columns(question->task);
    RowGraph *graph = ARENA_NEW(arena, RowGraph, 1);
    *graph = (RowGraph){arena, question, MAX(port_dim(columns->inputs.items[0].port, 0), 1)};
    Map bound = {0}, inputs = {0};
    for (int i = 0; i < columns->inputs.count; i++) {
        ColumnInput *input = &columns->inputs.items[i];
        const Port *port = input->port;
        Type type = tensor_type(port->type.dtype, port->type.shape.rank == 1
                                                      ? SHAPE(graph->rows)
                                                      : SHAPE(graph->rows, input->width));
        Expr *var = ir_var(b, port->name, &type);
        map_put(arena, &bound, port->value, var);
        map_put(arena, &inputs, var, input);
    }
    if (overlay)
        value =
            with_own_weights(b, model_module(question->task->model), value, &overlay->set, &bound);
    b->expands = true;
    graph->root = with_rows_of_texts(b, ir_substitute(b, value, &bound), graph->rows);
    graph->walk = ir_walk(arena, graph->root, 0);
    graph->values = ARENA_NEW(arena, RowValue, graph->walk.order.count);
    for (int place = 0; place < graph->walk.order.count; place++) {
        const ColumnInput *input = map_get(&inputs, graph->walk.order.items[place]);
        if (input)
            trace_input(graph, place, input);
        else
            trace(graph, place);
    }
    return graph;
}
