/* The large picture is never turned or cropped: the taps read it backwards where it is mirrored and
 * only where it is wanted, and the small result is transposed. */
#include "image/resize.h"

#include <string.h>

#include "ir/support/stop.h"

enum {
    /* Pillow resizes across first, unless the image is this many times as tall as wide. */
    PILLOW_TALL_RATIO = 100,
    LANES = 8,
    HIGH_UNIT = 1 << 15,
    HALF = 1 << (WEIGHT_BITS - 1),
};

/* Stored pixels from `origin` on, so that taps find theirs in a part of the picture. */
typedef struct {
    const uint8_t *bytes;
    size_t stride;
    int origin;
} Source;

static inline uint8_t to_byte(int32_t sum)
{
    return (uint8_t)MIN(MAX(sum >> WEIGHT_BITS, 0), UINT8_MAX);
}

/* Along a row, a new pixel is a sum of products of 16-bit numbers that lie side by side, which
 * compilers turn into the multiply-adds that every CPU has. So the row is split into its colours,
 * and each weight into a high and a low part, with zeros up to a whole vector. */
typedef struct {
    int first, count;
    const int16_t *high, *low;
} SplitTap;

static const SplitTap *split_taps(Arena *arena, const Taps *taps)
{
    SplitTap *split = ARENA_NEW(arena, SplitTap, taps->count);
    for (int i = 0; i < taps->count; i++) {
        const Tap *tap = &taps->items[i];
        int count = (int)align_up((size_t)tap->count, LANES);
        int16_t *high = ARENA_NEW(arena, int16_t, 2 * count), *low = high + count;
        for (int k = 0; k < tap->count; k++) {
            high[k] = (int16_t)(tap->weights[k] / HIGH_UNIT);
            low[k] = (int16_t)(tap->weights[k] % HIGH_UNIT);
        }
        split[i] = (SplitTap){tap->first - taps->begin, count, high, low};
    }
    return split;
}

static inline uint8_t weigh(const int16_t *pixels, const SplitTap *tap)
{
    int32_t high = 0, low = 0;
    for (int k = 0; k < (tap->count & -LANES); k++) {
        high += pixels[k] * tap->high[k];
        low += pixels[k] * tap->low[k];
    }
    return to_byte(high * HIGH_UNIT + low + HALF);
}

static void split_colours(const uint8_t *restrict row, size_t count, int channels,
                          int16_t *restrict planes, size_t pitch)
{
    if (channels == 1) {
        for (size_t x = 0; x < count; x++)
            planes[x] = row[x];
        return;
    }
#pragma GCC unroll 4
    for (size_t x = 0; x < count; x++) {
        planes[x] = row[3 * x];
        planes[pitch + x] = row[3 * x + 1];
        planes[2 * pitch + x] = row[3 * x + 2];
    }
}

static void blend_across(Arena *scratch, Source source, const Taps *taps, const Picture *into)
{
    const SplitTap *split = split_taps(scratch, taps), *end = split + taps->count;
    size_t channels = (size_t)into->channels, count = (size_t)(taps->end - taps->begin);
    size_t pitch = count + LANES;
    int16_t *planes = ARENA_NEW(scratch, int16_t, pitch * channels);
    const uint8_t *from = source.bytes + (size_t)(taps->begin - source.origin) * channels;
    uint8_t *to = into->bytes;
    for (int y = 0; y < into->extent.height; y++) {
        stop_check(8 * ((int64_t)count + taps->count));
        split_colours(from + (size_t)y * source.stride, count, into->channels, planes, pitch);
        for (const SplitTap *tap = split; tap < end; tap++)
            for (size_t c = 0; c < channels; c++)
                *to++ = weigh(planes + c * pitch + tap->first, tap);
    }
}

static void add_row(int32_t *restrict sums, const uint8_t *restrict row, int32_t weight,
                    size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] += row[i] * weight;
}

