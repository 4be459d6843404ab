/* Where few queries attend to many tokens, as in a classifier's last layer, it is less work to take
 * the queries through a projection's weights than the tokens:
 *
 *     q (x W)'  =  (q W') x'        p (x W)  =  (p x) W        (p' v) W  =  p' (v W)
 *
 * The last is in the gradient of the others. Each head's rows are widened with zeros to the width
 * of all heads, so that W is used whole, in whatever form it is packed. */
#include <assert.h>

#include "ir/ops/shape/strided_view.h"
#include "ir/ops/shared/algebra.h"
#include "ir/passes/matrices.h"
#include "ir/passes/pass.h"

enum {
    LONGEST_ROUTE = 12,
    MOST_TERMS = 4,
    LEAST_GAIN = 3, /* a gradient reads a projection again, and products of few rows are slower */
};

/* The reshapes, transposes and scalings from `source` to some value, the last of them first. */
typedef struct {
    const Expr *steps[LONGEST_ROUTE];
    int count;
    Expr *source;
    double scale;
} Route;

/* [items, tokens, heads * width] is cut into a matrix for each item and head. */
typedef struct {
    int64_t items, tokens, heads, width;
    bool is_turned; /* the matrices are [width, tokens] */
} Heads;

/* A sum of products of the tokens with weights, and of biases. */
typedef struct {
    Expr *terms[MOST_TERMS];
    int count;
} Projection;

typedef struct {
    Heads heads;
    int64_t queries;
    Route route;
    Projection projection; /* that the second operand is; empty if the first one is p' v */
} Match;

/* Rows that have been taken through weights, which the gradient needs again. */
typedef struct {
    const Expr *rows, *weights;
    bool turns;
    Expr *product;
} Taken;

typedef struct {
    Builder *b;
    Arena *scratch;
    const bool *needed; /* by place in the walk */
    VEC(Taken) taken;
} Reordering;

/* --- Matching --- */

static bool is_reshape(const Expr *e)
{
    return e->kind == EXPR_CALL && e->op->fusion == FUSE_VIEW && e->type.dtype == DT_F32 &&
           e->args[0]->type.dtype == DT_F32;
}

static Route route_to(Expr *e)
{
    Route route = {.source = e, .scale = 1};
    for (int i = 0; i < LONGEST_ROUTE; i++) {
        Expr *before = scaled_tensor(route.source, &route.scale);
        if (!before && !is_reshape(route.source) && !is_call(route.source, OP(Transpose)))
            break;
        if (!before)
            route.steps[route.count++] = route.source;
        route.source = before ? before : route.source->args[0];
    }
    return route;
}

static bool heads_of_view(StridedView view, bool is_swapped, Heads *heads)
{
    int rank = view.shape.rank;
    if (rank < 2)
        return false;
    bool is_turned = view.strides[rank - 1] != 1;
    if (is_turned)
        view_swap_last_axes(&view);
    int64_t tokens = from_end(&view.shape, 2), width = from_end(&view.shape, 1);
    int64_t features = from_end(&view.base->type.shape, 1);
    if (view.strides[rank - 1] != 1 || view.strides[rank - 2] != features || features % width != 0)
        return false;
    *heads = (Heads){shape_count(&view.shape) / tokens / features, tokens, features / width, width,
                     is_turned != is_swapped};
    if (heads->heads == 1)
        return view_is_dense(&view, rank - 2, tokens * features);
    return rank > 2 && from_end(&view.shape, 3) == heads->heads &&
           view.strides[rank - 3] == width && view_is_dense(&view, rank - 3, tokens * features);
}

/* The route leads from the heads side by side in `merged` to their matrices, or back if `merges`.
 * At the matrices' end, it may regroup them in ways that strides cannot express. */
static bool find_heads(const Route *route, Expr *merged, bool merges, Heads *heads)
{
    const Expr *steps[LONGEST_ROUTE];
    int count = route->count;
    for (int i = 0; i < count; i++)
        steps[i] = route->steps[merges ? i : count - 1 - i];
    bool is_swapped = false;
    for (; count > 0 && (regroups_matrices(steps[count - 1]) || swaps_last_axes(steps[count - 1]));
         count--)
        is_swapped ^= swaps_last_axes(steps[count - 1]);
    StridedView view = view_whole(merged);
    for (int i = 0; i < count; i++)
        if (!(merges ? view_undo(&view, steps[i]) : view_apply(&view, steps[i], 0)))
            return false;
    return merged->type.shape.rank >= 2 && heads_of_view(view, is_swapped, heads);
}

static bool is_product_with_weights(const Expr *e)
{
    return is_matrix_product(e) && e->args[1]->type.shape.rank == 2;
}

static bool is_bias(const Expr *term)
{
    return term->type.shape.rank > 0 &&
           shape_count(&term->type.shape) == from_end(&term->type.shape, 1);
}

