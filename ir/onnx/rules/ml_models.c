/* Linear models, SVMs and tree ensembles. Each becomes its raw scores and then ordinary operators,
 * so its coefficients are packed like any weight, and it has a gradient where its parts have. */
#include <inttypes.h>
#include <math.h>

#include "ir/onnx/rules/math.h"
#include "ir/ops/ml/forest.h"
#include "ir/ops/ml/ml.h"

/* Numbered as TreeEnsemble numbers them. */
typedef enum { POST_NONE, POST_SOFTMAX, POST_LOGISTIC, POST_SOFTMAX_ZERO, POST_PROBIT } Post;

static Post take_post_transform(Node *node)
{
    int post = ATTR_CHOICE(node->attrs, "post_transform", "NONE", "SOFTMAX", "LOGISTIC",
                           "SOFTMAX_ZERO", "PROBIT");
    node_drop_attr(node, "post_transform");
    return (Post)post;
}

static Expr *post_transform(Builder *b, Expr *scores, Post post)
{
    if (post == POST_NONE)
        return scores;
    if (post == POST_LOGISTIC)
        return CALL(b, Sigmoid, scores);
    if (post == POST_PROBIT)
        return CALL(b, Probit, scores);
    if (post == POST_SOFTMAX_ZERO) {
        Expr *size = CALL(b, Abs, scores);
        Expr *counts = CALL(b, Greater, size, ir_scalar_like(b, scores, 1e-7));
        scores = CALL(b, Where, counts, scores, ir_scalar_like(b, scores, -INFINITY));
    }
    return CALL_WITH(b, Softmax, ATTRS(b, INT_ATTR("axis", 1)), scores);
}

/* As in ONNX Runtime, a lone target is left as it is by all but the probit. */
static Expr *regression(Builder *b, Expr *scores, Post post)
{
    bool lone = scores->type.shape.dims[1] == 1;
    return lone && post != POST_PROBIT ? scores : post_transform(b, scores, post);
}

static Expr *best_label(Builder *b, const Tensor *labels, Expr *scores)
{
    const Attrs *along_rows = ATTRS(b, INT_ATTR("axis", 1), INT_ATTR("keepdims", 0));
    Expr *best = CALL_WITH(b, ArgMax, along_rows, scores);
    return CALL(b, Gather, ir_constant(b, labels), best);
}

static void classify(Node *node, const Tensor *labels, Expr *ranking, Expr *scores, Post post)
{
    node->outputs[0] = best_label(node->b, labels, ranking);
    if (node->output_count > 1)
        node->outputs[1] = post_transform(node->b, scores, post);
}

/* [total - s, s] from the one column s of a two-class model. */
static Expr *with_other_class(Builder *b, Expr *score, double total)
{
    Expr *other = CALL(b, Sub, ir_scalar_like(b, score, total), score);
    return ir_concat(b, EXPRS(other, score), 1);
}

static Expr *rows_of(Node *node, int64_t features)
{
    return CALL_WITH(node->b, AsRows, ATTRS(node->b, INT_ATTR("features", features)),
                     node_input(node, 0));
}

/* The attribute as a matrix of so many rows. */
static Tensor attr_matrix(const Node *node, const char *name, int64_t rows)
{
    Tensor matrix = ATTR_ONE_VECTOR(node->attrs, name);
    int64_t count = tensor_count(&matrix);
    require(rows > 0 && count % rows == 0,
            "attribute '%s' has %" PRId64 " values, which do not make %" PRId64 " rows", name,
            count, rows);
    matrix.shape = SHAPE(rows, count / rows);
    return matrix;
}

/* Adds the attribute, if present: one value, or one for each column. */
static Expr *add_attr(Node *node, Expr *x, const char *name)
{
    Tensor values = attr_vector(node->attrs, name);
    int64_t count = tensor_count(&values), columns = x->type.shape.dims[1];
    require(count <= 1 || count == columns,
            "attribute '%s' has %" PRId64 " values, expected %" PRId64, name, count, columns);
    return count ? CALL(node->b, Add, x, ir_constant(node->b, &values)) : x;
}

