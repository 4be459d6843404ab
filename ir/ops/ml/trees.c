/* Tree ensembles up to their raw scores. Import adds the post-transform and the labels, and makes
 * a regressor of a classifier. */
#include <inttypes.h>

#include "ir/ops/ml/forest.h"
#include "ir/ops/ml/ml.h"
#include "ir/ops/shared/elements.h"
#include "ir/value/convert.h"

static const void *links_prepare(Arena *arena, const Op *op, const Attrs *attrs)
{
    (void)op;
    return forest_from_links(arena, attrs);
}

static const void *node_list_prepare(Arena *arena, const Op *op, const Attrs *attrs)
{
    (void)op;
    return forest_from_node_list(arena, attrs);
}

static void ensemble_infer(const Infer *call)
{
    const Forest *forest = call->attrs->prepared;
    const Shape *x = &call->args[0]->shape;
    call->results[0].shape = SHAPE(infer_rows(call), forest->target_count);
    if (x->rank == 2 && x->dims[1] >= 0)
        require(x->dims[1] >= forest->feature_count,
                "the trees read feature %" PRId64 ", but the input has %" PRId64,
                forest->feature_count - 1, x->dims[1]);
}

static void regressor_infer(const Infer *call)
{
    ensemble_infer(call);
    call->results[0].dtype = DT_F32;
}

static void ensemble_eval(const Eval *call)
{
    const Forest *forest = call->attrs->prepared;
    const Tensor *x = call->args[0], *y = &call->results[0];
    int64_t rows = x->shape.dims[0], width = x->shape.dims[1], targets = forest->target_count;
    double *block = EVAL_SCRATCH(call, double, MIN(rows, FOREST_ROWS) * width);
    double *totals = EVAL_SCRATCH(call, double, MIN(rows, FOREST_ROWS) * targets);
    for (int64_t row = 0; row < rows; row += FOREST_ROWS) {
        int64_t count = MIN(rows - row, FOREST_ROWS);
        convert_elements(DT_F64, block, x->dtype, element_at(x, row * width), count * width);
        forest_score(forest, block, count, width, totals);
        convert_elements(y->dtype, element_at(y, row * targets), DT_F64, totals, count * targets);
        stop_check(count * (width + targets));
    }
}

#define BRANCH_SPECS                                                                            \
    {"n_targets", ATTR_INT}, {"nodes_featureids", ATTR_INTS}, {"nodes_truenodeids", ATTR_INTS}, \
        {"nodes_falsenodeids", ATTR_INTS},                                                      \
    {                                                                                           \
        "nodes_missing_value_tracks_true", ATTR_INTS                                            \
    }

DEFINE_OP(TreeEnsemble, .domain = DOMAIN_ML, .args = ARGS({"X", FLOAT_TYPES}),
          .attrs = ATTR_SPECS(BRANCH_SPECS, {"aggregate_function", ATTR_INT},
                              {"tree_roots", ATTR_INTS, true}, {"nodes_modes", ATTR_TENSOR, true},
                              {"nodes_splits", ATTR_TENSOR, true}, {"nodes_trueleafs", ATTR_INTS},
                              {"nodes_falseleafs", ATTR_INTS}, {"nodes_hitrates", ATTR_TENSOR},
                              {"membership_values", ATTR_TENSOR}, {"leaf_targetids", ATTR_INTS},
                              {"leaf_weights", ATTR_TENSOR, true}),
          .precision = EVAL_NATIVE, .prepare = links_prepare, .infer = ensemble_infer,
          .eval = ensemble_eval);

DEFINE_OP(TreeEnsembleRegressor, .domain = DOMAIN_ML, .args = ARGS({"X", FEATURE_TYPES}),
          .attrs = ATTR_SPECS(BRANCH_SPECS, {"aggregate_function", ATTR_STRING},
                              {"nodes_treeids", ATTR_INTS}, {"nodes_nodeids", ATTR_INTS},
                              {"nodes_modes", ATTR_STRINGS}, {"nodes_values", ATTR_FLOATS},
                              {"nodes_values_as_tensor", ATTR_TENSOR},
                              {"nodes_hitrates", ATTR_FLOATS},
                              {"nodes_hitrates_as_tensor", ATTR_TENSOR},
                              {"target_treeids", ATTR_INTS}, {"target_nodeids", ATTR_INTS},
                              {"target_ids", ATTR_INTS}, {"target_weights", ATTR_FLOATS},
                              {"target_weights_as_tensor", ATTR_TENSOR},
                              {"base_values", ATTR_FLOATS}, {"base_values_as_tensor", ATTR_TENSOR}),
          .precision = EVAL_NATIVE, .prepare = node_list_prepare, .infer = regressor_infer,
          .eval = ensemble_eval);
