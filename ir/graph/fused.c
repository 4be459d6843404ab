/* Fused(function, args...): a group of Calls that runs as one step. The fuse pass makes it last of
 * all, and lowering reads the Function; its meaning is simply that Function's. */
#include "ir/graph/rewrite.h"

static void infer_fused(const Infer *call)
{
    const Expr *function = call->args[0]->function;
    require(function_param_count(function) == call->arg_count - 1, "has the wrong arguments");
    call->results[0] = function_body(function)->type;
}

static void expand_fused(const Expansion *call)
{
    call->results[0] = ir_inline(call->b, call->args[0], call->args + 1);
}

DEFINE_OP(Fused, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"group", DT_SET(DT_FUNCTION)},
                       {"values", VALUE_TYPES, ARG_OPTIONAL | ARG_VARIADIC}),
          .infer = infer_fused, .expand = expand_fused);
