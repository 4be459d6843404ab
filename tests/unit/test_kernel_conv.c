/* Every method of convolution, and pooling, against plain loops, on seeded odd sizes. */
#include <math.h>
#include <string.h>

#include "runtime/cpu/pool.h"
#include "runtime/kernels/conv/conv.h"
#include "runtime/kernels/conv/pooling.h"
#include "tests/unit/kernel_check.h"

static size_t between(size_t low, size_t high)
{
    return low + random_below(high - low + 1);
}

static Slide sliding(size_t output, size_t taps, size_t stride, size_t dilation, bool transposed)
{
    size_t reach = (taps - 1) * dilation + 1, pad = random_below(reach + 1);
    size_t span = (output - 1) * stride + reach, pads = pad + random_below(reach + 1);
    size_t other = span > pads ? span - pads : 1;
    if (transposed)
        return (Slide){output,   other + random_below(stride),
                       taps,     stride,
                       dilation, (ptrdiff_t)pad - (random_below(8) == 0 ? 2 : 0)};
    return (Slide){other, output, taps, stride, dilation, (ptrdiff_t)pad};
}

static void add_tap(const Conv *c, const float *x, const float *weights, size_t tap, double *sums)
{
    size_t taps = SLIDE_PRODUCT(c->axes, taps), ins = c->in_channels, outs = c->out_channels;
    for (size_t g = 0; g < c->groups; g++)
        for (size_t o = 0; o < outs; o++)
            for (size_t i = 0; i < ins; i++) {
                size_t pair = g * ins * outs + (c->transposed ? i * outs + o : o * ins + i);
                sums[g * outs + o] += (double)x[g * ins + i] * weights[pair * taps + tap];
            }
}

static void plain_pixel(const Conv *c, const float *x, const float *weights, size_t index,
                        double *sums)
{
    Pixel pixel = output_pixel(c->axes, index);
    for (size_t tap = 0; tap < SLIDE_PRODUCT(c->axes, taps); tap++) {
        size_t at[SLIDE_AXES], rest = tap;
        bool inside = true;
        for (int i = SLIDE_AXES - 1; i >= 0; rest /= c->axes[i--].taps) {
            const Slide *s = &c->axes[i];
            ptrdiff_t offset = (ptrdiff_t)(rest % s->taps * s->dilation) - s->pad;
            ptrdiff_t stride = (ptrdiff_t)s->stride, output = (ptrdiff_t)pixel.at[i];
            at[i] = (size_t)(c->transposed ? (output - offset) / stride : output * stride + offset);
            inside &= at[i] < s->input && (!c->transposed || (output - offset) % stride == 0);
        }
        size_t source = input_line(c->axes, pixel.image, at[0], at[1]) + at[2];
        if (inside)
            add_tap(c, x + source * c->groups * c->in_channels, weights, tap, sums);
    }
}

static double finished(const Epilogue *e, double sum, size_t row, size_t column)
{
    sum = plain_epilogue(e, sum, row, column);
    if (e->program)
        sum -= ((const float *)e->operands->data)[row * e->operands->row_stride + column];
    return sum;
}

static float *convolved(const Conv *conv, ConvRun run, size_t count, size_t workers)
{
    run.y = guarded_floats(count);
    size_t bytes = conv_scratch_bytes(conv, &run.weights);
    run.scratch = guarded_floats(workers * bytes / sizeof(float));
    run.scratch_stride = workers > 1 ? bytes : 0;
    Epilogue in_place = *run.epilogue;
    if (workers > 1 && in_place.residual && conv_may_overwrite_residual(conv, &run.weights)) {
        in_place.residual = memcpy(run.y, in_place.residual, count * sizeof(float));
        run.epilogue = &in_place;
    }
    conv_run(conv, &run);
    return run.y;
}

