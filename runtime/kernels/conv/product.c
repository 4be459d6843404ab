/* Convolution on the driver of matrix products: in place if it is pointwise, and otherwise on
 * windows that are gathered, which lets its weights have any format. */
#include "runtime/cpu/controls.h"
#include "runtime/kernels/conv/phase.h"

static bool is_pointwise(const Conv *conv)
{
    return conv->groups == 1 && slide_is_identity(&conv->axes[SLIDE_DEPTH]) &&
           slide_is_identity(&conv->axes[SLIDE_HEIGHT]) &&
           slide_is_identity(&conv->axes[SLIDE_WIDTH]);
}

bool conv_suits_panels(const Conv *conv)
{
    return conv->method == CONV_DIRECT &&
           (is_pointwise(conv) || (conv->groups == 1 && !conv->transposed &&
                                   slide_is_identity(&conv->axes[SLIDE_DEPTH])));
}

Factor conv_factor(const Conv *conv)
{
    size_t taps = SLIDE_PRODUCT(conv->axes, taps), k = taps * conv->in_channels;
    size_t n = conv->out_channels;
    return conv->transposed ? (Factor){k, n, k, n, 1} : (Factor){k, n, conv->in_channels, taps, k};
}

bool conv_runs_as_product(const Conv *conv, const Panels *weights)
{
    return conv->method == CONV_DIRECT &&
           (is_pointwise(conv) || weights->format != FORMAT_FLOAT32 || weights->is_turned);
}

static Gemm product_of(const Conv *conv, const ConvRun *run, Windows *windows)
{
    size_t bytes = conv->in_channels * sizeof(float);
    *windows = (Windows){conv->axes[SLIDE_HEIGHT], conv->axes[SLIDE_WIDTH], bytes, bytes};
    return (Gemm){.m = conv->batch * SLIDE_PRODUCT(conv->axes, output),
                  .n = conv->out_channels,
                  .k = SLIDE_PRODUCT(conv->axes, taps) * conv->in_channels,
                  .a = run->x,
                  .a_stride = conv->in_channels,
                  .b = run->weights,
                  .c = run->y,
                  .c_stride = conv->out_channels,
                  .epilogue = run->epilogue,
                  .epilogue_row = run->epilogue_row,
                  .windows = is_pointwise(conv) ? NULL : windows,
                  .scratch = run->scratch,
                  .scratch_stride = run->scratch_stride,
                  .upcoming = run->upcoming,
                  .upcoming_bytes = run->upcoming_bytes};
}

size_t product_scratch_bytes(const Conv *conv, const Panels *weights)
{
    Windows windows;
    Gemm g = product_of(conv, &(ConvRun){.weights = *weights}, &windows);
    return gemm_scratch_bytes(&g);
}

void product_run(const Conv *conv, const ConvRun *run)
{
    Windows windows;
    Gemm g = product_of(conv, run, &windows);
    if (run->scratch_stride) {
        gemm(&g);
        return;
    }
    FloatMode saved = cpu_set_flush(true);
    gemm_part(&g, 0, g.m, 0, g.n);
    cpu_restore(saved);
}
