/* Convolution into so few channels that they would leave most of a vector idle. Each input pixel
 * is multiplied by the weights of all taps at once, and each output then sums one of those
 * products from every pixel that reaches it. A transposed convolution needs no phases for this. */
#include <string.h>

#include "runtime/cpu/cpu.h"
#include "runtime/kernels/conv/phase.h"

enum { AREA_LINES = 24, AREA_WIDTH = 2048, RUN_PIXELS = 128, QUAD = 4 };

typedef float Quad __attribute__((vector_size(QUAD * sizeof(float))));

typedef struct Thin {
    const Phase *p;
    bool transposed;
    size_t columns;       /* of the products: [tap][channel] */
    size_t height, width; /* of the outputs that a task takes */
    size_t down, across;
    size_t lines, line_pixels; /* the most inputs under them */
} Thin;

/* The inputs that reach one output along an axis. They are a dilation apart. */
typedef struct Terms {
    size_t count, input;
    size_t tap; /* of the first */
} Terms;

bool thin_suits(const Conv *conv)
{
    for (int i = SLIDE_HEIGHT; i < SLIDE_AXES; i++)
        if (conv->axes[i].stride > 1 && (!conv->transposed || conv->axes[i].dilation > 1))
            return false;
    return conv->groups == 1 && 2 * conv->out_channels <= gemm_kernels()->lanes &&
           slide_is_identity(&conv->axes[SLIDE_DEPTH]);
}

/* Of the products that a task holds. */
static size_t area_floats(void)
{
    return l2_floats(0.5);
}

static size_t reach(const Slide *s)
{
    return (s->taps - 1) * s->dilation;
}

static size_t most_inputs(const Slide *s, size_t outputs)
{
    return size_min(divide_up(outputs + reach(s), s->stride), s->input);
}

static Thin thin_layout(const Phase *p, bool transposed)
{
    const Slide *down = &p->axes[SLIDE_HEIGHT], *across = &p->axes[SLIDE_WIDTH];
    Thin t = {p, transposed, down->taps * across->taps * p->out_channels};
    t.height = even_block(down->output, AREA_LINES * down->stride, 1);
    t.lines = size_max(most_inputs(down, t.height), 1);
    size_t inputs = size_min(size_max(area_floats() / t.lines / t.columns, 1), AREA_WIDTH);
    t.width = even_block(across->output, inputs * across->stride, 1);
    t.line_pixels = most_inputs(across, t.width);
    t.down = divide_up(down->output, t.height);
    t.across = divide_up(across->output, t.width);
    return t;
}

static size_t task_count(const Thin *t)
{
    return t->p->batch * t->p->axes[SLIDE_DEPTH].output * t->down * t->across;
}

double thin_cost(const Phase *p)
{
    Thin t = thin_layout(p, false);
    double products = (double)task_count(&t) * (double)(t.lines * t.line_pixels);
    size_t terms = divide_up(SLIDE_PRODUCT(p->axes, taps), p->axes[1].stride * p->axes[2].stride);
    return products * (double)(p->in_channels * divide_up(t.columns, gemm_kernels()->lanes)) +
           (double)phase_pixels(p) * (double)(4 * terms * divide_up(p->out_channels, QUAD) + 30);
}

/* Enough for any band of the image too, whatever the shape of its areas. */
size_t thin_scratch_bytes(const Phase *p)
{
    const Slide *down = &p->axes[SLIDE_HEIGHT], *across = &p->axes[SLIDE_WIDTH];
    size_t margin = most_inputs(down, AREA_LINES * down->stride) *
                    most_inputs(across, across->stride) * thin_layout(p, false).columns;
    return round_up(area_floats() + margin + QUAD, 16) * sizeof(float);
}

static ptrdiff_t divide_down(ptrdiff_t value, size_t unit)
{
    if (unit == 1)
        return value;
    return value >= 0 ? value / (ptrdiff_t)unit : -(ptrdiff_t)divide_up((size_t)-value, unit);
}

