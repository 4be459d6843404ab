#include "runtime/inspect/example_guess.h"

#include <ctype.h>
#include <string.h>

#include "ir/analysis/trial.h"
#include "ir/graph/walk.h"

enum {
    SAMPLE_RATE = 16000,
    STREAMED_SAMPLES = 512, /* a model that is told the rate takes a short piece at a time */
    LARGEST_ID = 1000,
};

/* Few enough tokens for types to carry their positions, which a trial can then check. */
static const int64_t usual_sizes[] = {
    [SIZE_BATCH] = 1,   [SIZE_CHANNELS] = 3, [SIZE_SIDE] = 224, [SIZE_SAMPLES] = SAMPLE_RATE,
    [SIZE_LENGTH] = 32, [SIZE_PAST] = 16,    [SIZE_MASK] = 48,
};

typedef struct {
    Arena *arena;
    const Module *module;
    bool may_quote;
    Guesses guesses;
    Dict shared;      /* from a key to its Size */
    Map table_rows;   /* from an input to the size of the shortest axis that it indexes */
    Map compared;     /* from an input to a Constant that it is tested for */
    bool has_filters; /* convolutions or Fourier transforms */
    bool has_rate;
} Guesser;

#define MENTIONS(name, ...) mentions(name, (const char *const[]){__VA_ARGS__, NULL})

static bool mentions(const char *name, const char *const *words)
{
    for (; name && *words; words++)
        if (strcasestr(name, *words))
            return true;
    return false;
}

/* Of the items of a sequence or an optional, or else itself. */
static const Type *innermost_type(const Type *type)
{
    while (type->dtype == DT_SEQUENCE || type->dtype == DT_OPTIONAL)
        type = type->fields;
    return type;
}

static bool is_mask(const Port *port)
{
    return MENTIONS(port->name, "mask");
}

static bool is_cache(const Port *port)
{
    return port->type.shape.rank >= 3 && MENTIONS(port->name, "past", "cache", "kv");
}

static bool is_rate(const Port *port)
{
    return port->type.shape.rank <= 1 &&
           (strcasecmp(port->name, "sr") == 0 ||
            (MENTIONS(port->name, "rate") && MENTIONS(port->name, "sampl")));
}

/* Some exporters write "?" or "None" for every dimension, which does not make them equal. */
static const char *dim_name(const Guesser *g, int64_t dim)
{
    const char *name = module_dim_name(g->module, dim);
    bool has_letter = false;
    for (const char *at = name; at && *at; at++)
        has_letter |= isalpha((unsigned char)*at);
    return has_letter && strcmp(name, "None") != 0 ? name : NULL;
}

static void study_graph(Guesser *g)
{
    Walk walk = ir_walk(g->arena, g->module->main, WALK_FUNCTIONS);
    Map inputs_of = {0}; /* from a value to the input whose elements it holds */
    for (int i = 0; i < walk.order.count; i++) {
        Expr *e = walk.order.items[i];
        if (e->kind == EXPR_VAR)
            map_put(g->arena, &inputs_of, e, e);
        if (e->kind != EXPR_CALL || !call_arg(e, 0))
            continue;
        g->has_filters |= e->op == OP(Conv) || e->op == OP(STFT) || e->op == OP(DFT);
        const Expr *first = map_get(&inputs_of, e->args[0]);
        const Expr *second = call_arg(e, 1) ? map_get(&inputs_of, e->args[1]) : NULL;
        if (first && (e->op->fusion == FUSE_VIEW || e->op == OP(Cast) || e->op == OP(Transpose) ||
                      e->op == OP(Expand) || e->op == OP(Identity)))
            map_put(g->arena, &inputs_of, e, (void *)first);
        if (e->op == OP(Equal) && (first || second) &&
            !map_get(&g->compared, first ? first : second))
            map_put(g->arena, &g->compared, first ? first : second, e->args[first ? 1 : 0]);
        if (second && indexed_axis(e) >= 0) {
            /* An axis of unknown size has at least its first row. */
            int rows = (int)MIN(MAX(e->args[0]->type.shape.dims[indexed_axis(e)], 1), INT32_MAX);
            int before = map_get_int(&g->table_rows, second);
            map_put_int(g->arena, &g->table_rows, second, before ? MIN(before, rows) : rows);
        }
    }
}

static SizeRole role_in_image(const Shape *shape, int axis)
{
    int64_t last = shape->dims[shape->rank - 1];
    bool channels_last = last >= 1 && last <= 4;
    return axis == shape->rank - 3 && !channels_last ? SIZE_CHANNELS : SIZE_SIDE;
}

