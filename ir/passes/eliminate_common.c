/* Merges Calls of one operator on the same arguments, and equal small Constants. */
#include "ir/passes/pass.h"

enum {
    LARGEST_MERGED_CONSTANT = 512, /* bytes */
    MOST_COMPARED = 16,            /* bounds the cost of many that differ only in attributes */
};

typedef struct Seen {
    Expr *e;
    struct Seen *next;
    uint64_t hash;
} Seen;

static bool is_mergeable(const Expr *e)
{
    if (is_constant(e))
        return e->type.value && e->type.dtype != DT_STRING &&
               tensor_bytes(e->type.value) <= LARGEST_MERGED_CONSTANT;
    return e->kind != EXPR_CALL || (!(e->op->flags & OP_RANDOM) && e->op != OP(Dropout));
}

static uint64_t hash_of(const Expr *e)
{
    if (is_constant(e))
        return hash_bytes(e->type.dtype, e->type.value->data, tensor_bytes(e->type.value));
    return hash_bytes((uintptr_t)e->op + (uintptr_t)e->index, e->args,
                      (size_t)e->arg_count * sizeof(Expr *));
}

static bool is_same(const Expr *a, const Expr *b)
{
    if (a->kind != b->kind || a->op != b->op || a->index != b->index ||
        a->arg_count != b->arg_count || result_count(a) != result_count(b))
        return false;
    for (int i = 0; i < a->arg_count; i++)
        if (a->args[i] != b->args[i])
            return false;
    return is_constant(a) ? tensor_equal(a->type.value, b->type.value)
                          : attrs_equal(a->attrs, b->attrs);
}

static Expr *merge(Rewriter *r, Expr *e)
{
    if (!is_mergeable(e))
        return e;
    Dict *seen = r->context;
    uint64_t hash = hash_of(e);
    Seen *first = dict_get_bytes(seen, &hash, sizeof hash);
    int compared = 0;
    for (const Seen *other = first; other && compared++ < MOST_COMPARED; other = other->next)
        if (is_same(e, other->e))
            return other->e;
    Seen *entry = arena_copy(r->scratch, &(Seen){e, first, hash}, 1, sizeof *entry);
    dict_put_bytes(r->scratch, seen, &entry->hash, sizeof entry->hash, entry);
    return e;
}

static Expr *eliminate_common(PassContext *context, Expr *function)
{
    (void)function;
    return ir_rewrite(context->b, &context->walk, merge, &(Dict){0});
}

const Pass pass_eliminate_common = {"eliminate-common", 2, .run = eliminate_common};
