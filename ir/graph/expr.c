#include "ir/graph/expr.h"

const char *expr_kind_name(ExprKind kind)
{
    static const char *const names[EXPR_KIND_COUNT] = {
        "Var", "Op", "Constant", "Call", "Function", "Tuple", "TupleGetItem",
    };
    return names[kind];
}

bool is_known_scalar(const Expr *e, double *value)
{
    const Tensor *known = e ? e->type.value : NULL;
    if (!known || !dtype_in(known->dtype, TENSOR_TYPES & ~DT_SET(DT_STRING)) ||
        tensor_count(known) != 1)
        return false;
    *value = tensor_double(known, 0);
    return true;
}
