/* Convolution into so few channels that they would leave most of a vector idle. Each input pixel
 * is multiplied by the weights of all taps at once, and each output then sums one of those
 * products from every pixel of its window. */
#include <string.h>

#include "runtime/kernels/conv/phase.h"

enum { AREA_FLOATS = 96 << 10, AREA_HEIGHT = 32, QUAD = 4 };

typedef float Quad __attribute__((vector_size(QUAD * sizeof(float))));

typedef struct Thin {
    const Phase *p;
    size_t columns;       /* of the products: [tap][channel] */
    size_t height, width; /* of the outputs that a task takes */
    size_t down, across;
    size_t line_floats, area_pixels;
} Thin;

static size_t reach(const Slide *s)
{
    return (size_max(s->taps, 1) - 1) * s->dilation;
}

static Thin thin_layout(const Phase *p)
{
    const Slide *down = &p->axes[SLIDE_HEIGHT], *across = &p->axes[SLIDE_WIDTH];
    Thin t = {p, down->taps * across->taps * p->out_channels};
    t.height = even_block(down->output, AREA_HEIGHT, 1);
    size_t lines = size_max(size_min(t.height + reach(down), down->input), 1);
    t.width = even_block(across->output, AREA_FLOATS / lines / size_max(t.columns, AREA_HEIGHT), 1);
    t.down = divide_up(down->output, t.height);
    t.across = divide_up(across->output, t.width);
    t.line_floats = size_min(t.width + reach(across), across->input) * t.columns;
    t.area_pixels = lines * size_min(t.width + reach(across), across->input);
    return t;
}

double thin_cost(const Phase *p)
{
    Thin t = thin_layout(p);
    double images = (double)(p->batch * p->axes[SLIDE_DEPTH].output);
    double products = images * (double)(t.down * t.across) * (double)t.area_pixels;
    size_t sums = SLIDE_PRODUCT(p->axes, taps) * divide_up(p->out_channels, QUAD);
    return products * (double)(p->in_channels * divide_up(t.columns, gemm_kernels()->lanes)) +
           (double)phase_pixels(p) * (double)(4 * sums + 20);
}

/* Enough for any phase or band that is no larger, whatever the shape of its areas. */
size_t thin_scratch_bytes(const Phase *p)
{
    const Slide *down = &p->axes[SLIDE_HEIGHT], *across = &p->axes[SLIDE_WIDTH];
    size_t lines = size_min(AREA_HEIGHT + reach(down), down->input);
    size_t margin = lines * size_min(reach(across) + 1, across->input) * thin_layout(p).columns;
    return round_up(AREA_FLOATS + margin + QUAD, 16) * sizeof(float);
}

/* The inputs under `count` outputs, as if they were one window. */
static TapRange inputs_under(const Slide *s, size_t first, size_t count)
{
    return slide_taps(&(Slide){s->input, s->output, count + reach(s), 1, 1, s->pad}, first);
}

/* `products` starts with those of the input at (top, left). */
static void sum_line(const Thin *t, const float *products, size_t top, size_t left,
                     const Pixel *first, const Block *out)
{
    const Slide down = t->p->axes[SLIDE_HEIGHT], across = t->p->axes[SLIDE_WIDTH];
    const size_t channels = out->columns, tap_step = across.dilation * t->columns + channels;
    const size_t line_step = down.dilation * t->line_floats + across.taps * channels;
    TapRange lines = slide_taps(&down, first->at[SLIDE_HEIGHT]);
    size_t line = (lines.input - top) * t->line_floats + lines.first * across.taps * channels;
    for (size_t i = 0; i < out->rows; i++) {
        TapRange taps = slide_taps(&across, first->at[SLIDE_WIDTH] + i);
        size_t corner = line + (taps.input - left) * t->columns + taps.first * channels;
        for (size_t c = 0; c < channels; c += QUAD) {
            Quad sum = {0}, term;
            for (size_t j = 0; j < lines.count; j++) {
                for (size_t k = 0; k < taps.count; k++) {
                    memcpy(&term, products + corner + j * line_step + k * tap_step + c,
                           sizeof term);
                    sum += term;
                }
            }
            for (size_t lane = 0; lane < QUAD; lane++)
                if (c + lane < channels)
                    out->data[i * out->stride + c + lane] = sum[lane];
        }
    }
}

static void thin_task(void *context, size_t index, size_t worker)
{
    const Thin *t = context;
    const Phase *p = t->p;
    const Slide *down = &p->axes[SLIDE_HEIGHT], *across = &p->axes[SLIDE_WIDTH];
    size_t plane = index / t->across / t->down, depth = p->axes[SLIDE_DEPTH].output;
    size_t top = index / t->across % t->down * t->height, left = index % t->across * t->width;
    size_t height = size_min(t->height, down->output - top);
    size_t width = size_min(t->width, across->output - left);
    Pixel first = {plane / depth, {plane % depth, top, left}};
    TapRange rows = inputs_under(down, top, height), columns = inputs_under(across, left, width);
    float *products = phase_scratch(p, worker);
    for (size_t i = 0; i < rows.count && columns.count * t->columns > 0; i++) {
        size_t pixel = input_line(p->axes, first.image, plane % depth, rows.input + i);
        Gemm g = {.m = columns.count,
                  .n = t->columns,
                  .k = p->in_channels,
                  .a = p->run.x + (pixel + columns.input) * p->in_channels,
                  .a_stride = p->in_channels,
                  .packed = p->run.packed,
                  .c = products + i * t->line_floats,
                  .c_stride = t->columns};
        gemm_part(&g, 0, g.m, 0, g.n);
    }
    for (size_t i = 0; i < height; i++, first.at[SLIDE_HEIGHT]++) {
        Block out = phase_outputs(p, &first, width);
        sum_line(t, products, rows.input, columns.input, &first, &out);
        if (p->run.epilogue)
            epilogue_apply(p->run.epilogue, &out);
    }
}

void thin_run(const Phase *p)
{
    Thin t = thin_layout(p);
    phase_for(phase_workers(p, thin_cost(p)),
              p->batch * p->axes[SLIDE_DEPTH].output * t.down * t.across, thin_task, &t);
}
