/* Splits a Function at the Calls whose shapes depend on data ("breaks"). What lies between them
 * becomes segments, which are planned for the shapes that they meet like any other Function.
 *
 * Arithmetic on shapes is not passed from segment to segment, where it would turn into data. Each
 * segment that needs it repeats it, and folds it away. */
#include "runtime/plan/plan.h"

enum { LARGEST_SHAPE_VALUE = 64, NO_SLOT = -1 };

typedef struct {
    bool is_break;
    bool from_shapes; /* small, and known as soon as its segment's shapes are */
    int level;        /* how many breaks must run before it */
    int slot;
    int piece; /* that fills its slot */
} Role;

typedef struct {
    ExprList breaks, exports;
    ExprList imports; /* the arguments of the segment */
    Expr *segment;
} Level;

typedef struct {
    CacheEntry *entry;
    const PassOptions *options;
    Arena *scratch;
    Walk walk;
    Role *roles;
    Level *levels;
    int current_level;
    Map exported;
    Split *split;
} Splitter;

static Role *role_of(const Splitter *s, const Expr *e)
{
    return &s->roles[walk_place(&s->walk, e)];
}

static bool could_be_shape(const Type *type)
{
    if (!shape_is_static(&type->shape))
        return type->dtype == DT_I64 && type->shape.rank <= 1;
    return dtype_in(type->dtype, TENSOR_TYPES) && shape_count(&type->shape) <= LARGEST_SHAPE_VALUE;
}

/* Whether it runs outside any schedule, whatever is known of its shapes. */
static bool is_always_dynamic(const Expr *call)
{
    for (int i = 0; call->op->eval && i < call->arg_count; i++)
        if (call->args[i] && call->args[i]->kind == EXPR_FUNCTION)
            return true;
    return call->op->flags & OP_DYNAMIC;
}

/* Of any length, as a sequence among the parameters is. No schedule can hold it. */
static bool is_open_sequence(const Expr *e)
{
    return e && e->type.dtype == DT_SEQUENCE && !type_is_static(&e->type);
}

/* Binding has expanded every composite operator that it could. Even where a type is static, the
 * rule has yet to check a shape argument that it has not seen. */
static bool is_unresolved(const Expr *call)
{
    for (int i = 0; i < call->arg_count; i++)
        if (is_open_sequence(call->args[i]) ||
            (call->args[i] && is_shape_arg(call->op, i) && !call->args[i]->type.value))
            return true;
    return !call->op->eval || !type_is_static(&call->type);
}

static void classify(const Splitter *s, const Expr *e, Role *role)
{
    *role = (Role){.from_shapes = e->type.value != NULL, .slot = NO_SLOT, .piece = -1};
    if (e->kind == EXPR_TUPLE_GET_ITEM && !role->from_shapes)
        *role = *role_of(s, e->args[0]);
    if (e->kind != EXPR_CALL || role->from_shapes)
        return;
    bool args_from_shapes = true, shape_needs_data = false;
    for (int i = 0; i < e->arg_count; i++) {
        if (!e->args[i])
            continue;
        const Role *arg = role_of(s, e->args[i]);
        role->level = MAX(role->level, arg->level + arg->is_break);
        args_from_shapes &= arg->from_shapes;
        shape_needs_data |= is_shape_arg(e->op, i) && !arg->from_shapes;
    }
    const Op *op = e->op;
    role->is_break =
        is_always_dynamic(e) || (is_unresolved(e) && (shape_needs_data || !role->level));
    role->from_shapes =
        !role->is_break && op->eval && !(op->flags & OP_RANDOM) &&
        (op->flags & OP_SHAPE_ONLY || (args_from_shapes && could_be_shape(result_type(e, 0))));
}

/* Notes that a value must be in a slot, which the segment of its level then has to fill. */
static void export_value(Splitter *s, Expr *e)
{
    bool computed = e && (e->kind == EXPR_CALL || e->kind == EXPR_TUPLE_GET_ITEM);
    if (!computed || e->type.value || role_of(s, e)->is_break || map_get(&s->exported, e))
        return;
    map_put(s->scratch, &s->exported, e, e);
    vec_push(s->scratch, &s->levels[role_of(s, e)->level].exports, e);
}

static bool is_outside_segment(const Expr *e, void *context)
{
    const Splitter *s = context;
    if (e->kind != EXPR_CALL && e->kind != EXPR_TUPLE_GET_ITEM)
        return e->kind == EXPR_VAR;
    const Role *role = role_of(s, e);
    return e->type.value || role->is_break ||
           (role->level < s->current_level && !role->from_shapes);
}

