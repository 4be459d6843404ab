/* A classifier reads one token of its last layer. This moves such a Gather or Slice before the
 * products, norms and element-wise Calls that treat each token alone. */
#include "ir/graph/section.h"
#include "ir/ops/shape/slice.h"
#include "ir/passes/pass.h"

typedef struct {
    Section wanted; /* all that its users read, if it can be made alone */
    bool has_users;
    Expr *whole;
    Expr *section; /* NULL unless making it alone spares a product some rows */
} Value;

static Section section_of_slice(const Expr *e)
{
    SliceBox box;
    if (!is_call(e, OP(Slice)) || !slice_of_call(e, &box))
        return (Section){0};
    const Shape *whole = &e->args[0]->type.shape;
    Section section = {0};
    for (int i = 0; i < whole->rank; i++) {
        if (box.shape.dims[i] == whole->dims[i] && box.step[i] == 1)
            continue;
        if (section.axis || box.shape.dims[i] != 1)
            return (Section){0};
        section = (Section){i - whole->rank, box.start[i]};
    }
    return section;
}

static Section picked_by(const Expr *e)
{
    return is_call(e, OP(Gather)) ? section_of_gather(e->attrs, e->args[0], e->args[1])
                                  : section_of_slice(e);
}

static void add_user(Value *value, Section read)
{
    value->wanted = !value->has_users || section_equals(value->wanted, read) ? read : (Section){0};
    value->has_users = true;
}

static void find_wanted(const Walk *walk, Value *values)
{
    for (int i = walk->order.count - 1; i >= 0; i--) {
        const Expr *e = walk->order.items[i];
        const int *places = walk->arg_places.items[i];
        Section *wanted = &values[i].wanted;
        if (!wanted->axis || !keeps_sections_apart(e, *wanted))
            *wanted = (Section){0};
        for (int k = 0; places && k < e->arg_count; k++)
            if (places[k] >= 0)
                add_user(&values[places[k]], wanted->axis ? section_of_arg(e, k, *wanted)
                                             : k == 0     ? picked_by(e)
                                                          : (Section){0});
    }
}

static void rebuild(Builder *b, Arena *scratch, const Walk *walk, Value *values, int place)
{
    Value *value = &values[place];
    Expr *e = value->whole = walk->order.items[place];
    const int *places = walk->arg_places.items[place];
    bool has_changed = false, follows_section = false;
    for (int k = 0; places && k < e->arg_count; k++) {
        has_changed |= places[k] >= 0 && values[places[k]].whole != e->args[k];
        follows_section |= places[k] >= 0 && values[places[k]].section;
    }
    bool narrows = value->wanted.axis && (follows_section || e->op->fusion == FUSE_ANCHOR);
    b->origin = e->origin;
    if (follows_section && !narrows) {
        value->whole = ir_reshape(b, values[places[0]].section, &e->type.shape);
        value->whole->name = e->name;
        value->whole->origin = origins_join(b->arena, value->whole->origin, e->origin);
        return;
    }
    if (!places || (!has_changed && !narrows))
        return;
    Expr **args = ARENA_NEW(scratch, Expr *, e->arg_count);
    for (int k = 0; k < e->arg_count; k++) {
        const Value *arg = places[k] < 0 ? NULL : &values[places[k]];
        if (arg && narrows)
            args[k] = arg->section ? arg->section
                                   : ir_section(b, arg->whole, section_of_arg(e, k, value->wanted));
        else if (arg)
            args[k] = arg->whole;
    }
    if (!narrows) {
        value->whole = ir_with_args(b, e, args);
    } else if (e->op->fusion == FUSE_VIEW) {
        Shape shape = section_shape(&e->type.shape, value->wanted);
        value->section = ir_reshape(b, args[0], &shape);
    } else {
        value->section = ir_with_args(b, e, args);
    }
}

static Expr *hoist_picks(PassContext *context, Expr *function)
{
    Builder *b = context->b;
    int count = context->walk.order.count;
    Arena *scratch = arena_child(b->arena);
    Value *values = ARENA_NEW(scratch, Value, count);
    find_wanted(&context->walk, values);
    Names outer_origin = b->origin;
    for (int i = 0; i < count; i++)
        rebuild(b, scratch, &context->walk, values, i);
    b->origin = outer_origin;
    function = values[count - 1].whole;
    arena_free(scratch);
    return function;
}

const Pass pass_hoist_picks = {"hoist-picks", 2, .run = hoist_picks};