static Expr *linear_scores(Node *node, int64_t targets, const char *bias)
{
    Builder *b = node->b;
    Tensor weights = attr_matrix(node, "coefficients", targets);
    Expr *x = ir_cast(b, rows_of(node, weights.shape.dims[1]), DT_F32);
    return add_attr(node, ir_matmul(b, x, false, ir_constant(b, &weights), true), bias);
}

#define LINEAR_SPECS                                            \
    {"coefficients", ATTR_FLOATS}, {"intercepts", ATTR_FLOATS}, \
    {                                                           \
        "post_transform", ATTR_STRING                           \
    }

static void import_linear_regressor(Node *node)
{
    node_check(node, 1, 1, ATTR_SPECS(LINEAR_SPECS, {"targets", ATTR_INT}));
    Expr *scores = linear_scores(node, attr_int(node->attrs, "targets", 1), "intercepts");
    node->outputs[0] = regression(node->b, scores, take_post_transform(node));
}
DEFINE_IMPORT(DOMAIN_ML, LinearRegressor, EVERY_OPSET, import_linear_regressor);

static void import_linear_classifier(Node *node)
{
    node_check(node, 1, 2,
               ATTR_SPECS(LINEAR_SPECS, {"multi_class", ATTR_INT},
                          LABEL_SPECS("classlabels_ints", "classlabels_strings")));
    Tensor labels = ATTR_ONE_VECTOR(node->attrs, "classlabels_ints", "classlabels_strings");
    int64_t classes = tensor_count(&labels);
    bool one_column = classes == 2 && attr_floats(node->attrs, "intercepts").count == 1;
    Post post = take_post_transform(node);
    Expr *scores = linear_scores(node, one_column ? 1 : classes, "intercepts"), *ranking = scores;
    if (one_column) {
        ranking = with_other_class(node->b, scores, 0);
        bool is_probability = post == POST_NONE || post == POST_PROBIT;
        scores = is_probability ? with_other_class(node->b, scores, 1) : ranking;
    }
    classify(node, &labels, ranking, scores, post);
}
DEFINE_IMPORT(DOMAIN_ML, LinearClassifier, EVERY_OPSET, import_linear_classifier);

enum { KERNEL_LINEAR, KERNEL_POLY, KERNEL_RBF, KERNEL_SIGMOID };

/* The kernel between each row and each support vector. */
static Expr *svm_kernel(Node *node, int64_t vector_count)
{
    Builder *b = node->b;
    int kind = ATTR_CHOICE(node->attrs, "kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID");
    Floats given = attr_floats(node->attrs, "kernel_params");
    require(given.count == 0 || given.count == 3,
            "attribute 'kernel_params' must hold gamma, coef0 and degree");
    const float *params = given.count ? given.items : (const float[3]){0};
    Tensor matrix = attr_matrix(node, "support_vectors", vector_count);
    Expr *x = ir_cast(b, rows_of(node, matrix.shape.dims[1]), DT_F32);
    Expr *vectors = ir_constant(b, &matrix);
    if (kind == KERNEL_RBF) {
        /* In float64, since the terms of a distance can dwarf it. */
        Expr *distances = ir_cast(
            b, squared_distances(b, ir_cast(b, x, DT_F64), ir_cast(b, vectors, DT_F64)), DT_F32);
        return CALL(b, Exp, CALL(b, Mul, distances, ir_scalar_like(b, x, -params[0])));
    }
    Expr *y = ir_matmul(b, x, false, vectors, true);
    if (kind == KERNEL_LINEAR)
        return y;
    y = CALL(b, Mul, y, ir_scalar_like(b, x, params[0]));
    y = CALL(b, Add, y, ir_scalar_like(b, x, params[1]));
    return kind == KERNEL_POLY ? CALL(b, Pow, y, ir_scalar_like(b, x, params[2]))
                               : CALL(b, Tanh, y);
}

#define SVM_SPECS                                                                          \
    {"coefficients", ATTR_FLOATS}, {"rho", ATTR_FLOATS}, {"support_vectors", ATTR_FLOATS}, \
        {"kernel_type", ATTR_STRING}, {"kernel_params", ATTR_FLOATS},                      \
    {                                                                                      \
        "post_transform", ATTR_STRING                                                      \
    }

