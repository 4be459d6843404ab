/* The IR: a graph of immutable, typed expressions, shared by identity and between threads. */
#pragma once

#include "ir/graph/attrs.h"
#include "ir/support/containers.h"
#include "ir/value/weight.h"

typedef enum {
    EXPR_VAR,
    EXPR_OP, /* only in listings; a Call points at its Op directly */
    EXPR_CONSTANT,
    EXPR_CALL,
    EXPR_FUNCTION, /* closed: its body uses only its own parameters, and Constants */
    EXPR_TUPLE,
    EXPR_TUPLE_GET_ITEM,
    EXPR_KIND_COUNT
} ExprKind;

struct Expr {
    ExprKind kind;
    /* A Call's arguments, where NULL is an omitted one and the last is never NULL; a Tuple's
     * fields; a TupleGetItem's tuple; a Function's parameters and then its body. */
    int arg_count;
    Expr **args;
    const Op *op;
    const Attrs *attrs;
    Weight *weight;   /* of a Constant */
    int index;        /* of a TupleGetItem */
    const char *name; /* of the ONNX value that this is, in whatever layout; may be NULL */
    Names origin;     /* the ONNX nodes that this came from */
    uint64_t serial;  /* later expressions have higher ones */
    Type type;        /* a tuple for a Call with several results */
};

typedef VEC(Expr *) ExprList;

const char *expr_kind_name(ExprKind kind);

static inline bool is_call(const Expr *e, const Op *op)
{
    return e && e->kind == EXPR_CALL && e->op == op;
}

static inline bool is_constant(const Expr *e)
{
    return e && e->kind == EXPR_CONSTANT;
}

/* A Constant, or what its type carries the value of. */
static inline bool is_known_value(const Expr *e)
{
    return is_constant(e) || e->type.value;
}

static inline Expr *call_arg(const Expr *call, int index)
{
    return index < call->arg_count ? call->args[index] : NULL;
}

static inline int result_count(const Expr *e)
{
    return e->type.dtype == DT_TUPLE ? e->type.field_count : 1;
}

static inline const Type *result_type(const Expr *e, int index)
{
    return e->type.dtype == DT_TUPLE ? &e->type.fields[index] : &e->type;
}

/* Whether e is known to hold exactly one number, and which. */
bool is_known_scalar(const Expr *e, double *value);

/* The parameters are args[0] onwards. */
static inline int function_param_count(const Expr *function)
{
    return function->arg_count - 1;
}

/* The one result, or a Tuple of them. */
static inline Expr *function_body(const Expr *function)
{
    return function->args[function->arg_count - 1];
}

static inline int function_result_count(const Expr *function)
{
    return result_count(function_body(function));
}

static inline Expr *function_result(const Expr *function, int index)
{
    Expr *body = function_body(function);
    return body->kind == EXPR_TUPLE ? body->args[index] : body;
}
