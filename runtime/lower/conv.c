/* Conv and ConvTranspose, in either layout. */
#include "runtime/kernels/conv/conv.h"

#include "ir/overlay/overlay.h"
#include "runtime/lower/images.h"
#include "runtime/lower/panels.h"

enum { MIXING_LEVEL = 3 };
enum { OPERAND_X, OPERAND_Y, OPERAND_SCRATCH, OPERAND_WEIGHTS, OPERAND_PACKED, OPERAND_OVERLAY };

typedef struct {
    Conv conv;
    Panels weights;   /* without cells if they come with each run */
    const Tail *tail; /* or NULL */
    const size_t *scratch_stride;
    const Upcoming *upcoming;
} ConvParams;

static void pack_weights(const void *params, const Tensor *original, void *packed)
{
    conv_pack(params, original->data, packed);
}

static void unpack_weights(const void *params, const void *packed, Tensor *original)
{
    conv_unpack(params, packed, original->data);
}

static Packing packing_of(const ConvFilter *filter)
{
    return (Packing){pack_weights, unpack_weights, filter, sizeof *filter,
                     conv_packed_count(filter) * sizeof(float)};
}

static const void *packed_for_run(const Conv *conv, void *const *operands)
{
    ConvFilter filter = conv_filter(conv);
    Packing packing = packing_of(&filter);
    const void *kept =
        overlay_packed(operands[OPERAND_OVERLAY], operands[OPERAND_WEIGHTS], &packing);
    if (!kept)
        conv_pack(&filter, operands[OPERAND_WEIGHTS], operands[OPERAND_PACKED]);
    return kept ? kept : operands[OPERAND_PACKED];
}

static void conv_step(const void *params, void *const *operands)
{
    const ConvParams *p = params;
    BoundTail bound;
    ConvRun run = {.x = operands[OPERAND_X],
                   .weights = p->weights,
                   .y = operands[OPERAND_Y],
                   .epilogue = p->tail ? tail_bind(p->tail, operands, 0, &bound) : NULL,
                   .scratch = operands[OPERAND_SCRATCH],
                   .scratch_stride = *p->scratch_stride,
                   .upcoming = p->upcoming->data,
                   .upcoming_bytes = p->upcoming->bytes};
    if (!run.weights.cells)
        run.weights.cells = packed_for_run(&p->conv, operands);
    conv_run(&p->conv, &run);
}

Panels lower_conv_weights(Lowering *l, const Expr *call, const Conv *conv)
{
    if (conv_suits_panels(conv))
        return lower_panels(l, call->args[1], conv_factor(conv),
                            conv->batch * SLIDE_PRODUCT(conv->axes, output));
    ConvFilter filter = conv_filter(conv);
    Packing packing = packing_of(&filter);
    return (Panels){lower_packed(l, call->args[1]->weight, &packing)};
}

Conv conv_of_call(const Expr *call, int level)
{
    Window window = window_in_any_layout(call);
    size_t inputs = (size_t)(window.in_channels / window.groups);
    size_t outputs = (size_t)(window.out_channels / window.groups);
    Conv conv = {(size_t)window.batch, (size_t)window.groups, inputs, outputs,
                 .transposed = channels_last_op(call->op)->original == OP(ConvTranspose)};
    window_slides(&window, conv.axes);
    if (conv.transposed) {
        conv.in_channels = outputs;
        conv.out_channels = inputs;
        for (int i = 0; i < SLIDE_AXES; i++) {
            Slide forward = conv.axes[i];
            conv.axes[i].input = forward.output;
            conv.axes[i].output = forward.input;
        }
    }
    conv.method = conv_choose(&conv, level < MIXING_LEVEL           ? CONV_THIN
                                     : is_left_to_winograd(&window) ? CONV_WINOGRAD_4
                                                                    : CONV_MERGED);
    return conv;
}

static bool lower_conv(Lowering *l, const Group *group)
{
    const Expr *call = group->call, *weights = call->args[1];
    if (!suits_window_kernels(call))
        return false;
    if (is_band_chain(group))
        return lower_bands(l, group);
    bool is_last = has_channels_last(call);
    Tail *tail = NULL;
    if (group->tail_count > 0) {
        tail = is_last ? tail_compile(l, group, 0, call->type.shape.rank - 1)
                       : tail_compile(l, group, 1, 2);
        if (!tail)
            return false;
    }
    ConvParams *p = ARENA_NEW(lower_arena(l), ConvParams, 1);
    *p = (ConvParams){conv_of_call(call, lower_opt_level(l)), .tail = is_last ? tail : NULL};
    if (is_constant(weights))
        p->weights = lower_conv_weights(l, call, &p->conv);
    p->upcoming = lower_upcoming(l);

    Buffer *x = image_input(l, call, 0), *y = image_output(l, call);
    lower_step(l,
               p->weights.format == FORMAT_ROUNDED ? "conv_fast" : conv_method_name(p->conv.method),
               conv_step, p, conv_flops(&p->conv));
    step_reads(l, x);
    step_writes(l, y);
    step_workspace(l, conv_scratch_bytes(&p->conv, &p->weights), &p->scratch_stride);
    if (!p->weights.cells) {
        ConvFilter filter = conv_filter(&p->conv);
        step_reads(l, lower_input(l, weights));
        step_scratch(l, conv_packed_count(&filter) * sizeof(float));
        step_reads(l, lower_overlay(l));
    }
    if (p->tail)
        tail_attach(l, tail, y);
    if (p->tail && conv_may_overwrite_residual(&p->conv, &p->weights))
        tail_may_overwrite_residual(l, tail, y);
    image_finish(l, call, y, tail);
    return true;
}

#define DEFINE_CONV(id) DEFINE_LOWERING(id, .lower = lower_conv, .can_fuse = suits_window_kernels)

DEFINE_CONV(Conv);
DEFINE_CONV(ConvChannelsLast);
DEFINE_CONV(ConvTranspose);
DEFINE_CONV(ConvTransposeChannelsLast);
