#include "explain/layers.h"

#include <string.h>

#include "ir/analysis/trial.h"
#include "ir/graph/walk.h"

static bool is_of_class(const Expr *e, FusionClass fusion)
{
    return e->kind == EXPR_CALL && e->op->fusion == fusion;
}

/* What a value has to do with the ids. */
typedef enum { IS_FIXED, IS_IDS, IS_LOOKED_UP, IS_OTHER } Part;

static bool is_lookup(const Expr *e)
{
    return (is_call(e, OP(Gather)) && attr_int(e->attrs, "axis", 0) == 0) ||
           is_call(e, OP(GatherBlockQuantized));
}

/* These make numbers of a table's codes, or scale them. A straight line stays one through them. */
static bool decodes(const Expr *e)
{
    return is_call(e, OP(DequantizeLinear)) || is_call(e, OP(Cast)) || is_call(e, OP(Mul)) ||
           is_call(e, OP(Sub)) || is_call(e, OP(Unsqueeze));
}

/* Ids stay ids through casts and arithmetic, but not through a comparison: RoBERTa counts its
 * positions from one. `seen` has a bit for the Part of each argument. */
static Part part_of(const Expr *e, const Part *args, unsigned seen)
{
    if (!(seen & ~(1U << IS_FIXED)))
        return e->kind == EXPR_VAR ? IS_OTHER : IS_FIXED;
    if (is_lookup(e) && args[0] == IS_FIXED && args[1] == IS_IDS)
        return IS_LOOKED_UP;
    if (is_of_class(e, FUSE_VIEW) ? args[0] == IS_IDS
                                  : is_of_class(e, FUSE_ELEMENTWISE) && seen & 1U << IS_IDS)
        return e->type.dtype == DT_BOOL ? IS_OTHER : IS_IDS;
    return decodes(e) && !(seen & (1U << IS_IDS | 1U << IS_OTHER)) ? IS_LOOKED_UP : IS_OTHER;
}

static bool reads_only_shapes(const Expr *e)
{
    return e->kind == EXPR_CALL && e->op->flags & OP_SHAPE_ONLY;
}

Expr *find_word_vectors(Arena *arena, Expr *value, const Expr *ids)
{
    Walk walk = ir_walk(arena, value, 0);
    Part *parts = ARENA_NEW(arena, Part, walk.order.count);
    Expr *found = NULL;
    for (int i = 0; i < walk.order.count; i++) {
        const Expr *e = walk.order.items[i];
        const int *places = walk.arg_places.items[i];
        Part args[2] = {IS_FIXED, IS_FIXED};
        unsigned seen = 0;
        for (int k = 0; places && k < e->arg_count; k++) {
            Part part = places[k] < 0 ? IS_FIXED : parts[places[k]];
            seen |= 1U << part;
            if (k < 2)
                args[k] = part;
        }
        parts[i] = e == ids ? IS_IDS : part_of(e, args, seen);
        for (int k = 0; parts[i] != IS_LOOKED_UP && places && k < e->arg_count; k++) {
            if (places[k] < 0 || parts[places[k]] != IS_LOOKED_UP || reads_only_shapes(e) ||
                !dtype_in(e->args[k]->type.dtype, FLOAT_TYPES))
                continue;
            require(!found || found == e->args[k],
                    "the model looks its tokens up in more than one table, so it has no one set "
                    "of word embeddings to explain");
            found = e->args[k];
        }
    }
    require(found, "words are explained by their embeddings, but no lookup of float vectors by "
                   "the token ids leads to the explained value");
    return found;
}

Expr *find_logits(Expr *output)
{
    const Expr *e = output;
    while (is_call(e, OP(Identity)) || is_call(e, OP(Cast)))
        e = e->args[0];
    bool squashes =
        is_call(e, OP(Softmax)) || is_call(e, OP(LogSoftmax)) || is_call(e, OP(Sigmoid));
    return squashes ? e->args[0] : output;
}

/* A value with the shapes of the query. */
typedef struct {
    Expr *typed;
    int height_axis; /* 1 or 2 if it is a feature map, and otherwise 0 */
} Mapping;

static Expr *typed_input(Builder *b, const Model *model, const Query *query, Expr *var)
{
    for (int i = 0; i < query->input_count; i++) {
        const Port *port = model_input(model, query->inputs[i].name);
        if (port && port->value == var)
            return trial_parameter(b, var, &query->inputs[i].tensor);
    }
    return var;
}