static bool add_terms(Projection *sum, Expr *e, const Shape *whole, int depth)
{
    const Shape *shape = &e->type.shape;
    if (depth > LONGEST_ROUTE || shape->rank == 0 || from_end(shape, 1) != from_end(whole, 1) ||
        (!is_bias(e) && shape_count(shape) != shape_count(whole)))
        return false;
    if (is_bias(e) || is_product_with_weights(e)) {
        if (sum->count == MOST_TERMS)
            return false;
        sum->terms[sum->count++] = e;
        return true;
    }
    if (is_reshape(e))
        return add_terms(sum, e->args[0], whole, depth + 1);
    return is_call(e, OP(Add)) && add_terms(sum, e->args[0], whole, depth + 1) &&
           add_terms(sum, e->args[1], whole, depth + 1);
}

/* For each column of x or of the result. The batch has no say, as a row's bits would depend on
 * it. */
static bool saves_work(const Match *m)
{
    double tokens = (double)m->heads.tokens, features = (double)(m->heads.heads * m->heads.width);
    return LEAST_GAIN * (double)m->heads.heads * (double)m->queries * (features + tokens) <=
           tokens * features;
}

static int64_t matrix_count(const Expr *e)
{
    return shape_span(&e->type.shape, 0, e->type.shape.rank - 2);
}

static bool reads_projection(const Expr *e, Match *m)
{
    if (!is_matrix_product(e) || matrix_count(e) != matrix_count(e->args[1]))
        return false;
    *m = (Match){.queries = from_end(&e->type.shape, 2), .route = route_to(e->args[1])};
    Expr *source = m->route.source;
    return find_heads(&m->route, source, false, &m->heads) && saves_work(m) &&
           add_terms(&m->projection, source, &source->type.shape, 0);
}

static bool projects_outer_product(const Expr *e, Match *m)
{
    if (!is_product_with_weights(e))
        return false;
    *m = (Match){.route = route_to(e->args[0])};
    const Expr *outer = m->route.source;
    if (!is_call(outer, OP(MatMul)) || !attr_int(outer->attrs, "transA", 0) ||
        attr_int(outer->attrs, "transB", 0))
        return false;
    for (int i = 0; i < 2; i++)
        if (outer->args[i]->type.shape.rank < 2 || shape_count(&outer->args[i]->type.shape) <= 0 ||
            matrix_count(outer->args[i]) != matrix_count(outer))
            return false;
    m->queries = from_end(&outer->args[0]->type.shape, 2);
    return find_heads(&m->route, e->args[0], true, &m->heads) && saves_work(m);
}

/* --- Building --- */

/* Of [items, heads, queries, heads, width], keeps the places where the two heads are one. */
static Expr *on_diagonal(Builder *b, const Match *m, Expr *x)
{
    int64_t heads = m->heads.heads;
    Tensor mask = tensor_new(b->arena, DT_BOOL, &SHAPE(heads, 1, heads, 1));
    for (int64_t i = 0; i < heads * heads; i++)
        ((bool *)mask.data)[i] = i / heads == i % heads;
    return heads == 1 ? x : ir_only_where(b, ir_constant(b, &mask), x);
}

/* [items, heads * queries, the last axis] */
static Expr *heads_as_rows(Builder *b, const Match *m, Expr *x)
{
    int64_t items = m->heads.items, rows = m->heads.heads * m->queries;
    assert(items > 0 && rows > 0);
    return IR_RESHAPE(b, x, items, rows, shape_count(&x->type.shape) / items / rows);
}

static Expr *widened(Builder *b, const Match *m, Expr *x)
{
    x = IR_RESHAPE(b, x, m->heads.items, m->heads.heads, m->queries, 1, m->heads.width);
    return heads_as_rows(b, m, on_diagonal(b, m, x));
}

static Expr *narrowed(Builder *b, const Match *m, Expr *x)
{
    const Heads *h = &m->heads;
    x = IR_RESHAPE(b, x, h->items, h->heads, m->queries, h->heads, h->width);
    return ir_reduce(b, OP(ReduceSum), on_diagonal(b, m, x), 1U << 3, false);
}

static Expr *through_weights(Reordering *r, const Match *m, Expr *rows, Expr *weights, bool turns)
{
    for (int i = 0; i < r->taken.count; i++) {
        const Taken *t = &r->taken.items[i];
        if (t->rows == rows && t->weights == weights && t->turns == turns &&
            t->product->type.shape.dims[0] == m->heads.items)
            return t->product;
    }
    Expr *product = ir_matmul(r->b, widened(r->b, m, rows), false, weights, turns);
    vec_push(r->scratch, &r->taken, (Taken){rows, weights, turns, product});
    return product;
}

static Expr *tokens_of(Builder *b, const Match *m, const Expr *product)
{
    Expr *x = product->args[0];
    return IR_RESHAPE(b, x, m->heads.items, m->heads.tokens, from_end(&x->type.shape, 1));
}

