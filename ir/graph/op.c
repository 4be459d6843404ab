#include "ir/graph/op.h"

#include <string.h>

/* The linker defines these around what REGISTER put in the section. */
extern const Op *const first_op[] __asm__("__start_inferd_ops");
extern const Op *const past_last_op[] __asm__("__stop_inferd_ops");

int op_count(void)
{
    return (int)(past_last_op - first_op);
}

const Op *op_at(int index)
{
    return first_op[index];
}

static bool same_text(const char *a, const char *b)
{
    return a && b ? a[0] == b[0] && strcmp(a, b) == 0 : a == b;
}

const Op *op_find(const char *domain, const char *onnx_name)
{
    for (int i = 0; i < op_count(); i++) {
        const Op *op = op_at(i);
        if (same_text(op->onnx_name ? op->onnx_name : op->name, onnx_name) &&
            same_text(op->domain, domain))
            return op;
    }
    return NULL;
}

const Op *op_named(const char *name)
{
    for (int i = 0; i < op_count(); i++)
        if (same_text(op_at(i)->name, name))
            return op_at(i);
    return NULL;
}

void infer_like_first(const Infer *call)
{
    call->results[0] = *call->args[0];
    call->results[0].value = NULL;
}

bool infer_ranks_known(const Infer *call)
{
    for (int i = 0; i < call->arg_count; i++)
        if (call->args[i] && call->args[i]->shape.rank == UNKNOWN_RANK)
            return false;
    return true;
}

void infer_require_rank(const Infer *call, int arg, int rank)
{
    const Type *type = call->args[arg];
    if (!type || type->shape.rank == UNKNOWN_RANK || type->shape.rank == rank)
        return;
    const ArgSpec *spec = call->op->args;
    for (int i = 0; i < arg && spec[1].name; i++)
        spec++;
    raise_error(ERR_INVALID, "input %s has shape %s, expected rank %d", spec->name,
                SHAPE_TEXT(&type->shape), rank);
}

void eval_copy_first(const Eval *call)
{
    bulk_copy(call->results[0].data, call->args[0]->data, tensor_bytes(&call->results[0]));
}

void *eval_result(const Eval *call, int index, const Shape *shape)
{
    call->results[index] = tensor_new(call->into, call->results[index].dtype, shape);
    return call->results[index].data;
}