static void cut_segment(Splitter *s, Level *level)
{
    Builder *b = &s->entry->b;
    Expr *results = ir_tuple(b, level->exports.items, level->exports.count);
    Walk walk = ir_walk_until(s->scratch, results, 0, is_outside_segment, s);
    Map inside = {0};
    ExprList params = {0};
    for (int i = 0; i < walk.order.count; i++) {
        Expr *e = walk.order.items[i];
        if (!is_outside_segment(e, s))
            continue;
        Expr *stand_in =
            e->type.value ? ir_constant(b, e->type.value) : ir_var(b, e->name, &e->type);
        map_put(s->scratch, &inside, e, stand_in);
        if (e->type.value)
            continue;
        vec_push(s->scratch, &params, stand_in);
        vec_push(s->scratch, &level->imports, e);
        export_value(s, e);
    }
    results = ir_substitute(b, results, &inside);
    level->segment = ir_function(b, params.items, params.count, results->args, results->arg_count);
}

static int add_slot(Splitter *s, Tensor tensor)
{
    vec_push(&s->entry->arena, &s->split->slots, tensor);
    return s->split->slots.count - 1;
}

/* The slot of a value that piece `reader` needs. */
static int slot_of(Splitter *s, Expr *e, int reader)
{
    Arena *arena = &s->entry->arena;
    Role *role = role_of(s, e);
    if (role->slot == NO_SLOT && e->kind == EXPR_FUNCTION) {
        Routine *routine =
            arena_copy(arena, &(Routine){e, s->options, s->entry}, 1, sizeof *routine);
        role->slot = add_slot(s, (Tensor){DT_FUNCTION, SCALAR_SHAPE, routine});
    } else if (role->slot == NO_SLOT && (e->type.value || is_constant(e))) {
        role->slot = add_slot(s, e->type.value ? *e->type.value : *weight_hold(e->weight, arena));
    } else if (role->slot == NO_SLOT) {
        const Role *tuple = role_of(s, e->args[0]);
        role->slot = tuple->slot + e->index;
        role->piece = tuple->piece;
    }
    if (role->piece >= 0)
        s->split->pieces.items[role->piece].last_reader = reader;
    return role->slot;
}

static Piece *add_piece(Splitter *s, Expr *const *args, int arg_count, int result_count)
{
    Arena *arena = &s->entry->arena;
    int index = s->split->pieces.count;
    Piece piece = {.arg_slots = ARENA_NEW(arena, int, arg_count),
                   .arg_count = arg_count,
                   .result_count = result_count,
                   .last_reader = index};
    for (int i = 0; i < arg_count; i++)
        piece.arg_slots[i] = args[i] ? slot_of(s, args[i], index) : NO_SLOT;
    piece.first_result_slot = s->split->slots.count;
    for (int i = 0; i < result_count; i++)
        add_slot(s, (Tensor){0});
    vec_push(arena, &s->split->pieces, piece);
    return &s->split->pieces.items[index];
}

static void fills_slot(Splitter *s, const Expr *e, int slot)
{
    role_of(s, e)->slot = slot;
    role_of(s, e)->piece = s->split->pieces.count - 1;
}

/* A composite cannot be evaluated, so it is a segment by itself, planned anew for each value of
 * the arguments that decide its shapes. */
static void add_composite(Splitter *s, const Expr *call)
{
    Builder *b = &s->entry->b;
    ExprList imports = {0}, params = {0}, results = {0};
    Expr **args = arena_copy(s->scratch, call->args, (size_t)call->arg_count, sizeof(Expr *));
    unsigned fixed = 0;
    for (int i = 0; i < call->arg_count; i++) {
        if (args[i] && args[i]->type.value && !is_constant(args[i]))
            args[i] = ir_constant(b, args[i]->type.value);
        if (!args[i] || args[i]->kind == EXPR_FUNCTION ||
            (is_constant(args[i]) && (args[i]->type.value || !is_shape_arg(call->op, i))))
            continue;
        fixed |= is_shape_arg(call->op, i) ? ARG_BIT(params.count) : 0;
        vec_push(s->scratch, &imports, args[i]);
        args[i] = ir_var(b, args[i]->name, &args[i]->type);
        vec_push(s->scratch, &params, args[i]);
    }
    if (!fixed)
        raise_error(ERR_INTERNAL, "%s waits for a shape that nothing will give", call->op->name);
    Expr *inner = ir_with_args(b, call, args);
    for (int i = 0; i < result_count(call); i++)
        vec_push(s->scratch, &results, ir_result(b, inner, i));
    Expr *function = ir_function(b, params.items, params.count, results.items, results.count);
    Piece *piece = add_piece(s, imports.items, imports.count, results.count);
    piece->segment = (Routine){function, s->options, s->entry, fixed};
    fills_slot(s, call, piece->first_result_slot);
}

