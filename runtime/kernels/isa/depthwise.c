/* Depthwise convolution, a few adjacent pixels at a time. For each run of channels the kernels go
 * down the lines, so that what one line shares with the next is still in L1. */
#include "runtime/kernels/conv/depthwise.h"

#include "ir/support/stop.h"
#include "runtime/kernels/isa/pixels.h"

#define MAX_PIXELS 8
#define MAX_TAPS 7
#define CHANNEL_RUN 64 /* whole cache lines, and enough for the hardware to fetch the next */
#define MAX_SUMS (VEC_REGISTERS * 3 / 4)

VEC_INLINE Block line_of(const DepthwiseArea *area, const Block *first_line, size_t line)
{
    Block out = *first_line;
    out.data += line * area->line_pixels * area->channels;
    out.row += line * area->line_pixels;
    return out;
}

/* One vector of channels of one line. `inside` has a bit for each input that is not padding, and
 * the first of those is at `x`. */
VEC_INLINE void slide_line(vf *sum, const DepthwiseArea *area, const float *x, const float *w,
                           size_t height, unsigned inside, size_t taps, size_t stride,
                           size_t pixels)
{
    const size_t channels = area->channels, span = (pixels - 1) * stride + taps;
    EACH_PIXEL(r)
    sum[r] = vf_zero();
    for (size_t j = 0; j < height; j++) {
        const float *next = x + j * area->x_pitch;
        vf weights[MAX_TAPS];
        UNROLL
        for (size_t t = 0; t < taps; t++, w += channels)
            weights[t] = vf_load(w);
        UNROLL
        for (size_t i = 0; i < span; i++) {
            if (__builtin_expect(!(inside >> i & 1), 0))
                continue;
            vf value = vf_load(next);
            next += channels;
            EACH_PIXEL(r)
            if (i - r * stride < taps)
                sum[r] = vf_fma(value, weights[i - r * stride], sum[r]);
        }
    }
}

/* For the usual windows: each input is loaded once for all the outputs that it reaches. */
VEC_INLINE void slide_over(const DepthwiseArea *area, const Epilogue *epilogue, const Block *block,
                           ptrdiff_t start, size_t taps, size_t stride, size_t pixels)
{
    const Block first_line = *block;
    unsigned inside = 0;
    for (size_t i = 0; i < (pixels - 1) * stride + taps; i++)
        inside |= (unsigned)((size_t)start + i < area->across.input) << i;
    const size_t first = start > 0 && inside ? (size_t)start * area->channels : 0;
    for (size_t run = 0; run < first_line.columns; run += CHANNEL_RUN)
        for (size_t index = 0; index < area->line_count; index++) {
            const DepthwiseLine line = area->lines[index];
            const Block out = line_of(area, &first_line, index);
            for (size_t next = run; next < size_min(run + CHANNEL_RUN, out.columns);
                 next += VEC_LANES) {
                size_t channel = size_min(next, out.columns - VEC_LANES); /* the last may overlap */
                vf sum[MAX_PIXELS];
                slide_line(sum, area, line.x + first + channel, line.weights + channel, line.height,
                           inside, taps, stride, pixels);
                epilogue_store_pixels(epilogue, &out, sum, pixels, channel, VEC_LANES);
            }
        }
}

/* Each lane of sums[j] is meant for the lane whose index differs by the bits of j. */
VEC_INLINE vf gather_group(vf *sums, size_t width)
{
    UNROLL
    for (size_t j = 0; j + 4 < width; j++)
        sums[j] += VF_SWAP(sums[j + 4], 4);
    if (width > 2) {
        sums[0] += VF_SWAP(sums[2], 2);
        sums[1] += VF_SWAP(sums[3], 2);
    }
    return width > 1 ? sums[0] + VF_SWAP(sums[1], 1) : sums[0];
}