/* Gathered windows give the bits of the direct method. */
static void check_in_bfloat16(const Conv *conv, ConvRun run, const float *weights, size_t count)
{
    Factor f = conv_factor(conv);
    uint16_t *halves = guarded_bytes(2 * f.k * f.n);
    uint32_t *floats = memcpy(guarded_floats(f.k * f.n), weights, f.k * f.n * sizeof *weights);
    for (size_t i = 0; i < f.k * f.n; i++) {
        halves[i] = (uint16_t)(floats[i] >> 16);
        floats[i] &= 0xFFFF0000;
    }
    const float *results[2];
    for (size_t narrow = 0; narrow < 2; narrow++) {
        f.format = narrow ? FORMAT_BFLOAT16 : FORMAT_FLOAT32;
        f.source_bits = narrow ? 16 : 32;
        void *cells = guarded_bytes(panels_bytes((Format)f.format, f.k, f.n));
        panels_pack(&f, narrow ? (void *)halves : floats, cells);
        run.weights = (Panels){cells, (Format)f.format};
        results[narrow] = convolved(conv, run, count, random_below(2) ? pool_size() : 1);
    }
    assert_memory_equal(results[0], results[1], count * sizeof(float));
}

static void check(const Conv *conv)
{
    static const Program subtract = {
        3, {{OPCODE_RESULT, 0}, {OPCODE_LOAD, 1, {0}}, {OPCODE_SUB, 0, {0, 1}}}};
    size_t channels = conv->groups * conv->out_channels;
    size_t pixels = conv->batch * SLIDE_PRODUCT(conv->axes, output), count = pixels * channels;
    size_t depth = conv->in_channels * SLIDE_PRODUCT(conv->axes, taps);
    ConvFilter filter = conv_filter(conv);
    float *x = guarded_floats(conv->batch * SLIDE_PRODUCT(conv->axes, input) * conv->groups *
                              conv->in_channels);
    float *weights = guarded_floats(depth * channels), *back = guarded_floats(depth * channels);
    float *packed = guarded_floats(conv_packed_count(&filter)), *extra = guarded_floats(count);
    conv_pack(&filter, weights, packed);
    conv_unpack(&filter, packed, back);
    assert_memory_equal(weights, back, depth * channels * sizeof(float));

    Epilogue e = {.scale = random_below(2) ? extra : NULL,
                  .bias = random_below(2) ? extra + count - channels : NULL,
                  .residual = random_below(3) ? NULL : extra,
                  .residual_stride = channels,
                  .clamps = random_below(3) == 0,
                  .low = -2,
                  .high = 3,
                  .program = random_below(3) ? NULL : &subtract,
                  .operands = &(Operand){extra, channels, 1}};
    e.offset = e.scale && random_below(2) ? guarded_floats(channels) : NULL;
    e.gate = random_below(4) ? NULL : guarded_floats(count);
    e.gate_stride = random_below(2) ? channels : 0;
    ConvRun run = {x, {packed}, .epilogue = &e};
    float *alone = convolved(conv, run, count, 1);
    float *shared = convolved(conv, run, count, pool_size());
    assert_memory_equal(alone, shared, count * sizeof(float));
    if (conv_suits_panels(conv))
        check_in_bfloat16(conv, run, weights, count);

    double *sums = guarded_bytes(channels * sizeof *sums);
    for (size_t row = 0; row < pixels; row++) {
        memset(sums, 0, channels * sizeof *sums);
        plain_pixel(conv, x, weights, row, sums);
        for (size_t j = 0; j < channels; j++) {
            double error = fabs(alone[row * channels + j] - finished(&e, sums[j], row, j));
            if (!(error <= 1e-5 * sqrt((double)depth)))
                fail_msg("%s: pixel %zu, channel %zu is off by %g", conv_method_name(conv->method),
                         row, j, error);
        }
    }
    guarded_free_all();
}

/* A first axis that the window leaves alone, which the kernels for two axes also take. */
static Slide frames(void)
{
    size_t count = between(1, 3);
    return (Slide){count, count, 1, 1, 1, 0};
}

static void any_window(void **state)
{
    (void)state;
    for (int i = 0; i < 240; i++) {
        Conv conv = {between(1, 2),  i % 4 ? 1 : between(2, 3), between(1, 40),
                     between(1, 80), {SLIDE_NONE, SLIDE_NONE},  .transposed = i % 5 < 2};
        int rank = 1 + i % 3;
        for (int axis = SLIDE_AXES - rank; axis < SLIDE_AXES; axis++)
            conv.axes[axis] = sliding(between(1, rank == 1 ? 250 : 11 - 3 * (size_t)rank + 1),
                                      between(1, 5 - (size_t)rank), between(1, 3),
                                      random_below(3) ? 1 : between(2, 3), conv.transposed);
        check(&conv);
    }
}

