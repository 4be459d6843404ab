/* Splits a convolution into phases, and chooses the method that runs them. */
#include <assert.h>

#include "runtime/kernels/conv/phase.h"

#include "runtime/cpu/controls.h"

enum { SETUP_WORK = 256 };

size_t phase_workers(const Phase *p, double multiplies)
{
    return p->run.scratch_stride ? pool_shares(multiplies) : 1;
}

void phase_for(size_t workers, size_t count, ParallelTask task, void *context)
{
    if (workers > 1) {
        parallel_for(count, task, context);
        return;
    }
    FloatMode saved = cpu_set_flush(true);
    for (size_t i = 0; i < count && !stop_due(SETUP_WORK); i++)
        task(context, i, 0);
    cpu_restore(saved);
}

static size_t phases_along(const Conv *conv, int axis)
{
    return conv->transposed ? size_min(conv->axes[axis].stride, conv->axes[axis].output) : 1;
}

static size_t phase_count(const Conv *conv)
{
    return phases_along(conv, 0) * phases_along(conv, 1) * phases_along(conv, 2);
}

/* Turns a transposed axis into the ordinary one that gives outputs first, first + stride and so
 * on. Returns the lowest tap that reaches them, or s->taps if none does. */
static size_t untranspose(Slide *s, size_t period, size_t first)
{
    assert(period > 0);
    ptrdiff_t stride = (ptrdiff_t)s->stride, dilation = (ptrdiff_t)s->dilation;
    ptrdiff_t place = (ptrdiff_t)first + s->pad;
    size_t lowest = 0, limit = size_min(period, s->taps);
    while (lowest < limit && (place - (ptrdiff_t)lowest * dilation) % stride != 0)
        lowest++;
    if (lowest == limit)
        lowest = s->taps;
    size_t taps = divide_up(s->taps - lowest, period);
    ptrdiff_t highest = taps ? (ptrdiff_t)(lowest + (taps - 1) * period) : 0;
    *s = (Slide){.input = s->input,
                 .output = divide_up(s->output - first, s->stride),
                 .taps = taps,
                 .stride = 1,
                 .dilation = s->dilation / (s->stride / period),
                 .pad = (highest * dilation - place) / stride};
    return lowest;
}

size_t merged_groups(size_t groups, size_t out_channels)
{
    size_t count = size_max(gemm_kernels()->lanes / out_channels, 1);
    while (groups % count != 0)
        count--;
    return count;
}

static Phase whole_phase(const Conv *conv, const ConvRun *run)
{
    const Slide *axes = conv->axes;
    size_t width = axes[SLIDE_WIDTH].output;
    size_t merged =
        conv->method == CONV_MERGED ? merged_groups(conv->groups, conv->out_channels) : 1;
    return (Phase){conv->batch,
                   conv->groups / merged,
                   conv->in_channels * merged,
                   conv->out_channels * merged,
                   {axes[0], axes[1], axes[2]},
                   *run,
                   run->weights.cells,
                   SLIDE_PRODUCT(axes, output),
                   {axes[SLIDE_HEIGHT].output * width, width, 1},
                   .dense = true};
}

static Phase transposed_phase(const Conv *conv, const ConvRun *run, size_t index)
{
    Phase p = whole_phase(conv, run);
    ConvFilter filter = conv_filter(conv);
    size_t lowest[SLIDE_AXES], first_pixel = 0;
    for (int i = SLIDE_AXES - 1; i >= 0; i--) {
        size_t first = index % phases_along(conv, i);
        index /= phases_along(conv, i);
        first_pixel += first * p.y_pitch[i];
        p.y_pitch[i] *= phases_along(conv, i);
        p.dense &= phases_along(conv, i) == 1;
        lowest[i] = untranspose(&p.axes[i], filter.period[i], first);
    }
    p.run.y += first_pixel * conv->groups * conv->out_channels;
    if (SLIDE_PRODUCT(p.axes, taps) > 0)
        p.packed += conv_tap_class(&filter, lowest).offset;
    return p;
}

/* For sizing and costing: no phase has more taps or outputs than this one. */
static Phase largest_phase(const Conv *conv)
{
    Phase p = whole_phase(conv, &(ConvRun){0});
    ConvFilter filter = conv_filter(conv);
    for (int i = 0; conv->transposed && i < SLIDE_AXES; i++) {
        p.axes[i].pad = 0;
        untranspose(&p.axes[i], filter.period[i], 0);
    }
    return p;
}

static bool winograd_suits(const Conv *conv)
{
    for (int i = SLIDE_HEIGHT; i < SLIDE_AXES; i++)
        if (conv->axes[i].taps != 3 || conv->axes[i].stride != 1 || conv->axes[i].dilation != 1)
            return false;
    return slide_is_identity(&conv->axes[SLIDE_DEPTH]) &&
           (conv->groups == 1 || conv->in_channels % gemm_kernels()->lanes == 0);
}

