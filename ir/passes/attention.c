/* Finds softmax(q k) v, however it was exported, and makes it one operator that reads its heads
 * where they lie. The scale may be on q, on k or on the scores; masks may be added or selected;
 * the batch and head axes may be merged or split anywhere on the way. */
#include "ir/ops/attention/fused_attention.h"
#include "ir/passes/matrices.h"
#include "ir/passes/pass.h"

static Expr *before_regrouping(const Rewriter *r, Expr *e)
{
    while (regroups_matrices(e) && rewrite_uses(r, e) == 1)
        e = e->args[0];
    return e;
}

static Expr *before_scaling(Expr *e, double *scale)
{
    for (Expr *inner; (inner = scaled_tensor(e, scale));)
        e = inner;
    return e;
}

static bool is_whole_base(const StridedView *view)
{
    const Shape *base = &view->base->type.shape;
    return view_is_dense(view, view->shape.rank, 1) &&
           shape_count(&view->shape) == shape_count(base) &&
           from_end(&view->shape, 1) == from_end(base, 1) &&
           from_end(&view->shape, 2) == from_end(base, 2);
}

/* Goes on past reshapes of the leading axes, which strides alone may not express. */
static StridedView past_regrouping(StridedView view)
{
    while (view.base->type.shape.rank >= 2) {
        StridedView swapped = view, further = view_of(view.base);
        view_swap_last_axes(&swapped);
        bool upright = is_whole_base(&view);
        if (further.base == view.base || (!upright && !is_whole_base(&swapped)))
            break;
        view = further;
        if (!upright)
            view_swap_last_axes(&view);
    }
    return view;
}

static bool is_readable(const StridedView *view, bool dense_rows)
{
    int last = view->shape.rank - 1;
    for (int axis = 0; axis <= last; axis++)
        if (view->strides[axis] < 0)
            return false;
    return !dense_rows || view->shape.dims[last] == 1 || view->strides[last] == 1;
}

/* `e` as one matrix for each of those in `batch`. */
static StridedView operand_view(Expr *e, bool transposed, const Shape *batch, bool dense_rows)
{
    Shape shape = *batch;
    shape.dims[shape.rank - 1] = from_end(&e->type.shape, 1);
    shape.dims[shape.rank - 2] = from_end(&e->type.shape, 2);
    StridedView view = view_of(e), plain = view_whole(e);
    view_broadcast(&view, &shape);
    view_broadcast(&plain, &shape);
    view = past_regrouping(view);
    if (!is_readable(&view, dense_rows))
        view = plain;
    if (transposed)
        view_swap_last_axes(&view);
    return view;
}

static StridedView mask_view(Expr *mask, const Shape *shape)
{
    StridedView view = view_of(mask);
    if (view.shape.rank > 0 && !is_readable(&view, false))
        view = view_whole(mask);
    view_broadcast(&view, shape);
    return view;
}

/* Follows the scores back to their product, and lists the masks in the order they are applied.
 * Changes nothing if it fails. */
static bool match_scores(const Rewriter *r, Expr *e, FusedAttention *a, int masks_allowed,
                         double scale)
{
    for (Expr *inner;
         rewrite_uses(r, e = before_regrouping(r, e)) == 1 && (inner = scaled_tensor(e, &scale));) {
        e = inner;
        masks_allowed = 0;
    }
    if (rewrite_uses(r, e) != 1)
        return false;
    const Shape *shape = &e->type.shape;
    if (is_matrix_product(e)) {
        a->views[FUSED_Q] = operand_view(before_scaling(e->args[0], &scale), false, shape, true);
        a->views[FUSED_K] = operand_view(before_scaling(e->args[1], &scale),
                                         attr_int(e->attrs, "transB", 0), shape, false);
        a->scale = (float)scale;
        return true;
    }
    bool selects = is_call(e, OP(Where));
    for (int side = 0; masks_allowed > 0 && (selects || is_call(e, OP(Add))) && side < 2; side++) {
        Expr *scores = e->args[selects + side], *other = e->args[selects + !side];
        double fill = 0;
        if (!shape_equal(&scores->type.shape, shape) ||
            (selects && !is_known_scalar(other, &fill)) ||
            !match_scores(r, scores, a, masks_allowed - 1, scale))
            continue;
        a->fills[a->count] = (float)fill;
        a->drops[a->count] = side;
        a->views[a->count++] = mask_view(selects ? e->args[0] : other, shape);
        return true;
    }
    return false;
}