static SizeRole role_of(const Guesser *g, const Port *port, int axis)
{
    const Type *type = innermost_type(&port->type);
    const Shape *shape = &type->shape;
    const char *name = dim_name(g, shape->dims[axis]);
    int rank = shape->rank;
    bool is_last = axis == rank - 1;
    bool is_signal = dtype_in(type->dtype, FLOAT_TYPES | DT_SET(DT_U8) | DT_SET(DT_I16));
    if (MENTIONS(name, "batch") || rank > 5)
        return SIZE_BATCH;
    if (MENTIONS(name, "height", "width"))
        return SIZE_SIDE;
    if (MENTIONS(name, "channel"))
        return SIZE_CHANNELS;
    if (axis == 0 && !MENTIONS(name, "seq", "token", "time", "frame", "len") &&
        (rank > 1 || MENTIONS(port->name, "len")))
        return SIZE_BATCH;
    if (is_mask(port) && g->guesses.fresh)
        return is_last ? SIZE_MASK : SIZE_LENGTH;
    if (is_cache(port) || MENTIONS(name, "past"))
        return axis == 1 && rank == 5 ? SIZE_BATCH : SIZE_PAST;
    if (MENTIONS(name, "seq", "token") && rank > 2)
        return SIZE_LENGTH;
    if ((is_signal && (rank == 4 || (rank == 3 && shape->dims[0] == 3))) ||
        (is_mask(port) && rank > 2))
        return role_in_image(shape, axis);
    if (is_signal && rank == 5 && axis == 1)
        return SIZE_CHANNELS;
    if (is_signal && is_last && (rank <= 2 || shape->dims[rank - 2] == 1) &&
        (g->has_filters || g->has_rate || MENTIONS(port->name, "audio", "wav", "speech")))
        return SIZE_SAMPLES;
    /* A recurrent state is [layers, batch, width]. */
    bool is_state = rank == 3 && axis == 1 && shape->dims[0] > 1 && shape->dims[2] > 0;
    return is_state || (!name && MENTIONS(port->name, "state") && shape->dims[0] > 0) ? SIZE_BATCH
                                                                                      : SIZE_LENGTH;
}

/* Dimensions share a Size by their name. Without one, all batches do, and all caches' lengths. */
static Size *size_for(Guesser *g, int64_t dim, SizeRole role, int axis)
{
    const char *key = dim_name(g, dim);
    if (!key && (role == SIZE_BATCH || role == SIZE_PAST))
        key = arena_printf(g->arena, "%d", role == SIZE_BATCH ? -1 : axis);
    Size *size = key ? dict_get(&g->shared, key) : NULL;
    if (size)
        return size;
    int64_t usual = role == SIZE_SAMPLES && g->has_rate ? STREAMED_SAMPLES : usual_sizes[role];
    size = ARENA_NEW(g->arena, Size, 1);
    *size = (Size){role, usual, role == SIZE_MASK ? UNKNOWN_DIM : usual};
    if (key)
        dict_put(g->arena, &g->shared, key, size);
    vec_push(g->arena, &g->guesses.sizes, size);
    return size;
}

static void guess_sizes(Guesser *g, Guess *guess)
{
    const Port *port = guess->example.port;
    const Shape *declared = &innermost_type(&port->type)->shape;
    int64_t *dims = guess->example.shape.dims;
    for (int axis = 0; axis < declared->rank; axis++) {
        bool is_open = declared->dims[axis] < 0;
        SizeRole role = is_open ? role_of(g, port, axis) : SIZE_BATCH;
        if (dims[axis] < 0)
            guess->sizes[axis] = size_for(g, dims[axis], role, axis);
        if (!g->guesses.past && role == SIZE_PAST)
            g->guesses.past = &dims[axis];
        bool counts_ids = axis == 1 && dtype_in(port->type.dtype, INDEX_TYPES);
        if (!g->guesses.fresh && !is_mask(port) &&
            (role == SIZE_LENGTH || role == SIZE_SAMPLES || counts_ids))
            g->guesses.fresh = &dims[axis];
    }
}

static void fill_with(Guess *guess, Fill fill, double low, double high)
{
    guess->fill = fill;
    guess->example.low = low;
    guess->example.high = high;
    guess->example.counts = fill == FILL_POSITIONS;
}

