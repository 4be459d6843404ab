/* The packed forms of a convolution's weights, one class of taps after another. A class is
 *   direct:    a packed matrix, [tap][in] by [out], for each group
 *   merged:    the same for each set of groups, with zeros off its diagonal
 *   thin:      a packed matrix, [in] by [tap][out]; there are no classes
 *   Winograd:  [group][strip][in][tap][out]
 *   depthwise: [tap][j][channel], the weight from that channel to channel ^ j */
#include <string.h>

#include "ir/support/stop.h"
#include "runtime/kernels/conv/phase.h"
#include "runtime/kernels/conv/winograd.h"

enum { CHUNK_ROWS = 64 };

static size_t common_divisor(size_t a, size_t b)
{
    while (b > 0) {
        size_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

ConvFilter conv_filter(const Conv *conv)
{
    ConvFilter f = {conv->groups, conv->in_channels, conv->out_channels,
                    .transposed = conv->transposed,
                    .method = conv->method == CONV_WINOGRAD_2 ? CONV_WINOGRAD_4 : conv->method};
    for (int i = 0; i < SLIDE_AXES; i++) {
        const Slide *s = &conv->axes[i];
        f.taps[i] = s->taps;
        f.period[i] = conv->transposed ? s->stride / common_divisor(s->stride, s->dilation) : 1;
    }
    return f;
}

static size_t tap_count(const size_t taps[SLIDE_AXES])
{
    return taps[0] * taps[1] * taps[2];
}

/* Panels are padded to a multiple of this many columns. */
static size_t column_unit(const ConvFilter *f)
{
    if (f->method == CONV_DEPTHWISE)
        return 1;
    return (f->method == CONV_WINOGRAD_4 ? WINOGRAD_VECTORS : 1) * gemm_kernels()->lanes;
}

static size_t floats_per_tap(const ConvFilter *f)
{
    return f->groups * f->in_channels * round_up(f->out_channels, column_unit(f));
}

size_t conv_packed_count(const ConvFilter *filter)
{
    if (filter->method == CONV_THIN)
        return gemm_packed_count(filter->in_channels,
                                 tap_count(filter->taps) * filter->out_channels);
    return tap_count(filter->taps) * floats_per_tap(filter);
}

TapClass conv_tap_class(const ConvFilter *filter, const size_t lowest[SLIDE_AXES])
{
    TapClass class;
    size_t before = 0, inner = 1;
    for (int i = SLIDE_AXES - 1; i >= 0; i--) {
        size_t least = filter->taps[i] / filter->period[i];
        size_t longer = filter->taps[i] % filter->period[i];
        class.taps[i] = least + (lowest[i] < longer);
        before = (lowest[i] * least + size_min(lowest[i], longer)) * inner + class.taps[i] * before;
        inner *= filter->taps[i];
    }
    class.offset = before * floats_per_tap(filter);
    return class;
}

typedef struct TapPlace {
    size_t offset, count; /* of its class */
    size_t index;         /* within it; a transposed convolution's taps run backwards */
} TapPlace;

static TapPlace tap_place(const ConvFilter *f, size_t tap)
{
    if (!f->transposed)
        return (TapPlace){0, tap_count(f->taps), tap};
    size_t lowest[SLIDE_AXES], rank[SLIDE_AXES], index = 0;
    for (int i = SLIDE_AXES - 1; i >= 0; tap /= f->taps[i--]) {
        lowest[i] = tap % f->taps[i] % f->period[i];
        rank[i] = tap % f->taps[i] / f->period[i];
    }
    TapClass class = conv_tap_class(f, lowest);
    for (int i = 0; i < SLIDE_AXES; i++)
        index = index * class.taps[i] + class.taps[i] - 1 - rank[i];
    return (TapPlace){class.offset, tap_count(class.taps), index};
}

/* Where a weight of the first tap is in the original. */
static size_t original_index(const ConvFilter *f, size_t group, size_t in, size_t out)
{
    size_t pair = f->transposed ? in * f->out_channels + out : out * f->in_channels + in;
    return (group * f->in_channels * f->out_channels + pair) * tap_count(f->taps);
}

/* Where a weight is in the forms that are made one weight at a time. */
static size_t packed_index(const ConvFilter *f, size_t tap, const TapPlace *place, size_t group,
                           size_t in, size_t out)
{
    size_t channels = f->groups * f->in_channels;
    if (f->method == CONV_DEPTHWISE)
        return place->offset + (place->index * f->in_channels + (in ^ out)) * channels +
               group * f->in_channels + in;
    if (f->method == CONV_MERGED) {
        size_t merged = merged_groups(f->groups, f->out_channels), member = group % merged;
        size_t row =
            ((group / merged * place->count + place->index) * merged + member) * f->in_channels +
            in;
        return place->offset + row * gemm_kernels()->lanes + member * f->out_channels + out;
    }
    size_t column = tap * f->out_channels + out, first = column & ~(gemm_kernels()->panel - 1);
    size_t width = panel_width(tap_count(f->taps) * f->out_channels, first);
    return first * channels + in * width + column - first;
}

/* Copies from `from` to `to`, one of which is packed. */
static void move_singly(const ConvFilter *f, const float *from, float *to, bool packs)
{
    if (packs)
        memset(to, 0, conv_packed_count(f) * sizeof *to);
    for (size_t tap = 0; tap < tap_count(f->taps); tap++) {
        TapPlace place = tap_place(f, tap);
        for (size_t group = 0; group < f->groups; group++) {
            for (size_t in = 0; in < f->in_channels; in++) {
                if (stop_due(f->out_channels))
                    return;
                for (size_t out = 0; out < f->out_channels; out++) {
                    size_t packed = packed_index(f, tap, &place, group, in, out);
                    size_t original = original_index(f, group, in, out) + tap;
                    to[packs ? packed : original] = from[packs ? original : packed];
                }
            }
        }
    }
}

static size_t panel_columns(const ConvFilter *f)
{
    return f->method == CONV_DIRECT ? gemm_kernels()->panel : column_unit(f);
}

/* The same for some taps of one panel. The original is read or written in runs that are as long
 * as it allows, and transposed through a buffer. */
static void move_taps(const ConvFilter *f, const float *from, float *to, bool packs, size_t group,
                      size_t column, size_t first_tap, size_t taps)
{
    _Alignas(64) float chunk[CHUNK_ROWS * WIDEST_PANEL];
    size_t rows[CHUNK_ROWS], depth = f->in_channels;
    size_t columns = size_min(panel_columns(f), f->out_channels - column);
    size_t width = round_up(columns, column_unit(f)), used = panel_width(columns, 0);
    size_t out_pitch = original_index(f, 0, 0, 1);
    size_t in_pitch = f->method == CONV_DIRECT ? width : taps * width;
    size_t tap_pitch = f->method == CONV_DIRECT ? depth * width : width;
    for (size_t t = 0; t < taps; t++) {
        TapPlace place = tap_place(f, first_tap + t);
        size_t k = place.count * depth;
        rows[t] = place.offset + (group * round_up(f->out_channels, column_unit(f)) + column) * k +
                  place.index * tap_pitch;
    }
    size_t together = !f->transposed && taps == tap_count(f->taps) ? CHUNK_ROWS / taps : 1;
    for (size_t in = 0; in < depth && !stop_due(together * taps); in += together) {
        size_t count = size_min(together, depth - in);
        size_t original = original_index(f, group, in, column) + first_tap;
        if (packs)
            gemm_pack(chunk, from + original, 1, out_pitch, count * taps, columns);
        for (size_t i = 0; i < count; i++) {
            for (size_t t = 0; t < taps; t++) {
                float *row = chunk + (i * taps + t) * used;
                size_t packed = rows[t] + (in + i) * in_pitch;
                memcpy(packs ? to + packed : row, packs ? row : from + packed, used * sizeof *row);
                if (packs && used < width)
                    memset(to + packed + used, 0, (width - used) * sizeof *to);
            }
        }
        if (!packs)
            gemm_unpack(to + original, chunk, 1, out_pitch, count * taps, columns);
    }
}

static void move_weights(const ConvFilter *f, const float *from, float *to, bool packs)
{
    if (f->method != CONV_DIRECT && f->method != CONV_WINOGRAD_4) {
        move_singly(f, from, to, packs);
        return;
    }
    size_t taps = tap_count(f->taps);
    for (size_t group = 0; group < f->groups; group++)
        for (size_t column = 0; column < f->out_channels; column += panel_columns(f))
            for (size_t tap = 0; tap < taps; tap += CHUNK_ROWS) {
                if (stop_due(1))
                    return;
                move_taps(f, from, to, packs, group, column, tap, size_min(CHUNK_ROWS, taps - tap));
            }
}

void conv_pack(const ConvFilter *filter, const float *weights, float *packed)
{
    move_weights(filter, weights, packed, true);
}

void conv_unpack(const ConvFilter *filter, const float *packed, float *weights)
{
    move_weights(filter, packed, weights, false);
}