/* Takes in a Where that zeroes the weights which are NaN, or whole rows of them. Returns the
 * weights before it, or NULL if anything else uses them. */
static Expr *match_guard(const Rewriter *r, Expr *e, FusedAttention *a)
{
    double fill;
    if (rewrite_uses(r, e) != 1)
        return NULL;
    if (!is_call(e, OP(Where)) || !is_known_scalar(e->args[1], &fill) || fill != 0)
        return e;
    Expr *flags = e->args[0], *weights = e->args[2];
    if (is_call(flags, OP(IsNaN)) && flags->args[0] == weights) {
        a->zeroes_nan = true;
        return rewrite_uses(r, flags) == 1 && rewrite_uses(r, weights) == 2 ? weights : NULL;
    }
    if (rewrite_uses(r, weights) != 1 || !shape_equal(&weights->type.shape, &e->type.shape) ||
        (flags->type.shape.rank > 0 && from_end(&flags->type.shape, 1) != 1))
        return NULL;
    a->views[FUSED_HIDDEN] = mask_view(flags, &e->type.shape);
    return weights;
}

static Expr *fuse_product(Rewriter *r, Expr *e)
{
    FusedAttention a = {.count = FUSED_MASKS, .shape = e->type.shape};
    Expr *softmax = match_guard(r, before_regrouping(r, e->args[0]), &a);
    if (!softmax || !is_call(softmax, OP(Softmax)))
        return e;
    const Shape *shape = &e->type.shape, *scores = &softmax->type.shape;
    if (scores->rank < 2 ||
        axis_in(attr_int(softmax->attrs, "axis", -1), scores->rank) != scores->rank - 1 ||
        shape_span(scores, 0, scores->rank - 2) != shape_span(shape, 0, shape->rank - 2))
        return e;
    if (!match_scores(r, softmax->args[0], &a, FUSED_MAX_ARGS - FUSED_MASKS, 1))
        return e;
    a.views[FUSED_V] = operand_view(e->args[1], attr_int(e->attrs, "transB", 0), shape, false);
    for (int axis = 0; axis < shape->rank; axis++)
        a.perm[axis] = axis;
    return ir_fused_attention(r->b, &a);
}

/* The Transpose that puts the heads side by side again is only a matter of where rows go. */
static Expr *absorb_transpose(Rewriter *r, Expr *e)
{
    Expr *inner = before_regrouping(r, e->args[0]);
    Ints perm = attr_ints(e->attrs, "perm");
    if (!is_call(inner, OP(FusedAttention)) || rewrite_uses(r, inner) != 1 || perm.count == 0 ||
        perm.items[perm.count - 1] != perm.count - 1)
        return e;
    FusedAttention a = fused_attention_of(inner);
    for (int axis = 0; axis < a.shape.rank; axis++)
        if (a.perm[axis] != axis)
            return e;
    a.shape = e->args[0]->type.shape;
    for (int axis = 0; axis < a.shape.rank; axis++)
        a.perm[axis] = axis_in(perm.items[axis], a.shape.rank);
    return ir_fused_attention(r->b, &a);
}

static Expr *fuse_attention(Rewriter *r, Expr *e)
{
    if (is_matrix_product(e))
        return fuse_product(r, e);
    return is_call(e, OP(Transpose)) ? absorb_transpose(r, e) : e;
}

const Pass pass_attention = {"attention", 3, .rewrite = fuse_attention};
