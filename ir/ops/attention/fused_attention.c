#include "ir/ops/attention/fused_attention.h"

#include <math.h>
#include <string.h>

/* The attribute "views" lists, for each argument: rank, offset, dimensions, strides. */
Expr *ir_fused_attention(Builder *b, const FusedAttention *a)
{
    int64_t views[FUSED_MAX_ARGS * (2 + 2 * MAX_RANK)], drops[FUSED_MAX_ARGS], length = 0;
    Expr *args[FUSED_MAX_ARGS];
    for (int i = 0; i < a->count; i++) {
        const StridedView *view = &a->views[i];
        args[i] = view->base;
        drops[i] = a->drops[i];
        views[length++] = view->shape.rank;
        views[length++] = view->offset;
        for (int axis = 0; axis < view->shape.rank; axis++)
            views[length++] = view->shape.dims[axis];
        for (int axis = 0; axis < view->shape.rank; axis++)
            views[length++] = view->strides[axis];
    }
    const Attrs *attrs = ATTRS(
        b, INTS_ATTR("views", views, length), FLOATS_ATTR("fills", a->fills, a->count),
        INTS_ATTR("drops", drops, a->count), FLOAT_ATTR("scale", a->scale),
        INT_ATTR("zeroes_nan", a->zeroes_nan), INTS_ATTR("shape", a->shape.dims, a->shape.rank),
        INTS_ATTR("perm", a->perm, a->shape.rank));
    return ir_call(b, OP(FusedAttention), attrs, args, a->count, 1);
}

/* Its views have no bases. */
static FusedAttention read_attrs(const Attrs *attrs)
{
    Ints shape = attr_ints(attrs, "shape"), drops = attr_ints(attrs, "drops");
    FusedAttention a = {.count = (int)drops.count,
                        .scale = attr_float(attrs, "scale", 1),
                        .zeroes_nan = attr_int(attrs, "zeroes_nan", 0),
                        .shape.rank = (int)shape.count};
    memcpy(a.shape.dims, shape.items, (size_t)shape.count * sizeof(int64_t));
    memcpy(a.perm, attr_ints(attrs, "perm").items, (size_t)shape.count * sizeof(int64_t));
    memcpy(a.fills, attr_floats(attrs, "fills").items, (size_t)a.count * sizeof(float));
    const int64_t *next = attr_ints(attrs, "views").items;
    for (int i = 0; i < a.count; i++) {
        StridedView *view = &a.views[i];
        a.drops[i] = drops.items[i];
        view->shape.rank = (int)*next++;
        view->offset = *next++;
        for (int axis = 0; axis < view->shape.rank; axis++)
            view->shape.dims[axis] = *next++;
        for (int axis = 0; axis < view->shape.rank; axis++)
            view->strides[axis] = *next++;
    }
    return a;
}

FusedAttention fused_attention_of(const Expr *call)
{
    FusedAttention a = read_attrs(call->attrs);
    for (int i = 0; i < call->arg_count; i++)
        a.views[i].base = call->args[i];
    return a;
}

StridedView fused_attention_result(const FusedAttention *a)
{
    StridedView view = {.shape = a->shape};
    int64_t stride = 1;
    for (int axis = a->shape.rank - 1; axis >= 0; axis--) {
        view.strides[a->perm[axis]] = stride;
        stride *= a->shape.dims[a->perm[axis]];
    }
    return view;
}

static void fused_attention_infer(const Infer *call)
{
    Ints shape = attr_ints(call->attrs, "shape"), perm = attr_ints(call->attrs, "perm");
    call->results[0].shape = SCALAR_SHAPE;
    for (int64_t axis = 0; axis < shape.count; axis++)
        shape_append(&call->results[0].shape, shape.items[perm.items[axis]]);
}

static int64_t place_of(const StridedView *view, int64_t matrix, int64_t row, int64_t column)
{
    int rank = view->shape.rank;
    int64_t place = view->offset + row * view->strides[rank - 2] + column * view->strides[rank - 1];
    for (int axis = rank - 3; axis >= 0; axis--) {
        place += matrix % view->shape.dims[axis] * view->strides[axis];
        matrix /= view->shape.dims[axis];
    }
    return place;
}