static void add_level(Splitter *s, const Level *level)
{
    if (level->segment) {
        Piece *piece =
            add_piece(s, level->imports.items, level->imports.count, level->exports.count);
        piece->segment = (Routine){level->segment, s->options, s->entry};
        for (int i = 0; i < level->exports.count; i++)
            fills_slot(s, level->exports.items[i], piece->first_result_slot + i);
    }
    for (int i = 0; i < level->breaks.count; i++) {
        const Expr *call = level->breaks.items[i];
        if (!call->op->eval) {
            add_composite(s, call);
            continue;
        }
        Piece *piece = add_piece(s, call->args, call->arg_count, result_count(call));
        piece->call = call;
        piece->info = describe_call(call, "dynamic");
        fills_slot(s, call, piece->first_result_slot);
    }
}

static void build_pieces(Splitter *s, Expr *function, int level_count)
{
    Arena *arena = &s->entry->arena;
    Split *split = s->split = ARENA_NEW(arena, Split, 1);
    for (int i = 0; i < function_param_count(function); i++)
        role_of(s, function->args[i])->slot = add_slot(s, (Tensor){0});
    for (int i = 0; i < level_count; i++)
        add_level(s, &s->levels[i]);

    int count = function_result_count(function);
    split->results = ARENA_NEW(arena, SplitResult, count);
    for (int i = 0; i < count; i++) {
        Expr *result = function_result(function, i);
        int slot = slot_of(s, result, split->pieces.count), piece = role_of(s, result)->piece;
        split->results[i] = (SplitResult){slot, piece >= 0};
    }
    for (int i = 0; i < split->pieces.count; i++) {
        int last = split->pieces.items[i].last_reader;
        if (last < split->pieces.count)
            vec_push(arena, &split->pieces.items[last].frees, i);
    }
}

bool needs_split(Arena *scratch, Expr *function)
{
    Walk walk = ir_walk(scratch, function, 0);
    for (int i = 0; i < walk.order.count; i++) {
        const Expr *e = walk.order.items[i];
        if (is_open_sequence(e) ||
            (e->kind == EXPR_CALL && (is_always_dynamic(e) || is_unresolved(e))))
            return true;
    }
    return false;
}

static void find_pieces(Splitter *s, Expr *function)
{
    int count = s->walk.order.count, level_count = 0;
    s->roles = ARENA_NEW(s->scratch, Role, count);
    for (int i = 0; i < count; i++) {
        classify(s, s->walk.order.items[i], &s->roles[i]);
        level_count = MAX(level_count, s->roles[i].level + 1);
    }
    s->levels = ARENA_NEW(s->scratch, Level, level_count);
    for (int i = 0; i < count; i++) {
        Expr *e = s->walk.order.items[i];
        if (e->kind != EXPR_CALL || !s->roles[i].is_break)
            continue;
        vec_push(s->scratch, &s->levels[s->roles[i].level].breaks, e);
        for (int k = 0; k < e->arg_count; k++)
            export_value(s, e->args[k]);
    }
    bool takes_sequence = false;
    for (int i = 0; i < function_param_count(function); i++)
        takes_sequence |= is_open_sequence(function->args[i]);
    if (!s->levels[0].breaks.count && !takes_sequence)
        raise_error(ERR_INTERNAL, "a shape is unknown, yet depends on no data");
    for (int i = 0; i < function_result_count(function); i++)
        export_value(s, function_result(function, i));
    /* Last to first, since a segment adds to what earlier ones must export. */
    for (s->current_level = level_count - 1; s->current_level >= 0; s->current_level--)
        if (s->levels[s->current_level].exports.count)
            cut_segment(s, &s->levels[s->current_level]);
    build_pieces(s, function, level_count);
}

Split *split_function(CacheEntry *entry, const PassOptions *options, Expr *function)
{
    Splitter s = {entry, options, arena_child(&entry->arena)};
    s.walk = ir_walk(s.scratch, function, 0);
    find_pieces(&s, function);
    arena_free(s.scratch);
    return s.split;
}
