/* No operator says where its sizes come from, so the type rules are asked. Forgetting a Call's
 * dimensions one by one shows which of them clash, and enlarging a dimension of the request shows
 * whether those follow it. */
#include "runtime/model/blame.h"

#include <inttypes.h>
#include <string.h>

#include "ir/analysis/trial.h"
#include "ir/graph/evaluate.h"
#include "ir/graph/walk.h"
#include "ir/ops/control/control.h"

enum {
    GROWTH = 16, /* a multiple keeps what was divisible so, and shows through a stride */
    MOST_PROBED_ARGS = 64,
    MOST_PROBED_DIMENSIONS = 32,
    MOST_NAMED = 3,
    ALL_AXES = (1 << MAX_RANK) - 1,
};

/* What about an expression has a part in the failure. */
typedef struct {
    Expr *e;
    unsigned axes;
    bool value;
} Suspect;

/* One axis of the inputs that declare it alike and have the same size there. */
typedef struct {
    int axis;
    int64_t declared, size;
} Dimension;

typedef struct {
    const Module *module;
    Expr *function;
    const Tensor *args;
    Arena *arena;
    Error *err;
    Builder b;
    Expr **parameters; /* of the trial */
    Expr *culprit;
    VEC(Suspect) suspects;
} Inquiry;

static const Trial *try_request(Inquiry *q, bool with_data)
{
    q->parameters = ARENA_NEW(q->arena, Expr *, function_param_count(q->function));
    for (int i = 0; i < function_param_count(q->function); i++) {
        Tensor tensor = q->args[i];
        tensor.data = with_data ? tensor.data : NULL;
        q->parameters[i] = trial_parameter(&q->b, q->function->args[i], &tensor);
    }
    return trial_run(&q->b, q->function, q->parameters);
}

/* The runtime starts an error with the node that it is about. */
static bool is_named_in(const char *message, const Expr *e)
{
    static const char opening[] = "node '";
    if (e->kind != EXPR_CALL || strncmp(message, opening, strlen(opening)) != 0)
        return false;
    const char *rest = message + strlen(opening);
    for (int i = 0; i < e->origin.count; i++) {
        size_t length = strlen(e->origin.items[i]);
        if (strncmp(rest, e->origin.items[i], length) == 0 && strncmp(rest + length, "': ", 3) == 0)
            return true;
    }
    return false;
}

static bool holds_named_node(const Inquiry *q, const Expr *call)
{
    for (int k = 0; is_control_flow(call) && k < call->arg_count; k++) {
        if (!call->args[k] || call->args[k]->kind != EXPR_FUNCTION)
            continue;
        Walk walk = ir_walk(q->arena, call->args[k], WALK_FUNCTIONS);
        for (int i = 0; i < walk.order.count; i++)
            if (is_named_in(q->err->message, walk.order.items[i]))
                return true;
    }
    return false;
}

/* Of a node's several Calls, the one whose operator the error has, or else the first. */
static Expr *named_call(const Inquiry *q, Expr *body)
{
    Walk walk = ir_walk(q->arena, body, 0);
    Expr *found = NULL;
    for (int i = 0; i < walk.order.count; i++) {
        Expr *e = walk.order.items[i];
        if (!is_named_in(q->err->message, e) && !holds_named_node(q, e))
            continue;
        if (strstr(q->err->message, arena_printf(q->arena, "': %s: ", e->op->name)))
            return e;
        found = found ? found : e;
    }
    return found;
}

/* The plan was made for the shapes alone; only later do values count. */
static Expr *find_culprit(Inquiry *q, bool *was_refused)
{
    for (int with_data = 0; with_data < 2; with_data++) {
        const Trial *trial = try_request(q, with_data);
        if ((*was_refused = trial->refused && strstr(q->err->message, trial->why.message)))
            return trial->refused;
        if (with_data && trial->refused)
            trial = try_request(q, false);
        if (with_data && trial->body)
            return named_call(q, trial->body);
    }
    return NULL;
}

static void apply_type_rule(void *infer)
{
    op_infer(infer);
}

static bool is_refused(Infer *infer)
{
    Error err;
    return !attempt(apply_type_rule, infer, &err);
}

/* Forgets all that the culprit's type rule does not need in order to refuse it. Returns false if
 * it is not that rule which objects. */
