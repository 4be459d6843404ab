/* Integrated gradients by column. No line runs between two categories, or from a missing value, so
 * in a model that encodes or imputes it runs between the last values that keep the columns apart.
 */
#include <math.h>
#include <string.h>

#include "explain/rows.h"
#include "runtime/inspect/integrated.h"
#include "runtime/model/separable.h"
#include "task/feeder.h"
#include "task/join.h"
#include "task/ports.h"
#include "task/run.h"

enum { ROWS_PER_RUN = 256, NUMBERS_PER_RUN = 1 << 20 };

typedef struct {
    const RowsAsked *asked;
    Arena *arena;
    ExprList features; /* where the line runs */
    Names names;       /* of those */
    const Tensor **baselines;
    bool has_fixed_batch;
} Integrating;

/* The values of that kind which are nearest to the root, and through which all else reaches it. */
static ExprList nearest(const RowGraph *graph, bool (*is_kind)(const RowGraph *, const Expr *))
{
    ExprList found = {0};
    bool *is_reached = ARENA_NEW(graph->arena, bool, graph->walk.order.count);
    is_reached[graph->walk.order.count - 1] = true;
    for (int place = graph->walk.order.count - 1; place >= 0; place--) {
        Expr *e = graph->walk.order.items[place];
        const int *args = graph->walk.arg_places.items[place];
        if (!is_reached[place] || !graph->values[place].varies)
            continue;
        if (is_kind(graph, e)) {
            vec_push(graph->arena, &found, e);
            continue;
        }
        if (e->kind == EXPR_VAR)
            raise_coded(
                ERR_INVALID, "not_explainable",
                "the input '%.200s' is %s, and meets other columns before it becomes floats",
                e->name, dtype_name(e->type.dtype));
        for (int i = 0; args && i < e->arg_count; i++)
            if (args[i] >= 0)
                is_reached[args[i]] = true;
    }
    return found;
}

static bool is_input(const RowGraph *graph, const Expr *e)
{
    (void)graph;
    return e->kind == EXPR_VAR;
}

static bool is_features(const RowGraph *graph, const Expr *e)
{
    return !row_value(graph, e)->is_mixed && dtype_in(e->type.dtype, FLOAT_TYPES) &&
           row_graph_names(graph, e);
}

/* Whether some column by itself is, or becomes, something other than floats. */
static bool encodes(const RowGraph *graph)
{
    for (int place = 0; place < graph->walk.order.count; place++) {
        const Expr *e = graph->walk.order.items[place];
        const RowValue *value = &graph->values[place];
        if (value->varies && !value->is_mixed && value->source != NO_COLUMN &&
            (!dtype_in(e->type.dtype, FLOAT_TYPES | DT_SET(DT_TUPLE)) ||
             is_call(e, OP(OneHotEncoder)) || is_call(e, OP(LabelEncoder))))
            return true;
    }
    return false;
}

/* Its strings are the first row's, since no category may stand for none. */
static Table row_of_zeros(const Integrating *in)
{
    const Table *rows = in->asked->question->items->table;
    Table table = {rows->columns};
    char *cells = table_add_row(in->arena, &table, 0);
    for (int i = 0; i < rows->columns->all.count; i++) {
        const Column *column = &rows->columns->all.items[i];
        if (column->dtype == DT_STRING)
            memcpy(cells + column->offset, rows->rows.items[0].cells + column->offset,
                   sizeof(String));
    }
    return table;
}

/* Missing values are passed over. */
static const Tensor *mean_row(const Integrating *in, const Expr *feature, const Tensor *rows)
{
    const RowsAsked *asked = in->asked;
    const Column *columns = task_columns(asked->question->task)->all.items;
    Tensor first = tensor_row(rows, 0), mean = tensor_zeros(in->arena, DT_F64, &first.shape);
    const RowValue *traced = row_value(asked->graph, feature);
    int64_t width = tensor_count(&mean);
    require(width == element_count(feature) / asked->graph->rows,
            "the count of a row's features depends on the other rows");
    for (int64_t i = 0; i < width; i++) {
        int32_t source = source_at(traced, i);
        if (!asked->question->background && source >= 0 && columns[source].dtype == DT_STRING)
            continue;
        double sum = 0, count = 0;
        for (int64_t row = 0; row < rows->shape.dims[0]; row++) {
            double number = tensor_double(rows, row * width + i);
            sum += isnan(number) ? 0 : number;
            count += !isnan(number);
            stop_check(4);
        }
        ((double *)mean.data)[i] = count > 0 ? sum / count : 0;
    }
    mean = tensor_as(in->arena, &mean, rows->dtype);
    return arena_copy(in->arena, &mean, 1, sizeof mean);
}

static void find_baselines(Integrating *in)
{
    const Table *given = in->asked->question->background;
    Table table = given ? *given : row_of_zeros(in);
    const NamedTensor *values = background_values(
        in->asked, &table, in->names,
        given ? "background" : "without 'background' the baseline is a row of zeros");
    in->baselines = ARENA_NEW(in->arena, const Tensor *, in->names.count);
    for (int i = 0; i < in->names.count; i++)
        in->baselines[i] = mean_row(in, in->features.items[i], &values[i].tensor);
}

