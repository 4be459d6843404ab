/* The small operators of ai.onnx.ml, and those that its import rules build on. */
#include "ir/ops/ml/ml.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ir/graph/emit.h"
#include "ir/ops/shape/reshape.h"
#include "ir/ops/shared/algebra.h"

Tensor attr_vector(const Attrs *attrs, const char *name)
{
    const Attr *attr = attr_find(attrs, name);
    if (attr && attr->kind == ATTR_TENSOR)
        return (Tensor){attr->tensor->dtype, SHAPE(tensor_count(attr->tensor)), attr->tensor->data};
    if (!attr || !attr->count)
        return (Tensor){DT_UNDEFINED, SHAPE(0)};
    return attr_as_tensor(attr);
}

Tensor attr_one_vector(const Attrs *attrs, const char *const *names)
{
    const char *found = NULL;
    for (const char *const *name = names; *name; name++) {
        if (attr_vector(attrs, *name).dtype == DT_UNDEFINED)
            continue;
        require(!found, "attributes '%s' and '%s' exclude each other", found, *name);
        found = *name;
    }
    require(found, "needs attribute '%s'%s%s%s", names[0], names[1] ? " or '" : "",
            names[1] ? names[1] : "", names[1] ? "'" : "");
    return attr_vector(attrs, found);
}

int64_t infer_rows(const Infer *call)
{
    infer_require_rank(call, 0, 2);
    return shape_dim(&call->args[0]->shape, 0);
}

void infer_require_features(const Infer *call, int64_t count)
{
    const Shape *x = &call->args[0]->shape;
    if (x->rank > 0 && x->dims[x->rank - 1] >= 0)
        require(x->dims[x->rank - 1] == count,
                "the input has %" PRId64 " features, expected %" PRId64, x->dims[x->rank - 1],
                count);
}

static void as_rows_infer(const Infer *call)
{
    const Shape *x = &call->args[0]->shape;
    int64_t features = attr_int(call->attrs, "features", UNKNOWN_DIM);
    require(x->rank != 0 && x->rank <= 2,
            "the input must be [features] or [rows, features], not %s", SHAPE_TEXT(x));
    if (features >= 0)
        infer_require_features(call, features);
    else if (x->rank > 0)
        features = x->dims[x->rank - 1];
    call->results[0].shape = SHAPE(x->rank == 2   ? x->dims[0]
                                   : x->rank == 1 ? 1
                                                  : UNKNOWN_DIM,
                                   features);
}

/* Models take a vector as one row. */
DEFINE_OP(AsRows, .domain = DOMAIN_INTERNAL, .args = ARGS({"X", FEATURE_TYPES}),
          .attrs = ATTR_SPECS({"features", ATTR_INT}), VIEW, .infer = as_rows_infer);

static void zip_map_infer(const Infer *call)
{
    Tensor labels = ATTR_ONE_VECTOR(call->attrs, "classlabels_int64s", "classlabels_strings");
    as_rows_infer(call);
    int64_t *classes = &call->results[0].shape.dims[1];
    *classes = dim_unify(*classes, tensor_count(&labels), "the numbers of scores and labels");
}

/* Its maps stay a [rows, classes] matrix; whoever reports them reads the labels from here. */
DEFINE_OP(ZipMap, .domain = DOMAIN_ML, .args = ARGS({"X", FLOAT_TYPES}),
          .attrs = ATTR_SPECS(LABEL_SPECS("classlabels_int64s", "classlabels_strings")), VIEW,
          .infer = zip_map_infer);

/* Winitzki's approximation of the inverse error function, good to 2e-3. It is the one that ONNX
 * Runtime and onnx's reference use, so scores match theirs. */
static void probit_eval(const Eval *call)
{
    const double a = 0.147, *p = call->args[0]->data;
    double *y = call->results[0].data;
    for (int64_t i = 0, count = tensor_count(call->args[0]); i < count; i++) {
        stop_check(1);
        double x = 2 * p[i] - 1, tail = log((1 - x) * (1 + x));
        double middle = 2 / (M_PI * a) + tail / 2;
        y[i] = copysign(M_SQRT2, x) * sqrt(sqrt(middle * middle - tail / a) - middle);
    }
}

DEFINE_OP(Probit, .domain = DOMAIN_INTERNAL, .args = ARGS({"X", FLOAT_TYPES}),
          .precision = EVAL_DOUBLE, .infer = infer_like_first, .eval = probit_eval,
          .cost = COST_BY_SHAPES);

static void extractor_infer(const Infer *call)
{
    Shape shape = call->args[0]->shape;
    require(shape.rank != 0, "the input must not be a scalar");
    int64_t count = shape_count(&call->args[1]->shape);
    if (shape.rank == 1)
        shape = SHAPE(1, count);
    else if (shape.rank > 1)
        shape.dims[shape.rank - 1] = count;
    call->results[0].shape = shape;
}

