#include "ir/decoder/cached_form.h"

#include <math.h>

#include "ir/decoder/lengths.h"
#include "ir/decoder/sites.h"
#include "ir/graph/rewrite.h"
#include "ir/ops/attention/bare_attention.h"
#include "ir/ops/attention/cached_attention.h"
#include "ir/ops/control/control.h"

enum { IDS, POSITIONS, CACHE, PICKS, PARAMETER_COUNT };

typedef struct {
    Builder *b;
    Arena *scratch;
    Expr *parameters[PARAMETER_COUNT];
    Probes *p;
    Sites sites;
} Conversion;

static Expr *take_branch(Rewriter *r, Expr *e)
{
    Expr *taken = is_call(e, OP(If)) ? inline_taken_branch(r->b, e->args) : NULL;
    return taken ? taken : e;
}

static Expr *bare_call(Rewriter *r, Expr *e)
{
    return e->kind == EXPR_CALL ? attention_bared(r->b, e, r->context) : e;
}

static Expr *rewritten(Conversion *c, Expr *root, RewriteRule rule, void *context)
{
    Walk walk = ir_walk(arena_child(c->scratch), root, 0);
    return ir_rewrite(c->b, &walk, rule, context);
}

static bool is_number(const Expr *e, double least, double most)
{
    double number;
    return e && is_known_scalar(e, &number) && number >= least && number <= most;
}

/* The one argument that is no constant, unless its shape is spelled out. */
static Expr *sole_operand(const Expr *e)
{
    Expr *found = NULL;
    for (int k = 0; e->kind == EXPR_CALL && e->op != OP(Reshape) && k < e->arg_count; k++) {
        if (e->args[k] && !is_constant(e->args[k]) && found && found != e->args[k])
            return NULL;
        found = e->args[k] && !is_constant(e->args[k]) ? e->args[k] : found;
    }
    return found;
}

/* Some exports take x[:, -1] before their last layer. `picks` does that, for several sequences. */
static Expr *for_every_row(Conversion *c, Expr *logits)
{
    for (Expr *e = logits, *x; (x = sole_operand(e)); e = x) {
        if (x != e->args[0] || !is_number(call_arg(e, 1), -1, -1))
            continue;
        bool gathers = is_call(e, OP(Gather)) && attr_int(e->attrs, "axis", 0) == 1;
        bool slices = is_call(e, OP(Slice)) && is_number(e->args[2], INT32_MAX, INFINITY) &&
                      is_number(call_arg(e, 3), 1, 1) &&
                      (!call_arg(e, 4) || is_number(e->args[4], 1, 1));
        if (!gathers && !slices)
            continue;
        bool drops_axis = gathers && e->args[1]->type.shape.rank == 0;
        Map all_rows = {0};
        map_put(c->scratch, &all_rows, e,
                drops_axis ? CALL(c->b, Squeeze, x, IR_INTS(c->b, 0)) : x);
        return ir_substitute(c->b, logits, &all_rows);
    }
    return logits;
}

/* The graph for one sequence that has a past, with nothing but attention inside its attention. */
static Probes *probe(Conversion *c, Expr *outputs, const DecoderPorts *ports, int64_t context)
{
    static const Port position_port = {.type = {DT_I64, {2}}};
    static const DecoderInput positions = {&position_port, INPUT_POSITIONS};
    Builder *b = c->b;
    Map fixed = {0}, inputs = {0};
    ExprList pasts = {0};
    for (int i = 0; i < ports->inputs.count; i++) {
        DecoderInput *input = &ports->inputs.items[i];
        Expr *var = input->port->value;
        if (input->role == INPUT_HAS_PAST || input->role == INPUT_KEPT_LOGITS) {
            Tensor value = decoder_input_value(c->scratch, input, 1, 1);
            map_put(c->scratch, &fixed, var, ir_constant(b, &value));
        } else if (input->role == INPUT_PAST) {
            Type type = tensor_type(var->type.dtype, input->shape);
            var = ir_var(b, var->name, &type);
            map_put(c->scratch, &fixed, input->port->value, var);
            vec_push(c->scratch, &pasts, var);
        }
        map_put(c->scratch, &inputs, var, input);
    }
    map_put(c->scratch, &inputs, c->parameters[POSITIONS], (void *)&positions);
    outputs = rewritten(c, ir_substitute(b, outputs, &fixed), take_branch, NULL);
    outputs = rewritten(c, outputs, bare_call, c->parameters[POSITIONS]);
    Expr **values =
        arena_copy(c->scratch, outputs->args, (size_t)outputs->arg_count, sizeof(Expr *));
    values[0] = for_every_row(c, values[0]);
    Probes *p = probes_new(c->scratch, ir_tuple(b, values, outputs->arg_count), inputs, context);
    for (int i = 0; i < pasts.count; i++)
        map_put(c->scratch, &p->presents, pasts.items[i], values[1 + i]);
    return p;
}