static Expr *as_vector(Builder *b, Expr *bias)
{
    return IR_RESHAPE(b, bias, shape_count(&bias->type.shape));
}

static Expr *row_sums(Builder *b, Expr *x)
{
    return ir_reduce(b, OP(ReduceSum), x, 1U << 2, true);
}

static Expr *scores_of_term(Reordering *r, const Match *m, Expr *q, Expr *term)
{
    Builder *b = r->b;
    if (is_bias(term))
        return row_sums(b, ir_mul(b, widened(b, m, q), as_vector(b, term)));
    Expr *taken = through_weights(r, m, q, term->args[1], !attr_int(term->attrs, "transB", 0));
    return ir_matmul(b, taken, false, tokens_of(b, m, term), true);
}

static Expr *blend_of_term(Reordering *r, const Match *m, Expr *p, Expr *term)
{
    Builder *b = r->b;
    p = heads_as_rows(b, m, p);
    if (is_bias(term))
        return ir_mul(b, row_sums(b, p), as_vector(b, term));
    return ir_matmul(b, ir_matmul(b, p, false, tokens_of(b, m, term), false), false, term->args[1],
                     attr_int(term->attrs, "transB", 0));
}

static Expr *without_projection(Reordering *r, const Match *m, const Expr *e)
{
    Builder *b = r->b;
    bool makes_scores = m->heads.is_turned != (attr_int(e->attrs, "transB", 0) != 0);
    Shape shape = e->type.shape;
    shape.dims[shape.rank - 1] = from_end(&e->args[0]->type.shape, 1);
    Expr *few = ir_broadcast_to(b, e->args[0], &shape), *sum = NULL;
    for (int i = 0; i < m->projection.count; i++) {
        Expr *term = m->projection.terms[i];
        sum = ir_add_optional(b, (makes_scores ? scores_of_term : blend_of_term)(r, m, few, term),
                              sum);
    }
    return ir_times(b, makes_scores ? sum : narrowed(b, m, sum), m->route.scale);
}

static Expr *without_outer_product(Reordering *r, const Match *m, const Expr *e)
{
    Builder *b = r->b;
    Expr *const *factors = m->route.source->args;
    Expr *p = ir_times(b, heads_as_rows(b, m, factors[m->heads.is_turned]), m->route.scale);
    Expr *taken = through_weights(r, m, factors[!m->heads.is_turned], e->args[1],
                                  attr_int(e->attrs, "transB", 0));
    return ir_matmul(b, p, true, taken, false);
}

/* --- The pass --- */

/* What would still be computed, if every product that could did without its projection. */
static bool *find_needed(Arena *arena, const Walk *walk)
{
    bool *needed = ARENA_NEW(arena, bool, walk->order.count);
    needed[walk->order.count - 1] = true;
    for (int i = walk->order.count - 1; i >= 0; i--) {
        const Expr *e = walk->order.items[i];
        const int *places = walk->arg_places.items[i];
        Match m;
        if (!needed[i] || !places)
            continue;
        bool spares = reads_projection(e, &m);
        for (int k = 0; k < (spares ? 1 : e->arg_count); k++)
            if (places[k] >= 0)
                needed[places[k]] = true;
        for (int k = 0; spares && k < m.projection.count; k++) {
            const Expr *term = m.projection.terms[k];
            needed[walk_place(walk, is_bias(term) ? term : term->args[0])] = true;
        }
    }
    return needed;
}

static bool spares_projection(const Walk *walk, const bool *needed, const Projection *projection)
{
    for (int i = 0; i < projection->count; i++) {
        int place = walk_place(walk, projection->terms[i]);
        if (!is_bias(projection->terms[i]) && (place < 0 || needed[place]))
            return false;
    }
    return true;
}

static Expr *reorder(Rewriter *rewriter, Expr *e)
{
    Reordering *r = rewriter->context;
    Match m;
    if (reads_projection(e, &m) && spares_projection(rewriter->walk, r->needed, &m.projection))
        return ir_reshape(r->b, without_projection(r, &m, e), &e->type.shape);
    if (projects_outer_product(e, &m))
        return ir_reshape(r->b, without_outer_product(r, &m, e), &e->type.shape);
    return e;
}

static Expr *reorder_products(PassContext *context, Expr *function)
{
    /* Products that round are quicker than their count says, and have no turned form. */
    if (context->options.rounds_products && !context->options.is_exact)
        return function;
    Arena *scratch = arena_child(context->b->arena);
    Reordering r = {context->b, scratch, find_needed(scratch, &context->walk)};
    function = ir_rewrite(r.b, &context->walk, reorder, &r);
    arena_free(scratch);
    return function;
}

const Pass pass_reorder_products = {"reorder-products", 3, .run = reorder_products};
