#include "ir/ops/control/picks.h"

#include "ir/graph/walk.h"
#include "ir/ops/control/control.h"
#include "ir/ops/shared/algebra.h"
#include "ir/ops/shared/elements.h"

bool is_pick(const Expr *call)
{
    return IS_ONE_OF(call->op, OP(Gather), OP(GatherElements), OP(GatherND), OP(Slice));
}

static bool is_view(const Expr *e)
{
    return e->kind == EXPR_CALL && e->op->fusion == FUSE_VIEW;
}

Expr *beneath_views(Expr *e)
{
    while (is_view(e))
        e = e->args[0];
    return e;
}

/* By place: whether a value has a use other than picking from it. */
static bool *used_whole(const Walk *walk)
{
    bool *whole = ARENA_NEW(walk->arena, bool, walk->order.count);
    for (int i = walk->order.count - 1; i >= 0; i--) {
        const Expr *e = walk->order.items[i];
        const int *places = walk->arg_places.items[i];
        whole[i] |= i == walk->order.count - 1;
        bool spares_first = is_pick(e) || (is_view(e) && !whole[i]) ||
                            (e->kind == EXPR_CALL && e->op->flags & OP_SHAPE_ONLY);
        const bool *picked =
            is_control_flow(e) ? only_picked(walk->arena, e->attrs, e->args, e->arg_count) : NULL;
        for (int k = 0; places && k < e->arg_count; k++)
            if (places[k] >= 0)
                whole[places[k]] |= picked ? !picked[k] : k > 0 || !spares_first;
    }
    return whole;
}

bool *only_picked(Arena *arena, const Attrs *attrs, Expr *const *args, int arg_count)
{
    int count = capture_count(attrs), first = arg_count - count;
    bool *picked = ARENA_NEW(arena, bool, arg_count);
    for (int i = first; i < arg_count; i++)
        picked[i] = true;
    Arena *scratch = arena_child(arena);
    for (int i = 0; i < first; i++) {
        if (!args[i] || args[i]->kind != EXPR_FUNCTION)
            continue;
        Walk walk = ir_walk(scratch, function_body(args[i]), 0);
        const bool *whole = used_whole(&walk);
        Expr **params = args[i]->args + function_param_count(args[i]) - count;
        for (int k = 0; k < count; k++) {
            int place = walk_place(&walk, params[k]);
            picked[first + k] &= place < 0 || !whole[place];
        }
    }
    arena_free(scratch);
    return picked;
}

Expr *view_positions(Builder *b, Expr *value, Expr *positions)
{
    if (!is_view(value))
        return positions;
    Expr *shape = CALL(b, Shape, value);
    return CALL_WITH(b, Reshape, ATTRS(b, INT_ATTR("allowzero", 1)), positions, shape);
}

static Expr *flat(Builder *b, Expr *x)
{
    return CALL(b, Reshape, x, IR_INTS(b, -1));
}

SparseGradient pick_gradient(Builder *b, Expr *pick, Expr *dy, Expr *positions)
{
    Expr **args = arena_copy(b->arena, pick->args, (size_t)pick->arg_count, sizeof(Expr *));
    args[0] = positions;
    Expr *places = ir_call(b, pick->op, pick->attrs, args, pick->arg_count, 1);
    return (SparseGradient){flat(b, ir_widen(b, dy)), flat(b, places)};
}

SparseGradient sparse_join(Builder *b, const SparseGradient *parts, int count, DType dtype)
{
    if (count == 0)
        return (SparseGradient){ir_full(b, wide_type(dtype), &SHAPE(0), 0),
                                ir_full(b, DT_I64, &SHAPE(0), 0)};
    Expr **terms = ARENA_NEW(b->arena, Expr *, count),
         **places = ARENA_NEW(b->arena, Expr *, count);
    for (int i = 0; i < count; i++) {
        terms[i] = parts[i].terms;
        places[i] = parts[i].places;
    }
    return (SparseGradient){ir_concat(b, terms, count, 0), ir_concat(b, places, count, 0)};
}

SparseSum sparse_sum_new(Arena *arena, DType dtype, const Tensor *positions)
{
    return (SparseSum){arena, positions, tensor_new(arena, dtype, &SHAPE(0)),
                       tensor_new(arena, DT_I64, &SHAPE(0))};
}

static void add_at(const Tensor *dense, const Tensor *terms, const int64_t *places, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        stop_check(1);
        add_real(dense, places[i] - 1, real_at(terms, i));
    }
}

static void append(SparseSum *sum, Tensor *list, const Tensor *more)
{
    int64_t count = sum->count + tensor_count(more);
    if (count > tensor_count(list)) {
        Tensor longer = tensor_new(sum->arena, list->dtype, &SHAPE(2 * count));
        bulk_copy(longer.data, list->data, tensor_bytes(list));
        *list = longer;
    }
    bulk_copy(element_at(list, sum->count), more->data, tensor_bytes(more));
}

void sparse_sum_add(SparseSum *sum, const Tensor *terms, const Tensor *places)
{
    enum { DENSE_SHARE = 4 };
    int64_t count = tensor_count(terms), size = tensor_count(sum->positions);
    if (sum->places.data && sum->count + count > size / DENSE_SHARE) {
        Tensor dense = tensor_zeros(sum->arena, sum->terms.dtype, &SHAPE(size));
        add_at(&dense, &sum->terms, sum->places.data, sum->count);
        *sum = (SparseSum){sum->arena, sum->positions, dense, .count = size};
    }
    if (!sum->places.data) {
        add_at(&sum->terms, terms, places->data, count);
        return;
    }
    append(sum, &sum->terms, terms);
    append(sum, &sum->places, places);
    sum->count += count;
}

void sparse_sum_give(const SparseSum *sum, const Eval *call, int terms_result, int places_result)
{
    const Tensor *places = sum->places.data ? &sum->places : sum->positions;
    bulk_copy(eval_result(call, terms_result, &SHAPE(sum->count)), sum->terms.data,
              (size_t)sum->count * dtype_size(sum->terms.dtype));
    bulk_copy(eval_result(call, places_result, &SHAPE(sum->count)), places->data,
              (size_t)sum->count * sizeof(int64_t));
}
