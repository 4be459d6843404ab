/* What a value is made of, typed for one row, and which column each element on the way comes from.
 * The elements of a Call with several results are numbered through all of them. All of it raises.
 */
#pragma once

#include "explain/explain.h"
#include "ir/graph/walk.h"

/* Where an element comes from: a column's number, or this. Below this it comes from several. */
enum { NO_COLUMN = -1 };

typedef struct {
    bool varies;            /* from row to row */
    bool has_trees;         /* it is a tree ensemble, or comes after one */
    bool is_mixed;          /* some element comes from several columns */
    int32_t source;         /* of all its elements together */
    const int32_t *sources; /* of each, or NULL if they are alike */
    const Tensor *results;  /* of one that does not vary, once they were asked for */
} RowValue;

typedef struct {
    Arena *arena;
    const Question *question;
    int64_t rows; /* 1, unless the model's batch is fixed */
    Expr *root;
    Walk walk;
    RowValue *values; /* by place */
} RowGraph;

/* `overlay` may be NULL. */
RowGraph *row_graph_of(Builder *b, const Question *question, const Overlay *overlay, Expr *value);

static inline RowValue *row_value(const RowGraph *graph, const Expr *e)
{
    return &graph->values[walk_place(&graph->walk, e)];
}

static inline int32_t source_at(const RowValue *value, int64_t element)
{
    return value->sources ? value->sources[element] : value->source;
}

static inline bool is_ensemble(const Expr *e)
{
    return is_call(e, OP(TreeEnsemble)) || is_call(e, OP(TreeEnsembleRegressor));
}

int64_t element_count(const Expr *e); /* negative unless it is made of tensors of known shapes */

/* Whether a query can ask for it by its name, and gets numbers for each row. */
bool row_graph_names(const RowGraph *graph, const Expr *e);

/* Of an expression that does not vary: its result, or the first of several. */
const Tensor *row_graph_constant(const RowGraph *graph, const Expr *e);

/* The Call that first put together the columns of such an element. */
const Expr *row_graph_mixer(const RowGraph *graph, int32_t source);
/* For messages: "Normalizer in node 'norm'". */
const char *row_graph_describe(const RowGraph *graph, const Expr *e);