static bool suspect_what_clashes(Inquiry *q)
{
    const Expr *call = q->culprit;
    Type *types = ARENA_NEW(q->arena, Type, call->arg_count + result_count(call));
    const Type **args =
        ARENA_NEW(q->arena, const Type *, op_padded_arg_count(call->op, call->arg_count));
    for (int i = 0; i < call->arg_count; i++)
        if (call->args[i]) {
            types[i] = call->args[i]->type;
            args[i] = &types[i];
        }
    Infer infer = {q->arena,
                   call->op,
                   call->attrs,
                   call->arg_count,
                   args,
                   result_count(call),
                   types + call->arg_count};
    if (call->arg_count > MOST_PROBED_ARGS || !is_refused(&infer))
        return false;
    for (int i = 0; i < call->arg_count; i++) {
        Suspect suspect = {call->args[i]};
        if (!suspect.e)
            continue;
        types[i].value = NULL;
        if ((suspect.value = !is_refused(&infer)))
            types[i].value = suspect.e->type.value;
        for (int axis = 0; !suspect.value && axis < types[i].shape.rank; axis++) {
            types[i].shape.dims[axis] = UNKNOWN_DIM;
            if (is_refused(&infer))
                continue;
            types[i].shape.dims[axis] = suspect.e->type.shape.dims[axis];
            suspect.axes |= 1U << axis;
        }
        vec_push(q->arena, &q->suspects, suspect);
    }
    return true;
}

/* For a fault that only evaluation, expansion or a subgraph shows: the indices and the axis that
 * they are for, what has a shape that data decided, and any size. */
static void suspect_arguments(Inquiry *q, bool was_refused)
{
    const Expr *call = q->culprit;
    int axis = indexed_axis(call);
    bool sizes_count = was_refused || call->op->fusion != FUSE_ELEMENTWISE;
    for (int i = 0; i < call->arg_count; i++) {
        Expr *arg = call->args[i];
        if (!arg || arg->kind == EXPR_FUNCTION)
            continue;
        unsigned axes = axis >= 0 ? (i == 0) << axis : sizes_count ? ALL_AXES : 0;
        bool is_index = i > 0 && dtype_in(arg->type.dtype, INDEX_TYPES);
        vec_push(q->arena, &q->suspects,
                 (Suspect){arg, axes, is_index || !type_is_static(&arg->type)});
    }
}

static bool reads_no_data(const Expr *e, void *context)
{
    (void)context;
    return e->kind == EXPR_CALL && e->op->flags & OP_SHAPE_ONLY;
}

static bool has_value(const Expr *e, void *context)
{
    (void)context;
    return e->type.value;
}

static Walk walk_from(Inquiry *q, ExprList roots, bool (*is_leaf)(const Expr *e, void *context))
{
    return ir_walk_until(q->arena, ir_tuple(&q->b, roots.items, roots.count), 0, is_leaf, NULL);
}

/* Returns the walk back through the data of the suspect values. Those that no input's data
 * reaches were computed from shapes, and the known values that they start from become suspects. */
static Walk trace_values(Inquiry *q)
{
    ExprList values = {0};
    for (int i = 0; i < q->suspects.count; i++)
        if (q->suspects.items[i].value)
            vec_push(q->arena, &values, q->suspects.items[i].e);
    Walk data = walk_from(q, values, reads_no_data), starts = walk_from(q, values, has_value);
    bool *is_data = ARENA_NEW(q->arena, bool, data.order.count);
    for (int i = 0; i < data.order.count; i++) {
        Expr *e = data.order.items[i];
        const int *places = data.arg_places.items[i];
        is_data[i] = e->kind == EXPR_VAR;
        for (int k = 0; places && k < e->arg_count; k++)
            is_data[i] |= places[k] >= 0 && is_data[places[k]];
    }
    for (int i = 0; i < q->suspects.count; i++)
        q->suspects.items[i].value = false;
    for (int i = 0; i < data.order.count; i++) {
        Expr *e = data.order.items[i];
        if (!is_data[i] && e->type.value && walk_place(&starts, e) >= 0)
            vec_push(q->arena, &q->suspects, (Suspect){e, 0, true});
    }
    return data;
}