/* Puts the rows before all else but leading axes of 1, which is where the file had them before it
 * split the heads. So `simplify` can cancel the file's Transpose. */
static Shape order_of_axes(const Probes *p, int place)
{
    const Shape *shape = probed_shape(p, PROBE_LONG, place);
    int rows = row_axis(p, place), first = 0;
    while (shape->dims[first] == 1)
        first++;
    Shape order = {shape->rank};
    for (int axis = 0; axis < shape->rank; axis++)
        order.dims[axis] = axis < first || axis > rows ? axis : axis == first ? rows : axis - 1;
    return order;
}

static Expr *as_matrix(const Conversion *c, int place, Expr *x)
{
    Shape order = order_of_axes(c->p, place);
    x = ir_transpose(c->b, ir_cast(c->b, x, DT_F32), order.dims, order.rank);
    int64_t width = shape_count(probed_shape(c->p, PROBE_SINGLE, place));
    return CALL(c->b, Reshape, x, IR_INTS(c->b, -1, width));
}

static Expr *from_matrix(const Conversion *c, int place, Expr *x)
{
    Shape order = order_of_axes(c->p, place), shape = order, back = order;
    for (int axis = 0; axis < order.rank; axis++) {
        int from = (int)order.dims[axis];
        shape.dims[axis] =
            from == row_axis(c->p, place) ? -1 : probed_shape(c->p, PROBE_LONG, place)->dims[from];
        back.dims[from] = axis;
    }
    x = CALL(c->b, Reshape, x, ir_ints(c->b, shape.dims, shape.rank));
    return ir_cast(c->b, ir_transpose(c->b, x, back.dims, back.rank),
                   c->p->walk.order.items[place]->type.dtype);
}

static Expr *replace_site(const Conversion *c, int place, Expr *const *made)
{
    const Site *site = c->sites.ending_at[place];
    Builder *b = c->b;
    b->origin = c->p->walk.order.items[place]->origin;
    Expr *heads[3];
    for (int i = 0; i < 3; i++)
        heads[i] = as_matrix(c, site->heads[i], made[site->heads[i]]);
    Expr *out =
        from_matrix(c, place, ir_cached_attention(b, &site->layer, heads, c->parameters[CACHE]));
    b->origin = (Names){0};
    return out;
}

/* Marks what the value at `root` needs, and fills `made` where lengths give way to `rows`. */
static bool *mark_needed(const Conversion *c, int root, const Rows *rows, Expr **made)
{
    Probes *p = c->p;
    bool *needed = ARENA_NEW(c->scratch, bool, root + 1);
    needed[root] = true;
    for (int i = root; i >= 0; i--) {
        Expr *e = p->walk.order.items[i];
        if (!needed[i] || made[i])
            continue;
        if (p->sources[i] == FROM_WEIGHTS) {
            made[i] = e;
            continue;
        }
        if (p->sources[i] == FROM_LENGTHS)
            made[i] = from_rows(c->b, p, i, rows);
        else if (e->kind == EXPR_VAR && !c->sites.is_inside[i])
            made[i] = ir_cast(c->b, c->parameters[IDS], e->type.dtype);
        if (made[i])
            continue;
        require(e->kind != EXPR_VAR && !c->sites.is_inside[i] &&
                    !(e->kind == EXPR_CALL && e->op->flags & OP_SHAPE_ONLY),
                "more than its attention depends on the length of the past, through %s",
                probed_name(p, i));
        const Site *site = c->sites.ending_at[i];
        const int *args = site ? site->heads : p->walk.arg_places.items[i];
        for (int k = 0; k < (site ? 3 : e->arg_count); k++)
            if (args[k] >= 0)
                needed[args[k]] = true;
    }
    return needed;
}