typedef struct {
    const Eval *call;
    FusedAttention a;
    int64_t matrix, query;
} Position;

static double element(const Position *at, int arg, int64_t row, int64_t column)
{
    return tensor_double(at->call->args[arg], place_of(&at->a.views[arg], at->matrix, row, column));
}

static float score(const Position *at, int64_t key)
{
    const Shape *q = &at->a.views[FUSED_Q].shape;
    stop_check(1 + q->dims[q->rank - 1]);
    double sum = 0;
    for (int64_t i = 0; i < q->dims[q->rank - 1]; i++)
        sum += element(at, FUSED_Q, at->query, i) * element(at, FUSED_K, i, key);
    float value = (float)sum * at->a.scale;
    for (int i = FUSED_MASKS; i < at->a.count; i++) {
        double mask = element(at, i, at->query, key);
        if (at->call->args[i]->dtype != DT_BOOL)
            value += (float)mask;
        else if ((mask != 0) == at->a.drops[i])
            value = at->a.fills[i];
    }
    return value;
}

static void attend(const Position *at, double *weights, int64_t keys, float *out, int64_t width)
{
    double peak = -INFINITY, total = 0;
    for (int64_t key = 0; key < keys; key++)
        peak = fmax(peak, weights[key] = score(at, key));
    for (int64_t key = 0; key < keys; key++)
        total += weights[key] = exp(weights[key] - peak);
    bool zeroed = (isnan(total) && at->a.zeroes_nan) ||
                  (at->call->args[FUSED_HIDDEN] && element(at, FUSED_HIDDEN, at->query, 0) != 0);
    for (int64_t key = 0; key < keys; key++)
        weights[key] = zeroed ? 0 : weights[key] / total;
    for (int64_t j = 0; j < width; j++) {
        stop_check(1 + keys);
        double sum = 0;
        for (int64_t key = 0; key < keys; key++)
            sum += weights[key] * element(at, FUSED_V, key, j);
        out[j] = (float)sum;
    }
}

static void fused_attention_eval(const Eval *call)
{
    Position at = {call, read_attrs(call->attrs)};
    StridedView result = fused_attention_result(&at.a);
    const Shape *shape = &at.a.shape, *k = &at.a.views[FUSED_K].shape;
    int64_t keys = k->dims[k->rank - 1];
    double *weights = EVAL_SCRATCH(call, double, keys);
    for (at.matrix = 0; at.matrix < shape_span(shape, 0, shape->rank - 2); at.matrix++) {
        for (at.query = 0; at.query < shape->dims[shape->rank - 2]; at.query++) {

            float *out = (float *)call->results[0].data + place_of(&result, at.matrix, at.query, 0);
            attend(&at, weights, keys, out, shape->dims[shape->rank - 1]);
        }
    }
}

#define MASK_TYPES (DT_SET(DT_F32) | DT_SET(DT_BOOL))

DEFINE_OP(FusedAttention, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"q", DT_SET(DT_F32)}, {"k", LIKE_ARG(0)}, {"v", LIKE_ARG(0)},
                       {"hidden", DT_SET(DT_BOOL), ARG_OPTIONAL},
                       {"mask", MASK_TYPES, ARG_OPTIONAL}, {"mask2", MASK_TYPES, ARG_OPTIONAL},
                       {"mask3", MASK_TYPES, ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"views", ATTR_INTS, true}, {"fills", ATTR_FLOATS, true},
                              {"drops", ATTR_INTS, true}, {"scale", ATTR_FLOAT},
                              {"zeroes_nan", ATTR_INT}, {"shape", ATTR_INTS, true},
                              {"perm", ATTR_INTS, true}),
          .infer = fused_attention_infer, .eval = fused_attention_eval, .cost = COST_BY_SHAPES);