static void merged_groups(void **state)
{
    (void)state;
    for (int i = 0; i < 60; i++) {
        Conv conv = {between(1, 2), 2 * between(1, 9), between(3, 5), between(1, 2),
                     .transposed = i % 2};
        for (int axis = 0; axis < SLIDE_AXES; axis++)
            conv.axes[axis] =
                sliding(between(1, 5), between(1, 3), between(1, 2), 1, conv.transposed);
        conv.method = conv_choose(&conv, CONV_WINOGRAD_4);
        assert_int_equal(conv.method, CONV_MERGED);
        check(&conv);
    }
}

static void windows_and_channels_beyond_one_block(void **state)
{
    (void)state;
    for (int transposed = 0; transposed < 2; transposed++) {
        check(&(Conv){
            1, 1, 700, 70, {SLIDE_NONE, SLIDE_NONE, sliding(9, 2, 2, 1, transposed)}, transposed});
        check(&(Conv){
            1, 1, 50, 65, {SLIDE_NONE, SLIDE_NONE, sliding(7, 70, 3, 1, transposed)}, transposed});
        check(&(Conv){
            1, 1, 1, 3, {SLIDE_NONE, SLIDE_NONE, sliding(90, 6000, 2, 1, transposed)}, transposed});
        check(&(Conv){2, 1, 37, 70, {SLIDE_NONE, SLIDE_NONE, {50, 50, 1, 1, 1, 0}}, transposed});
    }
}

static void narrow_groups(void **state)
{
    (void)state;
    for (int i = 0; i < 300; i++) {
        size_t width = i % 3 ? 1 : (size_t)1 << between(1, 3);
        Conv conv = {between(1, 2), between(2, 70 / width), width, width, {frames()}, i % 5 == 0};
        conv.axes[1] =
            sliding(between(1, 4), between(1, 3), between(1, 2), between(1, 2), conv.transposed);
        conv.axes[2] = sliding(between(1, 25), i % 4 ? 1 + 2 * between(1, 3) : between(1, 4),
                               i % 7 ? between(1, 2) : 3, i % 11 ? 1 : 2, conv.transposed);
        conv.method = conv_choose(&conv, CONV_WINOGRAD_4);
        assert_true(width > 2 || conv.method == CONV_DEPTHWISE);
        check(&conv);
    }
}

static void few_output_channels(void **state)
{
    (void)state;
    for (int i = 0; i < 60; i++) {
        Conv conv = {between(1, 2),          1,     between(1, 20), between(1, 8),
                     {frames(), SLIDE_NONE}, i % 2, CONV_THIN};
        for (int axis = i % 5 ? SLIDE_HEIGHT : SLIDE_WIDTH; axis < SLIDE_AXES; axis++) {
            size_t stride = conv.transposed ? between(1, 3) : 1;
            conv.axes[axis] =
                sliding(between(1, i % 5 == 0 ? 4000
                                   : i % 7    ? 12
                                              : 90),
                        between(1, 5), stride, stride > 1 ? 1 : between(1, 2), conv.transposed);
        }
        check(&conv);
    }
}

static void winograd(void **state)
{
    (void)state;
    for (int i = 0; i < 48; i++) {
        size_t side = i % 6 < 2 ? 40 : 12, most = i % 6 < 2 ? 20 : 140;
        Conv conv = {between(1, 2),
                     i % 7 ? 1 : 2,
                     between(1, most),
                     between(1, most),
                     {frames()},
                     i % 5 == 0,
                     i % 2 ? CONV_WINOGRAD_2 : CONV_WINOGRAD_4};
        if (conv.groups > 1)
            conv.in_channels = round_up(conv.in_channels, 16);
        for (int axis = SLIDE_HEIGHT; axis < SLIDE_AXES; axis++)
            conv.axes[axis] = sliding(between(1, side), 3, 1, 1, conv.transposed);
        check(&conv);
    }
}

static void winograd_on_four_tiles(void **state)
{
    (void)state;
    for (int i = 0; i < 8; i++) {
        Conv conv = {1, 1, between(1, 70), between(1, 70), {SLIDE_NONE}, false, CONV_WINOGRAD_4};
        for (int axis = SLIDE_HEIGHT; axis < SLIDE_AXES; axis++) {
            size_t side = between(5, 8);
            conv.axes[axis] = (Slide){side, side, 3, 1, 1, 1};
        }
        check(&conv);
    }
}