/* The value at `root` for those rows. It stops at what `made` already has. */
static Expr *rebuild(const Conversion *c, int root, Expr *positions, Expr **made)
{
    const Walk *walk = &c->p->walk;
    Rows rows = rows_at(c->b, positions);
    const bool *needed = mark_needed(c, root, &rows, made);
    ExprList args = {0};
    for (int i = 0; i <= root; i++) {
        const Expr *e = walk->order.items[i];
        if (!needed[i] || made[i])
            continue;
        args.count = 0;
        for (int k = 0; k < e->arg_count; k++)
            vec_push(c->scratch, &args, e->args[k] ? made[walk->arg_places.items[i][k]] : NULL);
        made[i] =
            c->sites.ending_at[i] ? replace_site(c, i, made) : ir_with_args(c->b, e, args.items);
    }
    return made[root];
}

/* The first value after the last attention through which all that the tokens give must pass. */
static int find_waist(const Conversion *c)
{
    const Probes *p = c->p;
    int waist = -1, open = 1, root = p->logits;
    bool *is_open = ARENA_NEW(c->scratch, bool, root + 1);
    is_open[root] = true;
    for (int i = root; i >= 0; i--) {
        const Expr *e = p->walk.order.items[i];
        if (!is_open[i])
            continue;
        if (--open == 0 && e->type.dtype != DT_TUPLE && row_axis(p, i) >= 0)
            waist = i;
        if (c->sites.ending_at[i])
            break;
        for (int k = 0; k < e->arg_count; k++) {
            int arg = p->walk.arg_places.items[i][k];
            if (arg >= 0 && p->sources[arg] == FROM_TOKENS && !is_open[arg]) {
                is_open[arg] = true;
                open++;
            }
        }
    }
    require(waist >= 0, "its logits do not come from a row for each token");
    return waist;
}

static Expr *pick(const Conversion *c, Expr *x, int axis)
{
    return CALL_WITH(c->b, Gather, ATTRS(c->b, INT_ATTR("axis", axis)), x, c->parameters[PICKS]);
}

static Expr *convert(const Conversion *c, int64_t vocabulary)
{
    int count = c->p->walk.order.count, waist = find_waist(c);
    Expr *positions = c->parameters[POSITIONS];
    Expr *hidden = rebuild(c, waist, positions, ARENA_NEW(c->scratch, Expr *, count));
    Expr **picked = ARENA_NEW(c->scratch, Expr *, count);
    picked[waist] = pick(c, hidden, row_axis(c->p, waist));
    Expr *logits = ir_cast(c->b, rebuild(c, c->p->logits, pick(c, positions, 1), picked), DT_F32);
    logits = CALL(c->b, Reshape, logits, IR_INTS(c->b, -1, vocabulary));
    logits->name = "logits";
    ExprList parameters = {0};
    for (int i = 0; i < PARAMETER_COUNT; i++)
        vec_push(c->scratch, &parameters, c->parameters[i]);
    for (int i = 0; i < count; i++)
        if (c->p->walk.order.items[i]->type.is_own_weight)
            vec_push(c->scratch, &parameters, c->p->walk.order.items[i]);
    return ir_function(c->b, parameters.items, parameters.count, &logits, 1);
}