/* A fixed batch gets the last row again in its spare places. */
static Query query_of(const Integrating *in, const Run *run, int first, int count)
{
    const Question *question = in->asked->question;
    const Table *all = question->items->table;
    Table some = {all->columns};
    for (int i = 0; i < MAX(count, in->asked->graph->rows); i++)
        vec_push(run->arena, &some.rows, all->rows.items[first + MIN(i, count - 1)]);
    Query query = {.outputs = {&in->asked->name, 1}, .is_exact = true};
    task_fill_query(question->task, &(Items){ITEM_ROW, some.rows.count, .table = &some},
                    question->options, run, &query);
    return query;
}

/* The same query with the baseline for every row's features. */
static Query at_baseline(const Integrating *in, Arena *arena, const Query *query)
{
    int64_t rows = query->inputs[0].tensor.shape.dims[0];
    VEC(NamedTensor) inputs = {0};
    for (int i = 0; i < query->input_count; i++)
        if (names_find(in->names, query->inputs[i].name) < 0)
            vec_push(arena, &inputs, query->inputs[i]);
    for (int i = 0; i < in->names.count; i++) {
        const Tensor *baseline = in->baselines[i];
        Shape shape = in->features.items[i]->type.shape;
        shape.dims[0] = rows;
        Tensor fed = tensor_new(arena, baseline->dtype, &shape);
        for (int64_t row = 0; row < rows; row++)
            memcpy(tensor_row(&fed, row).data, baseline->data, tensor_bytes(baseline));
        vec_push(arena, &inputs, (NamedTensor){in->names.items[i], fed});
    }
    Query moved = *query;
    moved.inputs = inputs.items;
    moved.input_count = inputs.count;
    moved.feeds_any_value = true;
    return moved;
}

static double add_by_column(const Integrating *in, const Answer *answer, int row, double *columns)
{
    double total = 0;
    for (int k = 0; k < in->features.count; k++) {
        const RowValue *traced = row_value(in->asked->graph, in->features.items[k]);
        Tensor own = tensor_row(&answer->gradients[k].tensor, row);
        for (int64_t i = 0, width = tensor_count(in->baselines[k]); i < width; i++) {
            columns[MAX(source_at(traced, i), 0)] += tensor_double(&own, i);
            total += tensor_double(&own, i);
        }
    }
    return total;
}

static void integrate_rows(const Integrating *in, const Run *run, Query query, int first, int count,
                           int steps_together)
{
    const RowsAsked *asked = in->asked;
    const Question *question = asked->question;
    Model *model = question->task->model;
    Query start = at_baseline(in, run->arena, &query);
    Tensor base = model_run(run->arena, model, &start, run).outputs[0].tensor;
    Tensor picks = tensor_zeros(run->arena, DT_F64, &base.shape);
    require(tensor_count(&picks) == query.inputs[0].tensor.shape.dims[0] * asked->width,
            "the count of a row's scores depends on the other rows");
    for (int i = 0; i < count; i++)
        ((double *)picks.data)[i * asked->width + asked->elements[first + i]] = 1;
    query.seeds = &(Seed){asked->name, SEED_TENSOR, tensor_as(run->arena, &picks, base.dtype)};
    query.seed_count = 1;
    query.wrt = in->names;
    query.feeds_any_value = true;
    Answer answer;
    Integration integration = {question->steps, in->baselines, steps_together};
    model_integrate(model, &query, &integration, run, &answer);
    for (int i = 0; i < count; i++) {
        int64_t place = first + i, element = i * asked->width + asked->elements[place];
        double value = tensor_double(&answer.outputs[0].tensor, element);
        require(!isnan(value), "%s: the model answers NaN, as it may for a missing value",
                row_feeder.describe(run->arena, question->items, (int)place));
        RowExplanation *found = &asked->found[place];
        found->base_value = tensor_double(&base, element);
        found->convergence_delta =
            add_by_column(in, &answer, i, asked->attributions + place * asked->column_count) -
            (value - found->base_value);
    }
}

static int most_rows_together(const Integrating *in)
{
    int64_t numbers = in->asked->column_count;
    for (int i = 0; i < in->features.count; i++)
        numbers += tensor_count(in->baselines[i]);
    return in->has_fixed_batch ? (int)in->asked->graph->rows
                               : (int)MIN(ROWS_PER_RUN, MAX(NUMBERS_PER_RUN / numbers, 1));
}

void rows_integrate(const RowsAsked *asked)
{
    const RowGraph *graph = asked->graph;
    const Task *task = asked->question->task;
    Integrating in = {asked, graph->arena, nearest(graph, encodes(graph) ? is_features : is_input),
                      .has_fixed_batch = port_dim(task_columns(task)->inputs.items[0].port, 0) > 0};
    if (in.features.count == 0)
        raise_coded(ERR_INVALID, "not_explainable", "what is explained depends on no column");
    const char **names = ARENA_NEW(in.arena, const char *, in.features.count);
    for (int i = 0; i < in.features.count; i++)
        names[i] = in.features.items[i]->name;
    in.names = (Names){names, in.features.count};
    find_baselines(&in);

    Run run = *asked->run;
    run.arena = arena_child(in.arena);
    for (int first = 0, most = most_rows_together(&in); first < asked->count;) {
        arena_reset(run.arena);
        int count = MIN(most, asked->count - first);
        Query query = query_of(&in, &run, first, count);
        if (most > 1 && !model_separability(task->model, &query, true, run.arena).is_separable) {
            most = 1;
            continue;
        }
        integrate_rows(&in, &run, query, first, count, in.has_fixed_batch ? 1 : most / count);
        first += count;
    }
}