static void winograd_is_chosen_by_cost(void **state)
{
    (void)state;
    Slide same = {28, 28, 3, 1, 1, 1};
    Conv conv = {1, 1, 128, 128, {SLIDE_NONE, same, same}};
    assert_int_equal(conv_choose(&conv, CONV_WINOGRAD_4), CONV_WINOGRAD_4);
    assert_int_equal(conv_choose(&conv, CONV_MERGED), CONV_DIRECT);
    conv.in_channels = 3;
    assert_int_equal(conv_choose(&conv, CONV_WINOGRAD_4), CONV_DIRECT);
}

/* Pools one channel of one output, and adds its gradient to dx. */
static double plain_pooled(const Pooling *p, const float *x, size_t index, float dy, double *dx)
{
    Pixel pixel = output_pixel(p->axes, index);
    size_t sources[64], count = 0, padded = 0, winner = 0;
    double sum = 0;
    for (size_t tap = 0; tap < SLIDE_PRODUCT(p->axes, taps); tap++) {
        size_t at[SLIDE_AXES], rest = tap;
        bool inside = true, in_padding = true;
        for (int i = SLIDE_AXES - 1; i >= 0; rest /= p->axes[i--].taps) {
            const Slide *s = &p->axes[i];
            ptrdiff_t place =
                slide_start(s, pixel.at[i]) + (ptrdiff_t)(rest % s->taps * s->dilation);
            at[i] = (size_t)place;
            inside &= at[i] < s->input;
            in_padding &= place < (ptrdiff_t)s->input + p->pad_end[i];
        }
        padded += in_padding;
        if (!inside)
            continue;
        sources[count] = (input_line(p->axes, pixel.image, at[0], at[1]) + at[2]) * p->channels;
        sum += x[sources[count]];
        winner = x[sources[count]] > x[sources[winner]] ? count : winner;
        count++;
    }
    size_t divisor = p->kind == POOLING_MEAN ? count : p->kind == POOLING_PADDED_MEAN ? padded : 1;
    for (size_t i = 0; i < count; i++)
        dx[sources[i]] += p->kind != POOLING_MAX || i == winner ? dy / (double)divisor : 0;
    if (p->kind == POOLING_MAX)
        return count ? x[sources[winner]] : -INFINITY;
    return sum / (double)size_max(divisor, 1);
}

static void pooling_and_its_gradient(void **state)
{
    (void)state;
    for (int i = 0; i < 120; i++) {
        Pooling p = {(PoolingKind)(i % 4), between(1, 2), between(1, 90), {SLIDE_NONE, SLIDE_NONE}};
        for (int axis = i % 3; axis < SLIDE_AXES; axis++) {
            p.axes[axis] = sliding(between(1, i % 3 ? 12 : 3), between(1, 4), between(1, 3),
                                   between(1, 2), false);
            p.pad_end[axis] = (ptrdiff_t)random_below(3);
        }
        size_t inputs = p.batch * SLIDE_PRODUCT(p.axes, input) * p.channels;
        size_t outputs = p.batch * SLIDE_PRODUCT(p.axes, output) * p.channels;
        float *x = guarded_floats(inputs), *dx = guarded_floats(inputs);
        float *y = guarded_floats(outputs), *dy = guarded_floats(outputs);
        double *plain_dx =
            memset(guarded_bytes(inputs * sizeof(double)), 0, inputs * sizeof(double));
        for (size_t j = 0; j < inputs; j++)
            x[j] = roundf(x[j] * 8); /* to have ties */
        pooling_run(&p, x, y, pool_size());
        pooling_gradient(&p, x, dy, dx);
        for (size_t j = 0; j < outputs; j++) {
            size_t c = j % p.channels;
            double wanted = plain_pooled(&p, x + c, j / p.channels, dy[j], plain_dx + c);
            assert_close(y[j], wanted, 1e-5);
        }
        for (size_t j = 0; j < inputs; j++)
            assert_close(dx[j], plain_dx[j], 1e-5);
        guarded_free_all();
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_window),
        cmocka_unit_test(windows_and_channels_beyond_one_block),
        cmocka_unit_test(narrow_groups),
        cmocka_unit_test(merged_groups),
        cmocka_unit_test(few_output_channels),
        cmocka_unit_test(winograd),
        cmocka_unit_test(winograd_on_four_tiles),
        cmocka_unit_test(winograd_is_chosen_by_cost),
        cmocka_unit_test(pooling_and_its_gradient),
    };
    return RUN_FOR_EACH_ISA(tests);
}
