/* What the passes over quantized models share. */
#pragma once

#include "ir/ops/quantized/quantize.h"
#include "ir/ops/shared/algebra.h"
#include "ir/passes/pass.h"

/* Of a QuantizeLinear or a DequantizeLinear: the one given, or zero. */
static inline Expr *zero_point_of(Builder *b, const Expr *e)
{
    if (call_arg(e, 2))
        return e->args[2];
    return ir_scalar_like(b, e->op == OP(QuantizeLinear) ? e : e->args[0], 0);
}

/* The same QuantizeLinear or DequantizeLinear of another value. */
static inline Expr *coded_like(Builder *b, const Expr *e, Expr *x)
{
    return ir_call(b, e->op, e->attrs, EXPRS(x, e->args[1], call_arg(e, 2)), 1);
}