static void extractor_expand(const Expansion *call)
{
    Builder *b = call->b;
    Expr *x = call->args[0], *indices = call->args[1];
    if (x->type.shape.rank == 1)
        x = ir_reshape(b, x, &SHAPE(1, x->type.shape.dims[0]));
    indices = ir_reshape(b, indices, &SHAPE(shape_count(&indices->type.shape)));
    call->results[0] = CALL_WITH(b, Gather, ATTRS(b, INT_ATTR("axis", -1)), x, indices);
}

DEFINE_OP(ArrayFeatureExtractor, .domain = DOMAIN_ML,
          .args = ARGS({"X", FEATURE_TYPES | DT_SET(DT_STRING)}, {"Y", DT_SET(DT_I64)}),
          .infer = extractor_infer, .expand = extractor_expand);

static void vectorizer_infer(const Infer *call)
{
    Ints widths = attr_ints(call->attrs, "inputdimensions");
    require(widths.count == call->arg_count,
            "attribute 'inputdimensions' has %" PRId64 " values for %d inputs", widths.count,
            call->arg_count);
    int64_t rows = UNKNOWN_DIM, total = 0;
    for (int i = 0; i < call->arg_count; i++) {
        require(call->args[i] && call->args[i]->shape.rank != 0, "input %d has no features", i);
        require(widths.items[i] >= 0, "attribute 'inputdimensions' holds a negative size");
        const Shape *x = &call->args[i]->shape;
        if (x->rank > 0)
            rows = dim_unify(rows, x->rank == 1 ? 1 : x->dims[0], "the inputs' rows");
        total = checked_add(total, widths.items[i]);
    }
    call->results[0] = tensor_type(DT_F32, SHAPE(rows, total));
}

/* Each input is cut, or filled with zeros, to its stated width. */
static void vectorizer_expand(const Expansion *call)
{
    Builder *b = call->b;
    Ints widths = attr_ints(call->attrs, "inputdimensions");
    Expr **parts = ARENA_NEW(b->arena, Expr *, call->arg_count);
    for (int i = 0; i < call->arg_count; i++) {
        const Shape *shape = &call->args[i]->type.shape;
        int split = shape->rank > 1;
        Shape rows = SHAPE(shape_span(shape, 0, split), shape_span(shape, split, shape->rank));
        Expr *x = ir_reshape(b, ir_cast(b, call->args[i], DT_F32), &rows);
        int64_t missing = widths.items[i] - rows.dims[1];
        parts[i] = missing > 0 ? CALL(b, Pad, x, IR_INTS(b, 0, 0, 0, missing))
                               : ir_slice(b, x, 1, 0, widths.items[i]);
    }
    call->results[0] = ir_concat(b, parts, call->arg_count, 1);
}

DEFINE_OP(FeatureVectorizer, .domain = DOMAIN_ML, .args = ARGS({"X", FEATURE_TYPES, ARG_VARIADIC}),
          .attrs = ATTR_SPECS({"inputdimensions", ATTR_INTS, true}), .infer = vectorizer_infer,
          .expand = vectorizer_expand);

enum { NORM_MAX, NORM_L1, NORM_L2 };

static int norm_of(const Attrs *attrs)
{
    return ATTR_CHOICE(attrs, "norm", "MAX", "L1", "L2");
}

static void normalizer_infer(const Infer *call)
{
    const Shape *x = &call->args[0]->shape;
    norm_of(call->attrs);
    require(x->rank != 0, "the input must not be a scalar");
    call->results[0] = tensor_type(DT_F32, *x);
}

/* A row whose norm is zero stays as it is. */
static void normalizer_expand(const Expansion *call)
{
    const Op *const reductions[] = {OP(ReduceMax), OP(ReduceL1), OP(ReduceSumSquare)};
    Builder *b = call->b;
    Expr *x = ir_cast(b, call->args[0], DT_F32);
    int kind = norm_of(call->attrs);
    Expr *norm = ir_reduce(b, reductions[kind], x, 1U << (x->type.shape.rank - 1), true);
    norm = ir_fill_where(b, ir_equals(b, norm, 0), 1, norm);
    call->results[0] = CALL(b, Div, x, kind == NORM_L2 ? CALL(b, Sqrt, norm) : norm);
}

DEFINE_OP(Normalizer, .domain = DOMAIN_ML, .args = ARGS({"X", FEATURE_TYPES}),
          .attrs = ATTR_SPECS({"norm", ATTR_STRING}), .infer = normalizer_infer,
          .expand = normalizer_expand);