/* The dimension that the input has there; its size is unknown if the model fixes it. */
static Dimension dimension_of(const Inquiry *q, int input, int axis)
{
    const Shape *declared = &q->function->args[input]->type.shape, *given = &q->args[input].shape;
    int64_t dim = axis < given->rank ? shape_dim(declared, axis) : 0;
    return (Dimension){axis, dim, dim < 0 ? given->dims[axis] : UNKNOWN_DIM};
}

static bool has_dimension(const Inquiry *q, int input, const Dimension *dimension)
{
    Dimension own = dimension_of(q, input, dimension->axis);
    return own.size == dimension->size && own.declared == dimension->declared;
}

static void follow_changes(Shape *shape, const Shape *before, const Shape *after)
{
    for (int from = 0; from < MIN(before->rank, after->rank); from++)
        for (int to = 0; to < shape->rank; to++)
            if (shape->dims[to] == before->dims[from])
                shape->dims[to] = after->dims[from];
}

/* For a Call that refuses the larger sizes: what equalled an argument's size grows with that. */
static Expr *stand_in(Builder *b, const Expr *e, Expr *const *args)
{
    Expr *var = ir_var(b, NULL, &e->type);
    Type *results = &var->type;
    if (e->type.dtype == DT_TUPLE)
        var->type.fields = results =
            arena_copy(b->arena, e->type.fields, (size_t)result_count(e), sizeof(Type));
    for (int i = 0; i < result_count(e); i++) {
        for (int k = 0; k < e->arg_count; k++)
            if (args[k])
                follow_changes(&results[i].shape, &e->args[k]->type.shape, &args[k]->type.shape);
        if (!shape_fits(&results[i].shape))
            results[i].shape = shape_of_rank(results[i].shape.rank);
    }
    return var;
}

/* The walk's expressions, had that dimension been larger. */
static Expr **with_larger(const Inquiry *q, Builder *b, const Walk *walk, const Dimension *grown)
{
    Expr **typed =
        arena_copy(b->arena, walk->order.items, (size_t)walk->order.count, sizeof(Expr *));
    for (int i = 0; i < function_param_count(q->function); i++) {
        int place = walk_place(walk, q->parameters[i]);
        if (place < 0 || !has_dimension(q, i, grown))
            continue;
        Tensor larger = {q->args[i].dtype, q->args[i].shape};
        larger.shape.dims[grown->axis] = MAX(grown->size, 1) * GROWTH;
        if (shape_fits(&larger.shape))
            typed[place] = trial_parameter(b, q->parameters[i], &larger);
    }
    for (int i = 0; i < walk->order.count; i++) {
        const Expr *e = walk->order.items[i];
        const int *places = walk->arg_places.items[i];
        Expr **args = ARENA_NEW(b->arena, Expr *, e->arg_count);
        bool changed = false;
        for (int k = 0; places && k < e->arg_count; k++) {
            args[k] = places[k] < 0 ? NULL : typed[places[k]];
            changed |= args[k] != e->args[k];
        }
        Error why;
        if (changed && !(typed[i] = trial_expression(b, e, args, &why)))
            typed[i] = stand_in(b, e, args);
    }
    return typed;
}

static bool differs(const Suspect *suspect, const Type *now)
{
    const Type *was = &suspect->e->type;
    for (int axis = 0; axis < MIN(was->shape.rank, now->shape.rank); axis++)
        if (suspect->axes >> axis & 1 && now->shape.dims[axis] != was->shape.dims[axis])
            return true;
    return suspect->value && (!now->value || !tensor_equal(was->value, now->value));
}

typedef VEC(const char *) Phrases;

/* "a", "a and b", "a, b and c", or "a, b, c and 2 more". */
static const char *listed(Arena *arena, Phrases phrases, int most, const char *before_last)
{
    int shown = MIN(phrases.count, most);
    const char *text = phrases.items[0];
    for (int i = 1; i < shown; i++)
        text = arena_printf(arena, "%s%s%s", text, i + 1 < phrases.count ? ", " : before_last,
                            phrases.items[i]);
    return shown < phrases.count
               ? arena_printf(arena, "%s and %d more", text, phrases.count - shown)
               : text;
}