static bool has_ints(Ints ints, const int64_t *expected, int64_t count)
{
    return ints.count == count &&
           memcmp(ints.items, expected, (size_t)count * sizeof *expected) == 0;
}

static bool swaps_layout(const Expr *e, bool is_channels_last)
{
    static const int64_t orders[2][4] = {{0, 2, 3, 1}, {0, 3, 1, 2}};
    return is_call(e, OP(Transpose)) &&
           has_ints(attr_ints(e->attrs, "perm"), orders[is_channels_last], 4);
}

FeatureMap find_float_pixels(Arena *arena, Expr *value, FeatureMap pixels)
{
    ExprList order = ir_walk(arena, value, 0).order;
    for (int i = 0; i < order.count && !dtype_in(pixels.value->type.dtype, FLOAT_TYPES); i++) {
        Expr *e = order.items[i];
        bool swaps = swaps_layout(e, pixels.is_channels_last);
        bool keeps =
            is_call(e, OP(Identity)) || is_call(e, OP(Cast)) || is_call(e, OP(DequantizeLinear));
        if ((swaps || keeps) && e->args[0] == pixels.value)
            pixels = (FeatureMap){e, pixels.is_channels_last != swaps};
    }
    return dtype_in(pixels.value->type.dtype, FLOAT_TYPES) ? pixels : (FeatureMap){0};
}

/* A vision transformer's one convolution only cuts the picture into tiles. */
static bool cuts_patches(const Expr *conv)
{
    const Shape *kernel = &conv->args[1]->type.shape;
    return kernel->rank == 4 && kernel->dims[2] > 1 &&
           has_ints(attr_ints(conv->attrs, "strides"), kernel->dims + 2, 2);
}

/* Where the result has the height and width that a map among the arguments has, or 0. */
static int inherited_axis(const Expr *typed, const Mapping *arg)
{
    int axis = arg->height_axis;
    if (is_call(typed, OP(Transpose)))
        return swaps_layout(typed, axis == 1) ? 3 - axis : 0;
    const int64_t *own = typed->type.shape.dims + axis, *other = arg->typed->type.shape.dims + axis;
    return own[0] == other[0] && own[1] == other[1] ? axis : 0;
}

static int height_axis_of(const Expr *typed, const Mapping *all, const int *places)
{
    const Shape *shape = &typed->type.shape;
    if (typed->kind != EXPR_CALL || shape->rank != 4)
        return 0;
    if (is_call(typed, OP(Conv)) && !cuts_patches(typed))
        return shape->dims[2] == 1 && shape->dims[3] == 1 ? 0 : 2;
    int axis = 0;
    for (int k = 0; !axis && k < typed->arg_count; k++)
        if (places[k] >= 0 && all[places[k]].height_axis)
            axis = inherited_axis(typed, &all[places[k]]);
    return axis;
}

FeatureMap find_feature_map(Arena *arena, const Model *model, const Query *query, Expr *value,
                            Expr *chosen)
{
    Builder b = builder_in(arena);
    Walk walk = ir_walk(arena, value, 0);
    require(!chosen || walk_place(&walk, chosen) >= 0,
            "layer: the explained value does not depend on it");
    Mapping *all = ARENA_NEW(arena, Mapping, walk.order.count);
    FeatureMap last = {0};
    for (int i = 0; i < walk.order.count; i++) {
        Expr *e = walk.order.items[i];
        const int *places = walk.arg_places.items[i];
        all[i].typed = e->kind == EXPR_VAR ? typed_input(&b, model, query, e) : e;
        if (places && e->arg_count > 0) {
            Expr **args = ARENA_NEW(arena, Expr *, e->arg_count);
            for (int k = 0; k < e->arg_count; k++)
                args[k] = places[k] < 0 ? NULL : all[places[k]].typed;
            Error why;
            if (!(all[i].typed = trial_expression(&b, e, args, &why)))
                raise_again(&why);
            all[i].height_axis = height_axis_of(all[i].typed, all, places);
        }
        if (chosen ? e == chosen : all[i].height_axis && dtype_in(e->type.dtype, FLOAT_TYPES))
            last = (FeatureMap){e, all[i].height_axis == 1};
    }
    return last;
}