static void blend_down(Arena *scratch, Source source, const Taps *taps, const Picture *into)
{
    size_t count = picture_row_bytes(into);
    int32_t *sums = arena_buffer(scratch, count, sizeof *sums);
    for (int y = 0; y < taps->count; y++) {
        const Tap *tap = &taps->items[y];
        memset(sums, 0, count * sizeof *sums);
        for (int k = 0; k < tap->count; k++) {
            stop_check((int64_t)count);
            add_row(sums, source.bytes + (size_t)(tap->first + k - source.origin) * source.stride,
                    tap->weights[k], count);
        }
        uint8_t *to = picture_row(into, y);
        for (size_t i = 0; i < count; i++)
            to[i] = to_byte(sums[i] + HALF);
    }
}

/* Pixels are rounded to bytes between the passes, so their order shows in the result. */
static void blend_in_passes(Arena *scratch, const Picture *from, const Taps *across,
                            const Taps *down, bool down_first, const Picture *into)
{
    size_t stride = picture_row_bytes(from);
    Extent extent = down_first ? (Extent){across->end - across->begin, down->count}
                               : (Extent){across->count, down->end - down->begin};
    Picture half = picture_new(scratch, extent, from->channels);
    if (down_first) {
        const uint8_t *columns = from->bytes + (ptrdiff_t)across->begin * from->channels;
        blend_down(scratch, (Source){columns, stride}, down, &half);
        blend_across(scratch, (Source){half.bytes, picture_row_bytes(&half), across->begin}, across,
                     into);
    } else {
        blend_across(scratch, (Source){picture_row(from, down->begin), stride}, across, &half);
        blend_down(scratch, (Source){half.bytes, picture_row_bytes(&half), down->begin}, down,
                   into);
    }
}

/* OpenCV blends along the upright row, and drops bits at each step so as to stay within 16. */
static uint8_t opencv_sample(const uint8_t *corner, const Tap *along, size_t along_step,
                             const Tap *between, size_t between_step)
{
    int32_t sum = 2;
    for (int j = 0; j < 2; j++) {
        const uint8_t *from = corner + (j < between->count ? j * between_step : 0);
        int32_t line = from[0] * along->weights[0] +
                       from[along->count > 1 ? along_step : 0] * along->weights[1];
        sum += (line >> 4) * between->weights[j] >> 16;
    }
    return (uint8_t)(sum >> 2);
}

static void blend_as_opencv(const Picture *from, const Taps *across, const Taps *down,
                            bool transposes, const Picture *into)
{
    size_t channels = (size_t)from->channels, stride = picture_row_bytes(from);
    uint8_t *to = into->bytes;
    for (const Tap *y = down->items; y < down->items + down->count; y++) {
        stop_check(32 * (int64_t)across->count);
        for (const Tap *x = across->items; x < across->items + across->count; x++) {
            const uint8_t *corner = picture_row(from, y->first) + (size_t)x->first * channels;
            for (size_t c = 0; c < channels; c++)
                *to++ = transposes ? opencv_sample(corner + c, y, stride, x, channels)
                                   : opencv_sample(corner + c, x, channels, y, stride);
        }
    }
}

Picture image_resized(Arena *arena, const ImageFile *file, const Resizing *how)
{
    Arena *scratch = arena_child(arena);
    Picture stored = image_decode(scratch, file);
    if (how->channels == 1)
        picture_make_grey(&stored);

    Orientation turn = file->orientation;
    Window window = how->window;
    Extent resized = how->resized, upright = image_upright_extent(file);
    if (turn.transposes) {
        window = (Window){window.top, window.left, extent_transposed(window.extent)};
        resized = extent_transposed(resized);
    }
    Axis x = {stored.extent.width, turn.reverses_x, resized.width, window.left,
              window.extent.width};
    Axis y = {stored.extent.height, turn.reverses_y, resized.height, window.top,
              window.extent.height};
    Taps across = taps_along(scratch, &x, how->filter), down = taps_along(scratch, &y, how->filter);

    Picture result = picture_new(turn.transposes ? scratch : arena, window.extent, how->channels);
    bool is_tall =
        upright.height > upright.width * PILLOW_TALL_RATIO && how->resized.height < upright.height;
    bool down_first = is_tall != turn.transposes;
    if (how->filter == FILTER_OPENCV)
        blend_as_opencv(&stored, &across, &down, turn.transposes, &result);
    else
        blend_in_passes(scratch, &stored, &across, &down, down_first, &result);
    if (turn.transposes)
        result = picture_transposed(arena, &result);
    arena_free(scratch);
    return result;
}
