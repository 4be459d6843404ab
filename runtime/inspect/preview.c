#include "runtime/inspect/preview.h"

#include "ir/ops/control/control.h"

static void add_step(Preview *p, StepInfo step)
{
    if (p->wants_steps)
        vec_push(&p->entry->arena, &p->steps, step);
}

static void add_unplanned_steps(Preview *p, Expr *function)
{
    if (!p->wants_steps)
        return;
    Walk walk = ir_walk(&p->entry->arena, function, WALK_FUNCTIONS);
    for (int i = 0; i < walk.order.count; i++)
        if (walk.order.items[i]->kind == EXPR_CALL)
            add_step(p, describe_call(walk.order.items[i], "planned at run time"));
}

static void add_passes(Preview *p, PassRecords records)
{
    for (int i = 0; i < records.count; i++) {
        if (i == p->passes.count) {
            vec_push(&p->entry->arena, &p->passes, records.items[i]);
            continue;
        }
        p->passes.items[i].ran |= records.items[i].ran;
        p->passes.items[i].changed |= records.items[i].changed;
        p->passes.items[i].ms += records.items[i].ms;
        p->passes.items[i].nodes_before += records.items[i].nodes_before;
        p->passes.items[i].nodes_after += records.items[i].nodes_after;
    }
}

typedef struct {
    Preview *preview;
    Expr *function;
    Type *types; /* of the parameters */
    /* In a loop, these parameters take these results of the trip before. */
    int first_carried, first_carried_result, carried_count;
} Part;

static Part part_for(Preview *p, Expr *function, int lead, Expr *const *args)
{
    int count = function_param_count(function);
    Part part = {p, function, ARENA_NEW(&p->entry->arena, Type, count)};
    for (int i = 0; i < count; i++) {
        part.types[i] = i < lead ? tensor_type(function->args[i]->type.dtype, SCALAR_SHAPE)
                                 : args[i - lead]->type;
        part.types[i].value = NULL;
    }
    return part;
}

static void optimize_part(void *context)
{
    Part *part = context;
    for (int i = 0; i < function_param_count(part->function); i++)
        require(type_is_static(&part->types[i]), "a shape depends on data");
    Expr *optimized = preview_function(part->preview, part->function, part->types);
    for (int i = 0; i < part->carried_count; i++)
        require(
            shape_equal(&part->types[part->first_carried + i].shape,
                        &function_result(optimized, part->first_carried_result + i)->type.shape),
            "a shape changes from trip to trip");
    part->function = optimized;
}

/* A part stays as it is if its shapes are unknown or do not suit it: it may never run. */
static Expr *preview_part(Part part)
{
    Preview *p = part.preview, inner = *p;
    Builder builder = p->entry->b;
    inner.passes = (PassRecords){0};
    inner.steps = (StepInfos){0};
    part.preview = &inner;
    Error err;
    if (attempt(optimize_part, &part, &err)) {
        add_passes(p, inner.passes);
        for (int i = 0; i < inner.steps.count; i++)
            add_step(p, inner.steps.items[i]);
        p->arena_bytes = inner.arena_bytes;
    } else if (err.kind == ERR_INVALID) {
        p->entry->b = builder;
        add_unplanned_steps(p, part.function);
    } else {
        raise_again(&err);
    }
    return part.function;
}

static void preview_subgraphs(Preview *p, const Expr *call, Expr **args)
{
    int uncaptured = call->arg_count - capture_count(call->attrs);
    if (call->op == OP(If)) {
        for (int k = 1; k < IF_FIRST_VALUE; k++)
            args[k] = preview_part(part_for(p, args[k], 0, args + IF_FIRST_VALUE));
    } else if (call->op == OP(Loop)) {
        Part body = part_for(p, args[2], 2, args + LOOP_FIRST_VALUE);
        body.first_carried = 2;
        body.first_carried_result = 1;
        body.carried_count = uncaptured - LOOP_FIRST_VALUE;
        args[2] = preview_part(body);
    } else {
        Part body = part_for(p, args[0], 0, args + SCAN_FIRST_VALUE);
        int scanned = (int)attr_int(call->attrs, "num_scan_inputs", 0);
        body.carried_count = uncaptured - SCAN_FIRST_VALUE - scanned;
        for (int i = body.carried_count; i < body.carried_count + scanned; i++) {
            Shape whole = body.types[i].shape, *slice = &body.types[i].shape;
            *slice = whole.rank > 0 ? SCALAR_SHAPE : UNKNOWN_SHAPE;
            for (int axis = 1; axis < whole.rank; axis++)
                shape_append(slice, whole.dims[axis]);
        }
        args[0] = preview_part(body);
    }
}