/* For any window, and groups of `width` channels. */
VEC_INLINE void tap_by_tap(const DepthwiseArea *area, const Epilogue *epilogue, const Block *block,
                           ptrdiff_t start, size_t width, size_t pixels)
{
    const Block first_line = *block;
    const Slide s = area->across;
    const size_t channels = area->channels;
    for (size_t channel = 0; channel < first_line.columns; channel += VEC_LANES) {
        if (channel && stop_due(area->line_count * area->window))
            return;
        size_t n = size_min(VEC_LANES, first_line.columns - channel);
        for (size_t index = 0; index < area->line_count; index++) {
            const DepthwiseLine line = area->lines[index];
            const float *w = line.weights + channel;
            vf sum[MAX_PIXELS][VEC_LANES / 2];
            EACH_PIXEL(r)
            UNROLL
            for (size_t j = 0; j < width; j++)
                sum[r][j] = vf_zero();
            for (size_t i = 0; i < line.height; i++) {
                const float *x = line.x + i * area->x_pitch + channel;
                for (size_t t = 0; t < s.taps; t++) {
                    vf value[MAX_PIXELS];
                    size_t at = (size_t)start + t * s.dilation;
                    EACH_PIXEL(r)
                    {
                        value[r] = at < s.input ? vf_load_n(x + at * channels, n) : vf_zero();
                        at += s.stride;
                    }
                    UNROLL
                    for (size_t j = 0; j < width; j++, w += channels) {
                        vf weight = vf_load_n(w, n);
                        EACH_PIXEL(r)
                        sum[r][j] = vf_fma(value[r], weight, sum[r][j]);
                    }
                }
            }
            vf total[MAX_PIXELS];
            EACH_PIXEL(r)
            total[r] = gather_group(sum[r], width);
            Block out = line_of(area, &first_line, index);
            epilogue_store_pixels(epilogue, &out, total, pixels, channel, n);
        }
    }
}

typedef struct Specialization {
    void (*run)(const DepthwiseArea *area, const Epilogue *e, const Block *out, ptrdiff_t start);
    size_t pixels;
} Specialization;

#define DEFINE_VARIANT(name, body, pixels, ...)                                            \
    static void run_##name(const DepthwiseArea *area, const Epilogue *e, const Block *out, \
                           ptrdiff_t start)                                                \
    {                                                                                      \
        body(area, e, out, start, __VA_ARGS__, pixels);                                    \
    }                                                                                      \
    static const Specialization name = {run_##name, pixels};

#define DEFINE_WINDOW(n)                                  \
    DEFINE_VARIANT(short_##n##_by_1, slide_over, 7, n, 1) \
    DEFINE_VARIANT(long_##n##_by_1, slide_over, 8, n, 1)  \
    DEFINE_VARIANT(short_##n##_by_2, slide_over, 7, n, 2) \
    DEFINE_VARIANT(long_##n##_by_2, slide_over, 8, n, 2)
#define NAME_WINDOW(n)                          \
    {                                           \
        {&short_##n##_by_1, &long_##n##_by_1},  \
        {                                       \
            &short_##n##_by_2, &long_##n##_by_2 \
        }                                       \
    }

DEFINE_WINDOW(3)
DEFINE_WINDOW(5)
DEFINE_WINDOW(7)
DEFINE_VARIANT(groups_of_1, tap_by_tap, MAX_SUMS / 3, 1)
DEFINE_VARIANT(groups_of_2, tap_by_tap, MAX_SUMS / 3, 2)
#if VEC_LANES > 4
DEFINE_VARIANT(groups_of_4, tap_by_tap, MAX_SUMS / 5, 4)
#endif
#if VEC_LANES > 8
DEFINE_VARIANT(groups_of_8, tap_by_tap, MAX_SUMS / 8, 8)
#endif

static const Specialization *choose_variant(const DepthwiseArea *area)
{
    static const Specialization *const sliding[][2][2] = {NAME_WINDOW(3), NAME_WINDOW(5),
                                                          NAME_WINDOW(7)};
    static const Specialization *const grouped[] = {
        &groups_of_1,
        &groups_of_2,
#if VEC_LANES > 4
        &groups_of_4,
#endif
#if VEC_LANES > 8
        &groups_of_8,
#endif
    };
    const Slide *s = &area->across;
    if (area->group_width > 1 || area->first_line.columns < VEC_LANES || s->dilation > 1 ||
        s->stride > 2 || (s->taps != 3 && s->taps != 5 && s->taps != 7))
        return grouped[__builtin_ctzl(area->group_width)];
    bool is_long = round_up(area->first_line.rows, 8) <= round_up(area->first_line.rows, 7);
    return sliding[s->taps / 2 - 1][s->stride - 1][is_long];
}

static void run_area(const DepthwiseArea *area)
{
    const Specialization *variant = choose_variant(area);
    const Epilogue epilogue = area->epilogue ? *area->epilogue : (Epilogue){0};
    const size_t work =
        area->line_count * (area->window + 16) * divide_up(area->first_line.columns, VEC_LANES);
    for (size_t done = 0; done < area->first_line.rows && !stop_due(work);
         done += variant->pixels) {
        Block out = area->first_line;
        out.data += done * out.stride;
        out.row += done;
        out.rows = size_min(variant->pixels, out.rows - done);
        variant->run(area, &epilogue, &out, slide_start(&area->across, area->first + done));
        for (size_t i = 0; epilogue.program && i < area->line_count; i++) {
            Block line = line_of(area, &out, i);
            epilogue_run_program(&epilogue, &line);
        }
    }
}

const DepthwiseKernels ISA_NAME(depthwise_kernels) = {run_area};