static size_t winograd_size(ConvMethod method)
{
    return method == CONV_WINOGRAD_4 ? 4 : 2;
}

ConvMethod conv_choose(const Conv *conv, ConvMethod last)
{
    if (depthwise_suits(conv))
        return CONV_DEPTHWISE;
    if (last >= CONV_MERGED && merged_groups(conv->groups, conv->out_channels) > 1)
        return CONV_MERGED;
    Phase whole = whole_phase(conv, &(ConvRun){0});
    size_t vectors = divide_up(conv->out_channels, gemm_kernels()->lanes);
    double least = conv_flops(conv) / 2 / (double)conv->out_channels * (double)vectors;
    if (thin_suits(conv) && thin_cost(&whole) < least)
        return CONV_THIN;
    ConvMethod best = CONV_DIRECT;
    if (!winograd_suits(conv))
        return best;
    Phase p = largest_phase(conv);
    for (ConvMethod method = CONV_WINOGRAD_2; method <= last; method++) {
        double cost = winograd_cost(&p, winograd_size(method));
        if (cost < least) {
            least = cost;
            best = method;
        }
    }
    return best;
}

const char *conv_method_name(ConvMethod method)
{
    static const char *const names[] = {"conv_direct", "conv_depthwise",    "conv_thin",
                                        "conv_merged", "conv_winograd_2x2", "conv_winograd_4x4"};
    return names[method];
}

double conv_flops(const Conv *conv)
{
    size_t pixels =
        conv->transposed ? SLIDE_PRODUCT(conv->axes, input) : SLIDE_PRODUCT(conv->axes, output);
    size_t weights =
        conv->groups * conv->in_channels * conv->out_channels * SLIDE_PRODUCT(conv->axes, taps);
    return 2.0 * (double)(conv->batch * pixels) * (double)weights;
}

bool conv_may_overwrite_residual(const Conv *conv, const Panels *weights)
{
    if (conv_runs_as_product(conv, weights))
        return gemm_writes_once(weights, conv_factor(conv).k);
    if (phase_count(conv) > 1)
        return false;
    Phase p = largest_phase(conv);
    return conv->method >= CONV_WINOGRAD_2 ||
           (conv->method == CONV_DIRECT && direct_writes_once(&p));
}

size_t conv_scratch_bytes(const Conv *conv, const Panels *weights)
{
    if (conv_runs_as_product(conv, weights))
        return size_max(product_scratch_bytes(conv, weights), 64);
    if (conv->method == CONV_DEPTHWISE)
        return 64;
    Phase p = conv->method == CONV_THIN ? whole_phase(conv, &(ConvRun){0}) : largest_phase(conv);
    if (conv->method == CONV_THIN)
        return thin_scratch_bytes(&p);
    if (conv->method >= CONV_WINOGRAD_2)
        return winograd_scratch_bytes(&p, winograd_size(conv->method));
    return direct_scratch_bytes(&p);
}

static void run_phase(const Phase *p, ConvMethod method)
{
    if (method == CONV_DEPTHWISE)
        depthwise_run(p);
    else if (method >= CONV_WINOGRAD_2)
        winograd_run(p, winograd_size(method));
    else
        direct_run(p);
}

static void finish_pixels(void *context, size_t begin, size_t end)
{
    const Phase *whole = context;
    Pixel first = output_pixel(whole->axes, begin);
    Block block = phase_outputs(whole, &first, end - begin);
    epilogue_apply(whole->run.epilogue, &block);
}

void conv_run(const Conv *conv, const ConvRun *run)
{
    if (conv_runs_as_product(conv, &run->weights)) {
        product_run(conv, run);
        return;
    }
    Phase whole = whole_phase(conv, run);
    if (conv->method == CONV_THIN) {
        thin_run(&whole, conv->transposed);
        return;
    }
    if (!conv->transposed) {
        run_phase(&whole, conv->method);
        return;
    }
    /* Residuals, gates and programs take rows that are adjacent, so they wait for the last phase.
     */
    size_t phases = phase_count(conv);
    const Epilogue *e = run->epilogue;
    bool waits = phases > 1 && e && (e->residual || e->gate || e->program);
    for (size_t i = 0; i < phases && !stop_due(SETUP_WORK); i++) {
        Phase p = transposed_phase(conv, run, i);
        if (waits)
            p.run.epilogue = NULL;
        run_phase(&p, conv->method);
    }
    if (waits && !run->scratch_stride)
        finish_pixels(&whole, 0, phase_pixels(&whole));
    else if (waits)
        parallel_ranges(phase_pixels(&whole), conv->groups * conv->out_channels, finish_pixels,
                        &whole);
}
