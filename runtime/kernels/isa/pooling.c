/* Pooling, one window at a time over a few vectors of channels. */
#include "runtime/kernels/conv/pooling.h"

#include "ir/support/stop.h"
#include "runtime/kernels/isa/vec.h"

enum {
    MAX_VECTORS = 4,
    VAST_WORK = 1 << 20,
    PARTIAL_SUM_TAPS = 256, /* long sums go in parts, to keep their rounding errors small */
};

/* The inputs under one window, in floats. */
typedef struct Cover {
    size_t first;
    size_t count[SLIDE_AXES], pitch[SLIDE_AXES];
    float divisor;
    bool is_vast; /* so that a stop may be due within it; a constant wherever this is inlined */
} Cover;

#define GOES_ON(cover) !((cover)->is_vast && stop_due(1))

#define EACH_INPUT(cover, at)                                                                \
    for (size_t z = 0; z < (cover)->count[0] && GOES_ON(cover); z++)                         \
        for (size_t y = 0; y < (cover)->count[1] && GOES_ON(cover); y++)                     \
            for (size_t k = 0,                                                               \
                        at = (cover)->first + z * (cover)->pitch[0] + y * (cover)->pitch[1]; \
                 k < (cover)->count[2] && GOES_ON(cover); k++, at += (cover)->pitch[2])
#define EACH_VECTOR(v) \
    UNROLL             \
    for (size_t v = 0; v < vectors; v++)

VEC_INLINE Cover cover_of(const Pooling *p, const Pixel *pixel, bool is_vast)
{
    Cover cover = {.divisor = 1, .is_vast = is_vast};
    size_t pitch = p->channels;
    UNROLL
    for (int i = SLIDE_AXES - 1; i >= 0; i--) {
        Slide s = p->axes[i];
        TapRange range = slide_taps(&s, pixel->at[i]);
        cover.first += range.input * pitch;
        cover.count[i] = range.count;
        cover.pitch[i] = s.dilation * pitch;
        pitch *= s.input;
        if (p->kind == POOLING_PADDED_MEAN) {
            s.input += (size_t)(s.pad + p->pad_end[i]);
            s.pad = 0;
            range = slide_taps(&s, pixel->at[i]);
        }
        if (p->kind >= POOLING_MEAN)
            cover.divisor *= (float)size_max(range.count, 1);
    }
    cover.first += pixel->image * pitch;
    return cover;
}

VEC_INLINE void largest(const Cover *cover, const float *x, float *out, size_t vectors, size_t n)
{
    vf best[MAX_VECTORS];
    EACH_VECTOR(v)
    best[v] = vf_set(-INFINITY);
    EACH_INPUT(cover, at)
    {
        EACH_VECTOR(v)
        best[v] = vf_max(vf_load_n(x + at + v * VEC_LANES, n), best[v]);
    }
    EACH_VECTOR(v)
    {
        if (cover->count[0] && cover->count[1] && cover->count[2])
            best[v] = vf_select(best[v] > -INFINITY, best[v],
                                vf_load_n(x + cover->first + v * VEC_LANES, n));
        vf_store_n(out + v * VEC_LANES, best[v], n);
    }
}

VEC_INLINE void mean(const Cover *cover, const float *x, float *out, size_t vectors, size_t n)
{
    vf total[MAX_VECTORS] = {0}, partial[MAX_VECTORS] = {0};
    size_t taps = 0;
    EACH_INPUT(cover, at)
    {
        EACH_VECTOR(v)
        partial[v] += vf_load_n(x + at + v * VEC_LANES, n);
        if (++taps % PARTIAL_SUM_TAPS != 0)
            continue;
        EACH_VECTOR(v)
        {
            total[v] += partial[v];
            partial[v] = vf_zero();
        }
    }
    EACH_VECTOR(v)
    vf_store_n(out + v * VEC_LANES, (total[v] + partial[v]) / cover->divisor, n);
}

/* How many outputs from `pixel` can be taken as one with more channels, their windows being
 * adjacent and whole. */
VEC_INLINE size_t adjacent_outputs(const PoolingPart *part, const Pixel *pixel, const Cover *cover)
{
    const Pooling *p = part->pooling;
    const Slide *s = &p->axes[SLIDE_WIDTH];
    if (s->stride > 1 || part->channels < p->channels || cover->count[SLIDE_WIDTH] < s->taps)
        return 1;
    return slide_whole_windows(s, pixel->at[SLIDE_WIDTH]);
}