/* The inputs that the walk reaches: those with that dimension, or else all, with their shapes. */
static const char *inputs_in(const Inquiry *q, const Walk *walk, const Dimension *dimension)
{
    Phrases names = {0};
    for (int i = 0; i < function_param_count(q->function); i++) {
        if (walk_place(walk, q->parameters[i]) < 0 ||
            (dimension && !has_dimension(q, i, dimension)))
            continue;
        vec_push(q->arena, &names,
                 arena_printf(q->arena, "'%.100s'%s%s", q->parameters[i]->name,
                              dimension ? "" : " of shape ",
                              dimension ? "" : SHAPE_TEXT(&q->args[i].shape)));
    }
    return names.count ? arena_printf(q->arena, "input%s %s", names.count > 1 ? "s" : "",
                                      listed(q->arena, names, MOST_NAMED, " and "))
                       : NULL;
}

/* In words, or NULL if no suspect follows that dimension. */
static const char *blame_dimension(Inquiry *q, const Walk *walk, const Dimension *dimension)
{
    Builder b = builder_in(arena_child(q->arena));
    Expr **typed = with_larger(q, &b, walk, dimension);
    ExprList followers = {0};
    for (int i = 0; i < q->suspects.count; i++) {
        const Suspect *suspect = &q->suspects.items[i];
        if (differs(suspect, &typed[walk_place(walk, suspect->e)]->type))
            vec_push(q->arena, &followers, suspect->e);
    }
    arena_free(b.arena);
    Walk before = walk_from(q, followers, NULL);
    const char *inputs = inputs_in(q, &before, dimension);
    const char *name = module_dim_name(q->module, dimension->declared);
    return inputs ? arena_printf(q->arena, "dimension %d (%.80s = %" PRId64 ") of %s",
                                 dimension->axis, name ? name : "size", dimension->size, inputs)
                  : NULL;
}

static Phrases blame_dimensions(Inquiry *q, const Walk *walk)
{
    Dimension probed[MOST_PROBED_DIMENSIONS];
    int count = 0;
    Phrases blamed = {0};
    for (int i = 0; i < function_param_count(q->function); i++)
        for (int axis = 0; axis < q->args[i].shape.rank && count < MOST_PROBED_DIMENSIONS; axis++) {
            probed[count] = dimension_of(q, i, axis);
            bool is_new = probed[count].size >= 0 && walk_place(walk, q->parameters[i]) >= 0;
            for (int k = 0; is_new && k < count; k++)
                is_new = probed[k].axis != axis || !has_dimension(q, i, &probed[k]);
            const char *phrase = is_new ? blame_dimension(q, walk, &probed[count++]) : NULL;
            if (phrase)
                vec_push(q->arena, &blamed, phrase);
        }
    return blamed;
}

static void add_clause(Error *err, const char *opening, const char *text)
{
    if (text)
        fail_coded(err, err->kind, err->code, "%s; %s %s", err->message, opening, text);
}

static void inquire(void *context)
{
    Inquiry *q = context;
    q->b = builder_in(q->arena = arena_child(q->arena));
    bool was_refused;
    q->culprit = find_culprit(q, &was_refused);
    if (!q->culprit || q->culprit->kind != EXPR_CALL)
        return;
    bool clashes = suspect_what_clashes(q);
    if (!clashes)
        suspect_arguments(q, was_refused);
    Walk data = trace_values(q);
    ExprList roots = {0};
    for (int i = 0; i < q->suspects.count; i++)
        vec_push(q->arena, &roots, q->suspects.items[i].e);
    Walk upstream = walk_from(q, roots, NULL);
    Phrases sizes = blame_dimensions(q, &upstream);
    const char *values = inputs_in(q, &data, NULL);
    add_clause(q->err, "this follows from the values of", values);
    if (sizes.count)
        add_clause(q->err, "the sizes come from",
                   listed(q->arena, sizes, 2 * MOST_NAMED, ", and "));
    else if (!values && was_refused) /* as for a wrong rank */
        add_clause(q->err, "this follows from", inputs_in(q, &upstream, NULL));
}

void blame_failure(const Module *module, Expr *function, const Tensor *args, Arena *arena,
                   Error *err)
{
    Inquiry q = {module, function, args, arena, err};
    Error ignored; /* the error is good enough as it is */
    attempt(inquire, &q, &ignored);
    if (q.arena != arena)
        arena_free(q.arena);
}