static void import_svm_regressor(Node *node)
{
    Builder *b = node->b;
    node_check(node, 1, 1,
               ATTR_SPECS(SVM_SPECS, {"n_supports", ATTR_INT}, {"one_class", ATTR_INT}));
    take_post_transform(node);
    int64_t vectors = attr_int(node->attrs, "n_supports", 0);
    Expr *y;
    if (vectors) {
        Tensor weights = attr_matrix(node, "coefficients", vectors);
        require(weights.shape.dims[1] == 1, "needs one coefficient for each support vector");
        y = ir_matmul(b, svm_kernel(node, vectors), false, ir_constant(b, &weights), false);
        y = add_attr(node, y, "rho");
    } else {
        y = linear_scores(node, 1, "rho");
    }
    if (attr_int(node->attrs, "one_class", 0)) {
        Expr *inside = CALL(b, Greater, y, ir_scalar_like(b, y, 0));
        y = CALL(b, Where, inside, ir_scalar_like(b, y, 1), ir_scalar_like(b, y, -1));
    }
    node->outputs[0] = y;
}
DEFINE_IMPORT(DOMAIN_ML, SVMRegressor, EVERY_OPSET, import_svm_regressor);

static Attr list_attr(const Node *node, const char *name)
{
    const Attr *attr = attr_find(node->attrs, name);
    require(attr, "needs attribute '%s'", name);
    return *attr;
}

/* Platt scaling of each pair's decision, and then their coupling. */
static Expr *svm_probabilities(Node *node, Expr *decisions, int64_t classes)
{
    Builder *b = node->b;
    Tensor slopes = attr_vector(node->attrs, "prob_a");
    int64_t pairs = decisions->type.shape.dims[1];
    require(tensor_count(&slopes) == pairs && attr_floats(node->attrs, "prob_b").count == pairs,
            "attributes 'prob_a' and 'prob_b' need a value for each of %" PRId64 " pairs", pairs);
    Expr *odds = add_attr(node, CALL(b, Mul, decisions, ir_constant(b, &slopes)), "prob_b");
    Expr *wins = CALL(b, Sigmoid, CALL(b, Neg, odds));
    return CALL_WITH(b, CouplePairs, ATTRS(b, INT_ATTR("classes", classes)), wins);
}

static void import_svm_classifier(Node *node)
{
    Builder *b = node->b;
    node_check(node, 1, 2,
               ATTR_SPECS(SVM_SPECS, {"vectors_per_class", ATTR_INTS}, {"prob_a", ATTR_FLOATS},
                          {"prob_b", ATTR_FLOATS},
                          LABEL_SPECS("classlabels_ints", "classlabels_strings")));
    Tensor labels = ATTR_ONE_VECTOR(node->attrs, "classlabels_ints", "classlabels_strings");
    Post post = take_post_transform(node);
    Ints per_class = attr_ints(node->attrs, "vectors_per_class");
    int64_t classes = tensor_count(&labels), vectors = 0;
    for (int64_t i = 0; i < per_class.count; i++)
        vectors = checked_add(vectors, per_class.items[i]);
    if (!vectors) {
        Expr *scores = linear_scores(node, classes, "rho");
        classify(node, &labels, scores, scores, post);
        return;
    }
    require(per_class.count == classes,
            "attribute 'vectors_per_class' needs a count for each class");
    const Attrs *attrs = ATTRS(b, list_attr(node, "vectors_per_class"),
                               list_attr(node, "coefficients"), list_attr(node, "rho"));
    Expr *decided = ir_call(b, OP(SvmDecide), attrs, EXPRS(svm_kernel(node, vectors)), 2);
    Expr *scores = ir_result(b, decided, 0);
    if (attr_floats(node->attrs, "prob_a").count)
        scores = svm_probabilities(node, scores, classes);
    else if (classes == 2)
        scores = with_other_class(b, scores, post == POST_PROBIT);
    classify(node, &labels, ir_result(b, decided, 1), scores, post);
}
DEFINE_IMPORT(DOMAIN_ML, SVMClassifier, EVERY_OPSET, import_svm_classifier);

static Expr *tree_scores(Node *node, const Op *op, int max_outputs)
{
    require(node->inputs.count == 1 && node->output_count <= max_outputs,
            "takes one input and gives at most %d outputs", max_outputs);
    return ir_call(node->b, op, node->attrs, EXPRS(rows_of(node, UNKNOWN_DIM)), 1);
}

