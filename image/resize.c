/* The large picture is never turned or cropped: the taps read it backwards where it is mirrored and
 * only where it is wanted, and the small result is transposed. */
#include "image/resize.h"

#include <string.h>

#include "ir/support/stop.h"

enum {
    /* A JPEG is decoded smaller only while so many pixels remain for each new one, along a side. */
    SHRINK_MARGIN = 4,
    /* Pillow resizes across first, unless the image is this many times as tall as wide. */
    PILLOW_TALL_RATIO = 100,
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

static inline void blend_row(const uint8_t *row, int origin, const Taps *taps, int channels,
                             uint8_t *to)
{
    for (const Tap *tap = taps->items; tap < taps->items + taps->count; tap++) {
        const uint8_t *from = row + (ptrdiff_t)(tap->first - origin) * channels;
        int32_t sums[3] = {HALF, HALF, HALF};
        for (int k = 0; k < tap->count; k++, from += channels)
#pragma GCC unroll 3
            for (int c = 0; c < channels; c++)
                sums[c] += from[c] * tap->weights[k];
#pragma GCC unroll 3
        for (int c = 0; c < channels; c++)
            *to++ = to_byte(sums[c]);
    }
}

static void blend_across(Source source, const Taps *taps, const Picture *into)
{
    for (int y = 0; y < into->extent.height; y++) {
        stop_check(8 * (int64_t)(taps->end - taps->begin + taps->count));
        const uint8_t *row = source.bytes + (size_t)y * source.stride;
        if (into->channels == 3)
            blend_row(row, source.origin, taps, 3, picture_row(into, y));
        else
            blend_row(row, source.origin, taps, 1, picture_row(into, y));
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
        blend_across((Source){half.bytes, picture_row_bytes(&half), across->begin}, across, into);
    } else {
        blend_across((Source){picture_row(from, down->begin), stride}, across, &half);
        blend_down(scratch, (Source){half.bytes, picture_row_bytes(&half), down->begin}, down,
                   into);
    }
}

/* OpenCV blends along the upright row, and drops bits at each step so as to stay within 16. */
static uint8_t opencv_sample(const uint8_t *corner, const Tap *along, size_t along_step,
                             const Tap *between, size_t between_step)
{
    int32_t sum = 2;
    for (int j = 0; j < between->count; j++, corner += between_step) {
        int32_t line = 0;
        for (int k = 0; k < along->count; k++)
            line += corner[(size_t)k * along_step] * along->weights[k];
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

/* Only a smooth filter hides that the decoder has already averaged the pixels. */
static int choose_shrink(const ImageFile *file, const Resizing *how)
{
    if (how->filter == FILTER_NEAREST || how->filter == FILTER_BOX || how->filter == FILTER_OPENCV)
        return 1;
    Extent upright = image_upright_extent(file);
    int ratio = MIN(upright.width / how->resized.width, upright.height / how->resized.height);
    int shrink = file->most_shrink;
    while (shrink > 1 && shrink * SHRINK_MARGIN > ratio)
        shrink /= 2;
    return shrink;
}

Picture image_resized(Arena *arena, const ImageFile *file, const Resizing *how)
{
    Arena *scratch = arena_child(arena);
    int shrink = choose_shrink(file, how);
    Picture stored = image_decode(scratch, file, shrink);
    if (how->channels == 1)
        picture_make_grey(&stored);

    Orientation turn = file->orientation;
    Window window = how->window;
    Extent resized = how->resized, upright = image_upright_extent(file);
    if (turn.transposes) {
        window = (Window){window.top, window.left, extent_transposed(window.extent)};
        resized = extent_transposed(resized);
    }
    Axis x = {stored.extent.width, (double)file->stored.width / shrink,
              turn.reverses_x,     resized.width,
              window.left,         window.extent.width};
    Axis y = {stored.extent.height, (double)file->stored.height / shrink,
              turn.reverses_y,      resized.height,
              window.top,           window.extent.height};
    Taps across = taps_along(scratch, &x, how->filter), down = taps_along(scratch, &y, how->filter);

    Picture result = picture_new(turn.transposes ? scratch : arena, window.extent, how->channels);
    bool is_tall =
        upright.height > upright.width * PILLOW_TALL_RATIO && how->resized.height < upright.height;
    /* A shrunken picture has not Pillow's bytes anyway, so the faster pass takes the most. */
    bool down_first = shrink > 1 || is_tall != turn.transposes;
    if (how->filter == FILTER_OPENCV)
        blend_as_opencv(&stored, &across, &down, turn.transposes, &result);
    else
        blend_in_passes(scratch, &stored, &across, &down, down_first, &result);
    if (turn.transposes)
        result = picture_transposed(arena, &result);
    arena_free(scratch);
    return result;
}