/* How many a Gather has rows for, if it is by those positions. */
static int64_t positions_in_table(const Expr *gather, const Expr *positions)
{
    const Expr *index = gather->args[1];
    double offset = 0, term = 0;
    while (index->kind == EXPR_CALL &&
           (index->op->fusion == FUSE_VIEW || index->op == OP(Cast) ||
            (index->op == OP(Add) && is_known_scalar(index->args[1], &term)))) {
        offset += index->op == OP(Add) ? term : 0;
        index = index->args[0];
    }
    const Shape *table = &gather->args[0]->type.shape;
    int64_t rows = table->dims[axis_in(attr_int(gather->attrs, "axis", 0), table->rank)];
    return index == positions && offset >= 0 && offset < (double)rows ? rows - (int64_t)offset
                                                                      : INT64_MAX;
}

/* Typed for a prime number of rows, a value that has lost them is one whose size that does not
 * divide. Gathers by position show there too, out of their composites. */
static void survey(const Conversion *c, CachedForm *form)
{
    enum { ROWS = 1009 };
    Builder *b = &c->p->b;
    Expr **args = arena_copy(c->scratch, form->function->args, (size_t)form->function->arg_count,
                             sizeof(Expr *));
    for (int i = 0; i < PARAMETER_COUNT; i++) {
        Type type = c->parameters[i]->type;
        if (type.shape.rank > 0)
            type.shape.dims[type.shape.rank - 1] = ROWS;
        args[i] = ir_var(b, NULL, &type);
    }
    Walk walk = ir_walk(c->scratch, ir_inline(b, form->function, args), 0);
    bool *has_tokens = ARENA_NEW(c->scratch, bool, walk.order.count);
    for (int i = 0; i < walk.order.count; i++) {
        const Expr *e = walk.order.items[i];
        const int *places = walk.arg_places.items[i];
        has_tokens[i] = e == args[IDS];
        for (int k = 0; places && k < e->arg_count && !e->type.value; k++)
            has_tokens[i] |= places[k] >= 0 && has_tokens[places[k]];
        for (int k = 0; has_tokens[i] && k < result_count(e); k++)
            form->mixes_rows |= shape_count(&result_type(e, k)->shape) % ROWS != 0;
        if (is_call(e, OP(Gather)) && (is_constant(e->args[0]) || e->args[0]->type.is_own_weight))
            form->context = MIN(form->context, positions_in_table(e, args[POSITIONS]));
    }
}

typedef struct {
    Conversion c;
    Expr *outputs;
    const DecoderPorts *ports;
    CachedForm form;
} Attempt;

static void make_form(void *context)
{
    Attempt *a = context;
    Conversion *c = &a->c;
    Type row = tensor_type(DT_I64, SHAPE(1, UNKNOWN_DIM));
    c->parameters[IDS] = ir_var(c->b, "input_ids", &row);
    c->parameters[POSITIONS] = ir_var(c->b, "positions", &row);
    c->parameters[CACHE] = ir_var(c->b, "cache", &(Type){DT_U64});
    c->parameters[PICKS] = ir_var(c->b, "picks", &(Type){DT_I64, SHAPE(UNKNOWN_DIM)});
    require(a->ports->past_count > 0, "it takes no past");
    c->p = probe(c, a->outputs, a->ports, a->form.context);
    c->sites = sites_find(c->p);
    a->form.page_floats = c->sites.page_floats;
    a->form.vocabulary = shape_count(probed_shape(c->p, PROBE_SINGLE, c->p->logits));
    a->form.function = convert(c, a->form.vocabulary);
    survey(c, &a->form);
}

CachedForm cached_form_of(Builder *b, Expr *outputs, const DecoderPorts *ports, int64_t context)
{
    Budget budget = {"looking for a decoder's attention", (size_t)2 << 30, ERR_TOO_LARGE,
                     b->arena->budget};
    Arena scratch = {&budget};
    Attempt a = {{b, &scratch}, outputs, ports, {.context = context}};
    Error err;
    bool made = attempt(make_form, &a, &err);
    arena_free(&scratch);
    if (!made)
        raise_again(&err);
    return a.form;
}