/* The most vectors that one output reads. */
static size_t pixel_work(const PoolingPart *part)
{
    size_t work = divide_up(part->channels, VEC_LANES);
    for (int i = 0; i < SLIDE_AXES; i++)
        work *= size_min(part->pooling->axes[i].taps, part->pooling->axes[i].input);
    return size_max(work, 1);
}

VEC_INLINE void pool_forward(const PoolingPart *part, const float *x, float *y, bool is_vast)
{
    const Pooling p = *part->pooling;
    const size_t wide = (size_t)MAX_VECTORS * VEC_LANES;
    Pixel pixel = output_pixel(p.axes, part->first);
    const size_t work = pixel_work(part),
                 longest = wide / part->channels + divide_up(STOP_PERIOD, work);
    for (size_t i = 0, run = 1; i < part->count && !stop_due(run * work);
         i += run, pixel_advance(&pixel, p.axes, run)) {
        Cover cover = cover_of(&p, &pixel, is_vast);

        run = size_min(adjacent_outputs(part, &pixel, &cover), size_min(part->count - i, longest));
        const size_t end = part->channel + run * part->channels;
        float *out = y + (part->first + i) * p.channels;
        size_t c = part->channel;
        for (; c + wide <= end; c += wide) {

            if (p.kind == POOLING_MAX)
                largest(&cover, x + c, out + c, MAX_VECTORS, VEC_LANES);
            else
                mean(&cover, x + c, out + c, MAX_VECTORS, VEC_LANES);
        }
        for (; c < end; c += VEC_LANES) {

            if (p.kind == POOLING_MAX)
                largest(&cover, x + c, out + c, 1, size_min(VEC_LANES, end - c));
            else
                mean(&cover, x + c, out + c, 1, size_min(VEC_LANES, end - c));
        }
    }
}

VEC_INLINE void add_to_largest(const Cover *cover, const float *x, vf dy, float *dx, size_t n)
{
    vf best = vf_set(-INFINITY);
    vu tap = {0}, winner = {0};
    EACH_INPUT(cover, at)
    {
        vf value = vf_load_n(x + at, n);
        winner = (vu)vf_select(value > best, (vf)tap, (vf)winner);
        best = vf_max(value, best);
        tap += 1;
    }
    EACH_INPUT(cover, at)
    {
        vf_store_n(dx + at, vf_load_n(dx + at, n) + vf_select(winner == 0, dy, vf_zero()), n);
        winner -= 1;
    }
}

VEC_INLINE void pool_backward(const PoolingPart *part, const float *x, const float *dy, float *dx,
                              bool is_vast)
{
    const Pooling p = *part->pooling;
    const size_t end = part->channel + part->channels;
    Pixel pixel = output_pixel(p.axes, part->first);
    const size_t work = pixel_work(part);
    for (size_t i = 0; i < part->count && !stop_due(work); i++, pixel_advance(&pixel, p.axes, 1)) {
        Cover cover = cover_of(&p, &pixel, is_vast);

        for (size_t c = part->channel; c < end; c += VEC_LANES) {

            size_t n = size_min(VEC_LANES, end - c);
            vf share = vf_load_n(dy + (part->first + i) * p.channels + c, n);
            if (p.kind == POOLING_MAX) {
                add_to_largest(&cover, x + c, share, dx + c, n);
                continue;
            }
            share /= cover.divisor;
            EACH_INPUT(&cover, at)
            vf_store_n(dx + at + c, vf_load_n(dx + at + c, n) + share, n);
        }
    }
}

static void forward(const PoolingPart *part, const float *x, float *y)
{
    if (pixel_work(part) > VAST_WORK)
        pool_forward(part, x, y, true);
    else
        pool_forward(part, x, y, false);
}

static void backward(const PoolingPart *part, const float *x, const float *dy, float *dx)
{
    if (pixel_work(part) > VAST_WORK)
        pool_backward(part, x, dy, dx, true);
    else
        pool_backward(part, x, dy, dx, false);
}

const PoolingKernels ISA_NAME(pooling_kernels) = {forward, backward};