typedef struct {
    Preview *preview;
    Builder *b;
    const Split *split;
    Expr **slots;
    Map items; /* for each Call with several results, its TupleGetItems, which have the names */
} Joiner;

/* `original` is what the bound Function has in that place, if that is known. */
static Expr *slot_value(const Joiner *j, int slot, Expr *original)
{
    if (slot < 0 || (original && (is_constant(original) || original->kind == EXPR_FUNCTION)))
        return original;
    return j->slots[slot] ? j->slots[slot] : ir_constant(j->b, &j->split->slots.items[slot]);
}

static void join_piece(Joiner *j, const Piece *piece)
{
    Preview *p = j->preview;
    const Expr *call = piece->call;
    Expr **args = ARENA_NEW(j->b->arena, Expr *, piece->arg_count), *results;
    for (int i = 0; i < piece->arg_count; i++)
        args[i] = slot_value(j, piece->arg_slots[i], call ? call->args[i] : NULL);
    if (call) {
        if (is_control_flow(call))
            preview_subgraphs(p, call, args);
        results = ir_with_args(j->b, call, args);
        add_step(p, describe_call(results, piece->info.kernel));
    } else if (piece->segment.fixed) {
        add_unplanned_steps(p, piece->segment.function);
        results = ir_inline(j->b, piece->segment.function, args);
    } else {
        results =
            ir_inline(j->b, preview_part(part_for(p, piece->segment.function, 0, args)), args);
    }
    Expr **items = call ? map_get(&j->items, call) : NULL;
    for (int i = 0; i < piece->result_count; i++)
        j->slots[piece->first_result_slot + i] = items && items[i]
                                                     ? ir_with_args(j->b, items[i], &results)
                                                     : ir_result(j->b, results, i);
}

static void find_items(Joiner *j, Expr *function)
{
    Arena *arena = j->b->arena;
    Walk walk = ir_walk(arena, function, 0);
    for (int i = 0; i < walk.order.count; i++) {
        Expr *e = walk.order.items[i];
        if (e->kind != EXPR_TUPLE_GET_ITEM)
            continue;
        if (!map_get(&j->items, e->args[0]))
            map_put(arena, &j->items, e->args[0],
                    ARENA_NEW(arena, Expr *, result_count(e->args[0])));
        ((Expr **)map_get(&j->items, e->args[0]))[e->index] = e;
    }
}

static Expr *join_pieces(Preview *p, const Plan *plan)
{
    Builder *b = &p->entry->b;
    Expr *bound = plan->function;
    const Split *split = plan->split;
    Joiner j = {p, b, split, ARENA_NEW(b->arena, Expr *, split->slots.count)};
    find_items(&j, bound);
    for (int i = 0; i < function_param_count(bound); i++)
        j.slots[i] = bound->args[i];
    for (int i = 0; i < split->pieces.count; i++)
        join_piece(&j, &split->pieces.items[i]);
    int count = function_result_count(bound);
    Expr **results = ARENA_NEW(b->arena, Expr *, count);
    for (int i = 0; i < count; i++)
        results[i] = slot_value(&j, split->results[i].slot, function_result(bound, i));
    return ir_function(b, bound->args, function_param_count(bound), results, count);
}

Expr *preview_function(Preview *p, Expr *function, const Type *param_types)
{
    Routine routine = {function, p->options, p->entry};
    PassRecords records = {0};
    PassContext context = {.records = &records, .stop_after = p->stop_after};
    Plan *plan = plan_optimize(p->entry, &routine, param_types, &context);
    if (plan->split)
        return join_pieces(p, plan);
    add_passes(p, records);
    if (p->wants_steps) {
        plan_lower(p->entry, &routine, plan);
        for (int i = 0; i < plan->schedule->steps.count; i++)
            add_step(p, plan->schedule->steps.items[i]->info);
        p->arena_bytes = MAX(p->arena_bytes, plan->schedule->activation_bytes);
    }
    return plan->function;
}
