/* A step of an ensemble: a request to another model. It is in a graph only to be shown, as the
 * server runs an ensemble's steps itself. */
#include "ir/graph/op.h"

static void step_infer(const Infer *call)
{
    const Type *type = attr_find(call->attrs, "returns")->type;
    for (int i = 0; i < call->result_count; i++)
        call->results[i] = type->dtype == DT_TUPLE ? type->fields[i] : *type;
}

static void step_eval(const Eval *call)
{
    raise_error(ERR_UNSUPPORTED, "an ensemble can only be run whole; ask its model '%s' instead",
                attr_string(call->attrs, "model", ""));
}

DEFINE_OP(EnsembleStep, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"inputs", TENSOR_TYPES, ARG_VARIADIC}),
          .attrs = ATTR_SPECS({"model", ATTR_STRING, true}, {"version", ATTR_INT, true},
                              {"returns", ATTR_TYPE, true}),
          .max_results = ANY_RESULT_COUNT, .flags = OP_DYNAMIC | OP_RANDOM,
          .precision = EVAL_NATIVE, .infer = step_infer, .eval = step_eval);
