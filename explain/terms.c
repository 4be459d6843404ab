/* One sweep back from the root, which hands each value's weights on to its arguments. */
#include "explain/terms.h"

#include <math.h>

#include "explain/links.h"

typedef struct {
    const RowGraph *graph;
    Arena *scratch;
    double **weights; /* by place; NULL where all are zero */
    int place;
} Sweep;

static _Noreturn void refuse(const RowGraph *graph, const Expr *e)
{
    raise_coded(ERR_INVALID, "not_explainable",
                "exact Shapley values need a weighted sum of trees and of single columns, and %s "
                "does not make one; %s",
                row_graph_describe(graph, e),
                row_value(graph, graph->root)->has_trees ? "'value' can name a value before it"
                                                         : "\"method\": \"integrated\" needs none");
}

static void hand_on(void *context, Link link)
{
    Sweep *s = context;
    const Expr *e = s->graph->walk.order.items[s->place];
    double weight = s->weights[s->place][link.to];
    if (weight == 0)
        return;
    if (isnan(link.slope))
        refuse(s->graph, e);
    double **weights = &s->weights[s->graph->walk.arg_places.items[s->place][link.arg]];
    if (!*weights)
        *weights = ARENA_NEW(s->scratch, double, element_count(e->args[link.arg]));
    (*weights)[link.from] += weight * link.slope;
}

static double weighted_constant(const RowGraph *graph, const Expr *e, const double *weights)
{
    const Tensor *results = row_graph_constant(graph, e);
    double sum = 0;
    for (int i = 0; i < result_count(e); i++)
        for (int64_t k = 0, count = tensor_count(&results[i]); k < count; k++, weights++)
            sum += *weights == 0 ? 0 : *weights * tensor_double(&results[i], k);
    return sum;
}

static Term term_of(const RowGraph *graph, const Expr *e, const double *weights)
{
    int64_t count = element_count(e), width = count / graph->rows;
    bool is_own = e->type.shape.dims[0] == graph->rows;
    for (int64_t i = width; i < count; i++)
        is_own &= weights[i] == 0;
    if (!is_own)
        raise_coded(ERR_INVALID, "not_explainable", "the model does not keep its rows apart");
    return (Term){e, arena_copy(graph->arena, weights, (size_t)width, sizeof *weights)};
}

Terms terms_of(const RowGraph *graph, int64_t element)
{
    int count = graph->walk.order.count;
    Sweep s = {graph, arena_child(graph->arena)};
    s.weights = ARENA_NEW(s.scratch, double *, count);
    s.weights[count - 1] = ARENA_NEW(s.scratch, double, element_count(graph->root));
    s.weights[count - 1][element] = 1;
    Terms sum = {0};
    for (s.place = count - 1; s.place >= 0; s.place--) {
        const Expr *e = graph->walk.order.items[s.place];
        const RowValue *value = &graph->values[s.place];
        const double *weights = s.weights[s.place];
        if (!weights)
            continue;
        if (!value->varies)
            sum.constant += weighted_constant(graph, e, weights);
        else if (is_ensemble(e) || (!value->is_mixed && row_graph_names(graph, e)))
            vec_push(graph->arena, &sum.terms, term_of(graph, e, weights));
        else if (!links_visit(graph, e, hand_on, &s))
            refuse(graph, e);
    }
    arena_free(s.scratch);
    return sum;
}
