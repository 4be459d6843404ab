/* Deals the lines of a depthwise convolution to the workers. */
#include "runtime/kernels/conv/depthwise.h"

#include "runtime/kernels/conv/phase.h"

enum { TASKS_PER_WORKER = 4 };

typedef struct Depthwise {
    const Phase *p;
    size_t task_pixels;
} Depthwise;

bool depthwise_suits(const Conv *conv)
{
    size_t width = conv->in_channels;
    return conv->groups > 1 && width == conv->out_channels && width < gemm_kernels()->lanes &&
           (width & (width - 1)) == 0 && slide_is_identity(&conv->axes[SLIDE_DEPTH]);
}

static void depthwise_task(void *context, size_t index, size_t worker)
{
    (void)worker;
    const Depthwise *d = context;
    const Phase *p = d->p;
    const Slide *down = &p->axes[SLIDE_HEIGHT], *across = &p->axes[SLIDE_WIDTH];
    size_t channels = p->groups * p->in_channels, first = index * d->task_pixels;
    size_t left = size_min(d->task_pixels, phase_pixels(p) - first);
    for (Pixel next = output_pixel(p->axes, first); left > 0;) {
        size_t count = size_min(left, across->output - next.at[SLIDE_WIDTH]);
        TapRange lines = slide_taps(down, next.at[SLIDE_HEIGHT]);
        DepthwiseLine line = {
            .x = p->run.x + input_line(p->axes, next.image, 0, lines.input) * channels,
            .lines = lines.count,
            .x_step = down->dilation * across->input * channels,
            .weights = p->run.packed + lines.first * across->taps * p->in_channels * channels,
            .group_width = p->in_channels,
            .across = *across,
            .first = next.at[SLIDE_WIDTH],
            .out = phase_outputs(p, &next, count),
            .epilogue = p->run.epilogue,
        };
        depthwise_kernels()->line(&line);
        pixel_advance(&next, p->axes, count);
        left -= count;
    }
}

void depthwise_run(const Phase *p)
{
    size_t pixels = phase_pixels(p), width = p->axes[SLIDE_WIDTH].output;
    size_t vectors = divide_up(p->groups * p->in_channels, gemm_kernels()->lanes);
    size_t window = SLIDE_PRODUCT(p->axes, taps) * p->in_channels;
    size_t workers = phase_workers(p, 2.0 * (double)(pixels * vectors) * (double)window);
    size_t tasks = workers > 1 ? workers * TASKS_PER_WORKER : 1;
    Depthwise d = {p, round_up(divide_up(pixels, tasks), size_min(width, 512))};
    phase_for(workers, divide_up(pixels, d.task_pixels), depthwise_task, &d);
}