/* The inputs that reach any of `count` outputs. */
static TapRange inputs_under(const Thin *t, const Slide *s, size_t first, size_t count)
{
    ptrdiff_t start = (ptrdiff_t)first + (t->transposed ? s->pad - (ptrdiff_t)reach(s) : -s->pad);
    ptrdiff_t low = -divide_down(-start, s->stride);
    ptrdiff_t end = divide_down(start + (ptrdiff_t)(count - 1 + reach(s)), s->stride) + 1;
    return slide_taps(&(Slide){s->input, 1, (size_t)(end - low), 1, 1, -low}, 0);
}

static inline Terms terms_of(const Thin *t, const Slide *s, size_t output)
{
    if (!t->transposed) {
        TapRange range = slide_taps(s, output);
        return (Terms){range.count, range.input, range.first};
    }
    ptrdiff_t place = (ptrdiff_t)output + s->pad, last = divide_down(place, s->stride);
    size_t lowest = (size_t)(place - last * (ptrdiff_t)s->stride);
    if (lowest >= s->taps)
        return (Terms){0};
    size_t later = (s->taps - 1 - lowest) / s->stride;
    Slide window = {s->input, 1,           later + 1,
                    1,        s->dilation, (ptrdiff_t)(later * s->dilation) - last};
    TapRange range = slide_taps(&window, 0);
    return (Terms){range.count, range.input, lowest + (later - range.first) * s->stride};
}

/* `products` starts with those of the input at (top, left). Pitches that go back wrap around. */
static void sum_line(const Thin *t, const float *products, size_t top, size_t left,
                     size_t output_line, const Terms *run, const Block *out)
{
    const Slide down = t->p->axes[SLIDE_HEIGHT], across = t->p->axes[SLIDE_WIDTH];
    const size_t channels = out->columns, line_floats = t->line_pixels * t->columns;
    const size_t next_tap = t->transposed ? -channels : channels;
    const size_t tap_pitch = across.dilation * t->columns + across.stride * next_tap;
    const size_t line_pitch = down.dilation * line_floats + down.stride * across.taps * next_tap;
    Terms lines = terms_of(t, &down, output_line);
    size_t line = (lines.input - top) * line_floats + lines.tap * across.taps * channels;
    for (size_t i = 0; i < out->rows; i++) {
        Terms taps = run[i];
        if (stop_due(1 + lines.count * taps.count))
            return;
        size_t corner = line + (taps.input - left) * t->columns + taps.tap * channels;
        for (size_t c = 0; c < channels; c += QUAD) {
            Quad sum = {0}, term;
            for (size_t j = 0; j < lines.count; j++) {
                for (size_t k = 0; k < taps.count; k++) {
                    memcpy(&term, &products[corner + j * line_pitch + k * tap_pitch + c],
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
    TapRange rows = inputs_under(t, down, top, height);
    TapRange columns = inputs_under(t, across, left, width);
    float *products = phase_scratch(p, worker);
    for (size_t i = 0; i < rows.count && columns.count > 0; i++) {
        size_t pixel = input_line(p->axes, plane / depth, plane % depth, rows.input + i);
        Gemm g = {.m = columns.count,
                  .n = t->columns,
                  .k = p->in_channels,
                  .a = p->run.x + (pixel + columns.input) * p->in_channels,
                  .a_stride = p->in_channels,
                  .b = {p->packed},
                  .c = products + i * t->line_pixels * t->columns,
                  .c_stride = t->columns};
        gemm_part(&g, 0, g.m, 0, g.n);
    }
    for (size_t done = 0; done < width; done += RUN_PIXELS) {
        Terms run[RUN_PIXELS];
        size_t count = size_min(RUN_PIXELS, width - done);
        for (size_t i = 0; i < count; i++)
            run[i] = terms_of(t, across, left + done + i);
        for (size_t line = top; line < top + height; line++) {
            Pixel first = {plane / depth, {plane % depth, line, left + done}};
            Block out = phase_outputs(p, &first, count);
            sum_line(t, products, rows.input, columns.input, line, run, &out);
            if (p->run.epilogue)
                epilogue_apply(p->run.epilogue, &out);
        }
    }
}

void thin_run(const Phase *whole, bool transposed)
{
    Thin t = thin_layout(whole, transposed);
    phase_for(phase_workers(whole, thin_cost(whole)), task_count(&t), thin_task, &t);
}
