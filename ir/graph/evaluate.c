#include "ir/graph/evaluate.h"

#include <stdio.h>
#include <string.h>

#include "ir/value/convert.h"

void check_attrs_against(const Attrs *attrs, const AttrSpec *specs)
{
    for (int i = 0; attrs && i < attrs->count; i++) {
        const Attr *attr = &attrs->items[i];
        const AttrSpec *spec = specs;
        while (spec && spec->name && strcmp(spec->name, attr->name) != 0)
            spec++;
        require(spec && spec->name, "unknown attribute '%s'", attr->name);
        require(attr->kind == spec->kind, "attribute '%s' is %s, expected %s", attr->name,
                attr_kind_name(attr->kind), attr_kind_name(spec->kind));
    }
    for (const AttrSpec *spec = specs; spec && spec->name; spec++)
        require(!spec->required || attr_find(attrs, spec->name), "attribute '%s' is missing",
                spec->name);
}

const Attrs *op_check_attrs(Arena *arena, const Op *op, const Attrs *attrs)
{
    if (attrs && attrs->op == op)
        return attrs;
    check_attrs_against(attrs, op->attrs);
    if (!attrs && !op->prepare)
        return NULL;
    Attrs *checked = ARENA_NEW(arena, Attrs, 1);
    if (attrs)
        *checked = (Attrs){attrs->items, attrs->count};
    checked->op = op;
    if (op->prepare)
        checked->prepared = op->prepare(arena, op, checked);
    return checked;
}

static int signature_length(const Op *op)
{
    int length = 0;
    while (op->args && op->args[length].name)
        length++;
    return length;
}

int op_padded_arg_count(const Op *op, int arg_count)
{
    int length = signature_length(op);
    return MAX(length, arg_count);
}

_Noreturn static void refuse_dtype(const char *input, DType given, DTypeSet allowed)
{
    require(allowed != DT_SET(DT_MAP), "takes a map, but input %s has type %s", input,
            dtype_name(given));
    char names[DT_COUNT * 16] = "";
    size_t length = 0;
    for (int dtype = 0; dtype < DT_COUNT; dtype++)
        if (dtype_in(dtype, allowed))
            length += (size_t)snprintf(names + length, sizeof names - length, "%s%s",
                                       length ? ", " : "", dtype_name((DType)dtype));
    raise_error(ERR_INVALID, "input %s has type %s, expected %s%s", input, dtype_name(given),
                allowed & (allowed - 1) ? "one of " : "", names);
}

static void check_signature(const Infer *call)
{
    const Op *op = call->op;
    int length = signature_length(op);
    require(call->arg_count <= length || (length && op->args[length - 1].flags & ARG_VARIADIC),
            "has %d inputs, expected at most %d", call->arg_count, length);
    for (int i = 0; i < MAX(length, call->arg_count); i++) {
        const ArgSpec *spec = &op->args[MIN(i, length - 1)];
        if (!call->args[i]) {
            require(spec->flags & ARG_OPTIONAL, "input %s is missing", spec->name);
            continue;
        }
        DTypeSet allowed = spec->types;
        if (!allowed)
            raise_error(ERR_UNSUPPORTED, "input '%s' is not supported", spec->name);
        while (allowed & LIKE_ARG(0)) {
            DTypeSet other = allowed & ~LIKE_ARG(0);
            allowed = call->args[other] ? DT_SET(call->args[other]->dtype) : op->args[other].types;
        }
        if (!dtype_in(call->args[i]->dtype, allowed))
            refuse_dtype(spec->name, call->args[i]->dtype, allowed);
    }
    int least = MAX(op->min_results, 1), most = MAX(op->max_results, least);
    require(call->result_count >= least, "has %d outputs, expected at least %d", call->result_count,
            least);
    require(call->result_count <= most, "has %d outputs, expected at most %d", call->result_count,
            most);
}

void op_infer(const Infer *call)
{
    check_signature(call);
    DType first = call->arg_count && call->args[0] ? call->args[0]->dtype : DT_UNDEFINED;
    for (int i = 0; i < call->result_count; i++)
        call->results[i] = tensor_type(first, UNKNOWN_SHAPE);
    call->op->infer(call);
    for (int i = 0; i < call->result_count; i++) {
        Type *result = &call->results[i];
        /* A rule that copies an argument's type would otherwise pass its value on. */
        if (!(call->op->flags & OP_SHAPE_ONLY))
            result->value = NULL;
        result->is_own_weight = false;
        if (!shape_fits(&result->shape))
            raise_error(ERR_TOO_LARGE, "a result of shape %s would be too large",
                        SHAPE_TEXT(&result->shape));
    }
}

