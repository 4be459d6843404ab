/* Joins chains of channels-last convolutions and pools, with the element-wise groups around them,
 * where the images between them would not fit the cache. A chain is then run a band of lines at a
 * time, and those images never exist whole. It comes after `fuse`. */
#include "runtime/passes/bands.h"

#include "ir/ops/nn/channels_last.h"
#include "runtime/cpu/cpu.h"
#include "runtime/passes/pipeline.h"

enum {
    AMPLE_FLOATS = 100000, /* of the image between two layers, whatever the cache */
    REPEATED_SHARE = 3,    /* threads may compute one line in this many twice */
    LEAST_PIXELS = 128, /* of one image: fewer would not pay for fetching the weights each time */
    MOST_WEIGHTS = 1 << 17, /* of one layer: they are read for every band */
    MOST_WINDOWS = MAX_BAND_LAYERS - 1,
};

/* A lone Call, or a Fused one. */
typedef struct {
    bool is_valid;
    int windows, convolutions;
    const Expr *first_window;
} Link;

bool is_left_to_winograd(const Window *window)
{
    enum { LEAST_CHANNELS = 8 };
    for (int i = 0; i < window->rank; i++) {
        const WindowAxis *axis = &window->axes[i];
        if (axis->kernel != (i + 2 < window->rank ? 1 : 3) || axis->stride != 1 ||
            axis->dilation != 1)
            return false;
    }
    return window->rank >= 2 && window->in_channels / window->groups >= LEAST_CHANNELS;
}

static bool suits_bands(const Expr *call)
{
    if (call->op == OP(MaxPoolChannelsLast) || call->op == OP(AveragePoolChannelsLast))
        return true;
    if (call->op != OP(ConvChannelsLast) || !is_constant(call->args[1]) ||
        shape_count(&call->args[1]->type.shape) > MOST_WEIGHTS)
        return false;
    Window window = window_in_any_layout(call);
    return !is_left_to_winograd(&window);
}

static Link link_of(Rewriter *r, Expr *e)
{
    const PassContext *context = r->context;
    int rank = e->type.shape.rank;
    Link link = {e->kind == EXPR_CALL && e->type.dtype == DT_F32 && (rank == 3 || rank == 4)};
    ExprList calls = {&e, 1};
    if (link.is_valid && e->op == OP(Fused))
        calls = ir_walk(r->scratch, function_body(e->args[0]), 0).order;
    for (int i = 0; link.is_valid && i < calls.count; i++) {
        const Expr *call = calls.items[i];
        if (call->kind != EXPR_CALL ||
            (call->op->fusion == FUSE_ELEMENTWISE && context->target->can_fuse(call)))
            continue;
        link.is_valid = suits_bands(call);
        link.convolutions += call->op == OP(ConvChannelsLast);
        if (link.windows++ == 0)
            link.first_window = call;
    }
    return link;
}

/* The argument that the window operator of a link reads, if the link has no other use for it. */
static Expr *image_of(Rewriter *r, Expr *e, const Expr *window)
{
    if (window == e)
        return e->args[0];
    Expr *function = e->args[0];
    Walk walk = ir_walk(r->scratch, function_body(function), 0);
    if (walk.uses.items[walk_place(&walk, window->args[0])] > 1)
        return NULL;
    for (int i = 0; i < function_param_count(function); i++)
        if (function->args[i] == window->args[0])
            return e->args[i + 1];
    return NULL;
}

/* Threads that share an image each compute the lines that their windows have in common. */
static bool pays(const Expr *image, const Expr *window_call, int64_t threads)
{
    Window window = window_in_any_layout(window_call);
    const WindowAxis *down = &window.axes[0];
    int64_t cuts = (threads - 1) / MAX(window.batch, 1);
    /* A smaller image pays if threads share it, as bands also keep it on one core. */
    size_t least = MIN(l2_floats(0.75), AMPLE_FLOATS) / (cuts > 0 ? 5 : 1);
    return (size_t)shape_count(&image->type.shape) >= least &&
           window_output_size(&window) >= LEAST_PIXELS && down->output > 2 * cuts &&
           cuts * (window_extent(down) - down->stride) <= down->input / REPEATED_SHARE;
}

typedef struct {
    Rewriter *r;
    ExprList params, args;
    Map inner; /* from an argument to what stands for it in the new Function */
} Joiner;

static Expr *bring_inside(Joiner *j, Expr *e)
{
    Builder *b = j->r->b;
    Arena *scratch = j->r->scratch;
    Expr **args = arena_copy(scratch, e->args, (size_t)e->arg_count, sizeof(Expr *));
    for (int i = 0; i < e->arg_count; i++) {
        Expr *outer = args[i];
        if (!outer || outer->kind == EXPR_FUNCTION || (is_constant(outer) && e->op != OP(Fused)))
            continue;
        if (!map_get(&j->inner, outer)) {
            vec_push(scratch, &j->args, outer);
            vec_push(scratch, &j->params, ir_var(b, outer->name, &outer->type));
            map_put(scratch, &j->inner, outer, j->params.items[j->params.count - 1]);
        }
        args[i] = map_get(&j->inner, outer);
    }
    return e->op == OP(Fused) ? ir_inline(b, args[0], args + 1) : ir_with_args(b, e, args);
}

static Expr *join(Rewriter *r, Expr *producer, Expr *consumer)
{
    Joiner j = {r};
    vec_push(r->scratch, &j.args, NULL); /* for the Function */
    map_put(r->scratch, &j.inner, producer, bring_inside(&j, producer));
    Expr *body = bring_inside(&j, consumer);
    j.args.items[0] = ir_function(r->b, j.params.items, j.params.count, &body, 1);
    return ir_call(r->b, OP(Fused), NULL, j.args.items, j.args.count, 1);
}

static Expr *join_chains(Rewriter *r, Expr *e)
{
    Link consumer = link_of(r, e);
    if (!consumer.is_valid || consumer.windows != 1)
        return e;
    Expr *image = image_of(r, e, consumer.first_window);
    if (!image || rewrite_uses(r, image) > 1 ||
        !pays(image, consumer.first_window, ((PassContext *)r->context)->target->threads))
        return e;
    Link producer = link_of(r, image);
    if (!producer.is_valid || producer.windows == MOST_WINDOWS ||
        producer.convolutions + consumer.convolutions == 0)
        return e;
    return join(r, image, e);
}

static Expr *run_bands(PassContext *context, Expr *function)
{
    Arena *scratch = arena_child(context->b->arena);
    Walk walk = ir_walk(scratch, function, WALK_FUNCTIONS);
    bool has_convolutions = false;
    for (int i = 0; i < walk.order.count; i++)
        has_convolutions |= is_call(walk.order.items[i], OP(ConvChannelsLast));
    arena_free(scratch);
    return has_convolutions ? ir_rewrite(context->b, &context->walk, join_chains, context)
                            : function;
}

const Pass pass_bands = {.name = "bands", .level = 3, .run = run_bands};