static void guess_integers(const Guesser *g, Guess *guess)
{
    const Port *port = guess->example.port;
    const char *name = port->name;
    int rows = map_get_int(&g->table_rows, port->value), rank = guess->example.shape.rank;
    const Expr *compared = g->may_quote ? map_get(&g->compared, port->value) : NULL;
    double wanted;
    if (MENTIONS(name, "position", "pos_id"))
        fill_with(guess, FILL_POSITIONS, 0, rows ? rows - 1 : INT32_MAX);
    else if (MENTIONS(name, "type", "segment"))
        fill_with(guess, FILL_FIXED, 0, 0);
    else if (rows) /* the first few ids tend to be special */
        fill_with(guess, FILL_FIXED, MIN(rows / 2, 3), MIN(rows - 1, LARGEST_ID));
    else if (rank <= 2 && MENTIONS(name, "seqlens_k"))
        guess->fill = FILL_LAST_POSITION;
    else if (rank <= 1 && MENTIONS(name, "len"))
        guess->fill = MENTIONS(name, "past") ? FILL_PAST_LENGTH : FILL_TOTAL_LENGTH;
    else if (compared && shape_count(&port->type.shape) == 1 && is_known_scalar(compared, &wanted))
        fill_with(guess, FILL_FIXED, wanted, wanted);
    else if (port->type.dtype == DT_U8 && rank >= 3)
        fill_with(guess, FILL_FIXED, 0, UINT8_MAX);
}

/* 1 suits a mask, a flag, a factor, and an integer of which nothing is known. */
static void guess_values(const Guesser *g, Guess *guess)
{
    const Port *port = guess->example.port;
    DType dtype = innermost_type(&port->type)->dtype;
    fill_with(guess, FILL_FIXED, 1, 1);
    if (is_rate(port))
        fill_with(guess, FILL_FIXED, SAMPLE_RATE, SAMPLE_RATE);
    else if (is_mask(port) || dtype == DT_BOOL)
        return;
    else if (dtype_in(dtype, INTEGER_TYPES))
        guess_integers(g, guess);
    else if (guess->example.shape.rank > 1 || !MENTIONS(port->name, "scale", "speed", "temp"))
        guess->example.low = guess->example.shape.rank == 0;
}

Guesses guess_inputs(Arena *arena, const Model *model, const NamedShape *given, int count,
                     bool may_quote)
{
    Guesser g = {arena, model_module(model), may_quote};
    study_graph(&g);
    for (int i = 0; i < g.module->inputs.count; i++) {
        const Port *port = &g.module->inputs.items[i];
        if (is_constant(port->value))
            continue;
        const Type *item = innermost_type(&port->type);
        Shape shape =
            item == &port->type ? input_shape_among(model, port, given, count) : item->shape;
        vec_push(arena, &g.guesses.inputs,
                 (Guess){{port, shape.rank == UNKNOWN_RANK ? SHAPE(1) : shape}});
        g.has_rate |= is_rate(port);
    }
    /* Masks come last, since they follow the others. */
    for (int masks = 0; masks < 2; masks++)
        for (int i = 0; i < g.guesses.inputs.count; i++) {
            Guess *guess = &g.guesses.inputs.items[i];
            if (is_mask(guess->example.port) != masks)
                continue;
            guess_sizes(&g, guess);
            guess_values(&g, guess);
        }
    guesses_apply(&g.guesses);
    return g.guesses;
}

static void apply_sizes(Guesses *guesses, int64_t total)
{
    for (int i = 0; i < guesses->inputs.count; i++) {
        Guess *guess = &guesses->inputs.items[i];
        for (int axis = 0; axis < guess->example.shape.rank; axis++) {
            const Size *size = guess->sizes[axis];
            if (size)
                guess->example.shape.dims[axis] = size->value < 0 ? total : size->value;
        }
    }
}

void guesses_apply(Guesses *guesses)
{
    apply_sizes(guesses, 0);
    int64_t past = guesses->past ? *guesses->past : 0;
    int64_t total = past + (guesses->fresh ? *guesses->fresh : 1);
    apply_sizes(guesses, total);
    for (int i = 0; i < guesses->inputs.count; i++) {
        Fill fill = guesses->inputs.items[i].fill;
        Example *example = &guesses->inputs.items[i].example;
        if (fill == FILL_POSITIONS)
            example->low = MIN((double)past, example->high);
        else if (fill != FILL_FIXED)
            example->low = example->high =
                (double)(fill == FILL_PAST_LENGTH ? past : total - (fill == FILL_LAST_POSITION));
    }
}
