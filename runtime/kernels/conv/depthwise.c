/* Deals the lines of a depthwise convolution to the workers. */
#include "runtime/kernels/conv/depthwise.h"

#include "runtime/kernels/conv/phase.h"

enum { TASKS_PER_WORKER = 4, TASK_PIXELS = 256 };
enum { MOST_TAPS = 1 << 18 }; /* as the kernels cannot stop within a window */

typedef struct Depthwise {
    const Phase *p;
    size_t task_pixels, task_channels, across;
} Depthwise;

bool depthwise_suits(const Conv *conv)
{
    size_t width = conv->in_channels;
    return conv->groups > 1 && width == conv->out_channels && width < gemm_kernels()->lanes &&
           (width & (width - 1)) == 0 && slide_is_identity(&conv->axes[SLIDE_DEPTH]) &&
           SLIDE_PRODUCT(conv->axes, taps) <= MOST_TAPS;
}

static void depthwise_task(void *context, size_t index, size_t worker)
{
    (void)worker;
    const Depthwise *d = context;
    const Phase *p = d->p;
    const Slide *down = &p->axes[SLIDE_HEIGHT], *across = &p->axes[SLIDE_WIDTH];
    size_t channels = p->groups * p->in_channels, first = index / d->across * d->task_pixels;
    size_t channel = index % d->across * d->task_channels;
    size_t left = size_min(d->task_pixels, phase_pixels(p) - first);
    for (Pixel next = output_pixel(p->axes, first); left > 0 && !stop_due(1);) {
        size_t count = size_min(left, across->output - next.at[SLIDE_WIDTH]);
        size_t lines = size_min(left / count, down->output - next.at[SLIDE_HEIGHT]);
        DepthwiseArea area = {
            .line_count = count == across->output ? even_block(lines, DEPTHWISE_LINES, 1) : 1,
            .channels = channels,
            .x_pitch = down->dilation * across->input * channels,
            .line_pixels = p->y_pitch[SLIDE_HEIGHT],
            .group_width = p->in_channels,
            .window = SLIDE_PRODUCT(p->axes, taps) * p->in_channels,
            .across = *across,
            .first = next.at[SLIDE_WIDTH],
            .first_line = phase_outputs(p, &next, count),
            .epilogue = p->run.epilogue,
        };
        area.first_line.data += channel;
        area.first_line.column = channel;
        area.first_line.columns = size_min(d->task_channels, channels - channel);
        for (size_t i = 0; i < area.line_count; i++, left -= count) {
            TapRange taps = slide_taps(down, next.at[SLIDE_HEIGHT]);
            size_t line = input_line(p->axes, next.image, next.at[SLIDE_DEPTH], taps.input);
            area.lines[i] = (DepthwiseLine){
                p->run.x + line * channels + channel, taps.count,
                p->packed + taps.first * across->taps * p->in_channels * channels + channel};
            pixel_advance(&next, p->axes, count);
        }
        depthwise_kernels()->run(&area);
    }
}

void depthwise_run(const Phase *p)
{
    size_t pixels = phase_pixels(p), width = p->axes[SLIDE_WIDTH].output;
    size_t vectors = divide_up(p->groups * p->in_channels, gemm_kernels()->lanes);
    size_t window = SLIDE_PRODUCT(p->axes, taps) * p->in_channels;
    size_t workers = phase_workers(p, 2.0 * (double)(pixels * vectors) * (double)window);
    size_t channels = p->groups * p->in_channels;
    Depthwise d = {p, pixels, channels, 1};
    /* As a matrix product divides its result, so that the input is in the right core's cache. */
    if (pixels <= channels) {
        d.task_channels = round_up(divide_up(channels, workers), gemm_kernels()->panel);
        d.across = divide_up(channels, d.task_channels);
    }
    if (d.across < workers) {
        size_t share = size_max(size_min(pixels / workers / TASK_PIXELS, TASKS_PER_WORKER), 1);
        size_t down = divide_up(workers, d.across) * share;
        d.task_pixels = round_up(divide_up(pixels, down), size_min(width, TASK_PIXELS));
    }
    phase_for(workers, divide_up(pixels, d.task_pixels) * d.across, depthwise_task, &d);
}