static void import_tree_ensemble(Node *node)
{
    int64_t post = attr_int(node->attrs, "post_transform", POST_NONE);
    require(post >= 0 && post <= POST_PROBIT, "attribute 'post_transform' is %" PRId64, post);
    node_drop_attr(node, "post_transform");
    node->outputs[0] = regression(node->b, tree_scores(node, OP(TreeEnsemble), 1), (Post)post);
}
DEFINE_IMPORT(DOMAIN_ML, TreeEnsemble, EVERY_OPSET, import_tree_ensemble);

static void import_tree_regressor(Node *node)
{
    Post post = take_post_transform(node);
    node->outputs[0] = regression(node->b, tree_scores(node, OP(TreeEnsembleRegressor), 1), post);
}
DEFINE_IMPORT(DOMAIN_ML, TreeEnsembleRegressor, EVERY_OPSET, import_tree_regressor);

static void rename_attr(Node *node, const char *from, const char *to)
{
    const Attr *found = attr_find(node->attrs, from);
    if (!found)
        return;
    Attr attr = *found;
    attr.name = to;
    node_drop_attr(node, from);
    node_set_attr(node, attr);
}

/* The one class that gets votes, or -1. */
static int64_t lone_class(Ints ids)
{
    for (int64_t i = 1; i < ids.count; i++)
        if (ids.items[i] != ids.items[0])
            return -1;
    return ids.count ? ids.items[0] : -1;
}

static bool has_negative_weight(const Node *node)
{
    Arena *scratch = arena_child(node->b->arena);
    Tensor weights = forest_numbers(scratch, node->attrs, "target_weights");
    bool negative = false;
    for (int64_t i = 0, count = tensor_count(&weights); i < count; i++)
        negative |= ((const double *)weights.data)[i] < 0;
    arena_free(scratch);
    return negative;
}

/* Makes the base values one for each target: the last class's, or zeros for those not given. */
static void fit_base_values(Node *node, int64_t targets, int64_t classes)
{
    Arena *arena = node->b->arena;
    Tensor given = forest_numbers(arena, node->attrs, "base_values");
    int64_t count = tensor_count(&given);
    require(count <= classes, "attribute 'base_values' has more values than there are classes");
    Tensor base = tensor_zeros(arena, DT_F64, &SHAPE(targets));
    for (int64_t i = 0; i < count; i++)
        ((double *)base.data)[MIN(i, targets - 1)] = tensor_double(&given, i);
    node_drop_attr(node, "base_values");
    node_set_attr(node,
                  TENSOR_ATTR("base_values_as_tensor", arena_copy(arena, &base, 1, sizeof base)));
}

/* Converters give a two-class model the votes of its second class alone, under either id: a
 * probability from a forest, or a margin from boosting. */
static void import_tree_classifier(Node *node)
{
    Tensor labels = ATTR_ONE_VECTOR(node->attrs, "classlabels_int64s", "classlabels_strings");
    int64_t classes = tensor_count(&labels), lone = lone_class(attr_ints(node->attrs, "class_ids"));
    bool one_column = classes == 2 && (lone == 0 || lone == 1);
    Post post = take_post_transform(node);
    node_drop_attr(node, "classlabels_int64s");
    node_drop_attr(node, "classlabels_strings");
    rename_attr(node, "class_treeids", "target_treeids");
    rename_attr(node, "class_nodeids", "target_nodeids");
    rename_attr(node, "class_ids", "target_ids");
    rename_attr(node, "class_weights", "target_weights");
    rename_attr(node, "class_weights_as_tensor", "target_weights_as_tensor");
    int64_t targets = one_column ? lone + 1 : classes;
    node_set_attr(node, INT_ATTR("n_targets", targets));
    fit_base_values(node, targets, classes);

    Expr *scores = tree_scores(node, OP(TreeEnsembleRegressor), 2);
    if (one_column) {
        bool is_probability =
            post == POST_PROBIT || (post == POST_NONE && !has_negative_weight(node));
        scores = lone ? ir_slice(node->b, scores, 1, 1, 2) : scores;
        scores = with_other_class(node->b, scores, is_probability);
    }
    classify(node, &labels, scores, scores, post);
}
DEFINE_IMPORT(DOMAIN_ML, TreeEnsembleClassifier, EVERY_OPSET, import_tree_classifier);