static DType evaluated_as(const Op *op, DType dtype)
{
    if (op->precision == EVAL_DOUBLE && dtype_in(dtype, FLOAT_TYPES))
        return DT_F64;
    return op->precision == EVAL_WIDE && dtype_in(dtype, HALF_TYPES) ? DT_F32 : dtype;
}

static bool needs_conversion(const Eval *call)
{
    for (int i = 0; i < call->arg_count; i++)
        if (call->args[i] && evaluated_as(call->op, call->args[i]->dtype) != call->args[i]->dtype)
            return true;
    for (int i = 0; i < call->result_count; i++)
        if (evaluated_as(call->op, call->results[i].dtype) != call->results[i].dtype)
            return true;
    return false;
}

static void evaluate_converted(const Eval *call)
{
    const Op *op = call->op;
    Arena *scratch = call->host->scratch;
    const Tensor **args =
        ARENA_NEW(scratch, const Tensor *, op_padded_arg_count(op, call->arg_count));
    for (int i = 0; i < call->arg_count; i++) {
        if (!call->args[i])
            continue;
        Tensor wide = tensor_as(scratch, call->args[i], evaluated_as(op, call->args[i]->dtype));
        args[i] = arena_copy(scratch, &wide, 1, sizeof wide);
    }
    Eval inner = *call;
    inner.args = args;
    inner.into = scratch;
    inner.results = ARENA_NEW(scratch, Tensor, call->result_count);
    for (int i = 0; i < call->result_count; i++) {
        DType dtype = evaluated_as(op, call->results[i].dtype);
        inner.results[i] = op->flags & OP_DYNAMIC
                               ? (Tensor){dtype}
                               : tensor_new(scratch, dtype, &call->results[i].shape);
    }
    op->eval(&inner);
    for (int i = 0; i < call->result_count; i++) {
        const Tensor *wide = &inner.results[i];
        Tensor *result = &call->results[i];
        if (op->flags & OP_DYNAMIC)
            eval_result(call, i, &wide->shape);
        tensor_convert(CONVERT_DEFAULT, result, wide);
    }
}

void op_evaluate(const Eval *call)
{
    /* Small folds never look, so a plan is made and kept even for a request that is late by then.
     */
    stop_renew();
    bool has_work = call->op->flags & OP_DYNAMIC;
    for (int i = 0; !has_work && i < call->result_count; i++)
        has_work = tensor_count(&call->results[i]) > 0;
    if (has_work && needs_conversion(call))
        evaluate_converted(call);
    else if (has_work)
        call->op->eval(call);
    stop_check_found();
}

/* The types of a call's results, given its arguments themselves. */
static const Type *infer_from_values(const Eval *call, const Expr *typed_as)
{
    Arena *scratch = call->host->scratch;
    const Type **args =
        ARENA_NEW(scratch, const Type *, op_padded_arg_count(call->op, call->arg_count));
    Type *types = ARENA_NEW(scratch, Type, call->arg_count + call->result_count);
    for (int i = 0; i < call->arg_count; i++) {
        if (!call->args[i])
            continue;
        types[i] = typed_as->args[i]->type;
        if (types[i].dtype != DT_FUNCTION) {
            types[i].shape = call->args[i]->shape;
            types[i].value = call->args[i];
        }
        args[i] = &types[i];
    }
    Type *results = types + call->arg_count;
    op_infer(&(Infer){scratch, call->op, call->attrs, call->arg_count, args, call->result_count,
                      results});
    return results;
}

void op_apply(const Eval *call, const Expr *typed_as)
{
    const Type *types = infer_from_values(call, typed_as);
    for (int i = 0; i < call->result_count; i++)
        call->results[i] = call->op->flags & OP_DYNAMIC
                               ? (Tensor){types[i].dtype, types[i].shape}
                               : tensor_new(call->into, types[i].dtype, &types[i].shape);
    op_evaluate(call);
}

EvalHost reference_host(Arena *scratch, Arena *lasting)
{
    return (EvalHost){scratch, lasting, NULL};
}
