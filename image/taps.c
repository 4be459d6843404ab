/* The order of the arithmetic matters: it rounds as Pillow and OpenCV do, to give their bytes. */
#include "image/taps.h"

#include <math.h>

#include "ir/support/stop.h"

static double box(double x)
{
    return x > -0.5 && x <= 0.5;
}

static double triangle(double x)
{
    return fmax(1 - fabs(x), 0);
}

static double sinc(double x)
{
    return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

static double hamming(double x)
{
    return x == 0 ? 1 : fabs(x) >= 1 ? 0 : sinc(x) * (0.54F + 0.46F * cos(x * M_PI));
}

/* Keys' cubic, with a = -0.5. */
static double cubic(double x)
{
    x = fabs(x);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static double lanczos(double x)
{
    return x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0;
}

static const struct {
    double (*weigh)(double distance);
    double reach;
} kernels[] = {
    [FILTER_LANCZOS] = {lanczos, 3}, [FILTER_BILINEAR] = {triangle, 1},
    [FILTER_BICUBIC] = {cubic, 2},   [FILTER_BOX] = {box, 0.5},
    [FILTER_HAMMING] = {hamming, 1},
};

static int clamped(double place, int least, int most)
{
    return (int)fmin(fmax(place, least), most);
}

/* When shrinking, the kernel widens to cover every stored pixel. */
static void antialiased_taps(Arena *arena, const Axis *axis, Filter filter, Tap *taps)
{
    double step = (double)axis->pixels / axis->resized, widening = fmax(step, 1);
    double reach = kernels[filter].reach * widening, narrowing = 1 / widening;
    double *exact = ARENA_NEW(arena, double, 2 * ceil(reach) + 2);
    for (int i = 0; i < axis->count; i++) {
        double centre = (axis->first + i + 0.5) * step, total = 0;
        int first = clamped(centre - reach + 0.5, 0, axis->pixels - 1);
        int count = clamped(centre + reach + 0.5, first + 1, axis->pixels) - first;
        stop_check(16 * (int64_t)count);
        for (int k = 0; k < count; k++)
            total += exact[k] = kernels[filter].weigh((first + k - centre + 0.5) * narrowing);
        int32_t *weights = ARENA_NEW(arena, int32_t, count);
        for (int k = 0; total != 0 && k < count; k++)
            weights[axis->is_reversed ? count - 1 - k : k] =
                (int32_t)lround(exact[k] / total * (1 << WEIGHT_BITS));
        taps[i] = (Tap){first, count, weights};
    }
}

/* Pillow adds up its steps, and their rounding decides ties. */
static void nearest_taps(const Axis *axis, Tap *taps)
{
    static const int32_t whole = 1 << WEIGHT_BITS;
    double step = (double)axis->pixels / axis->resized, centre = step / 2;
    for (int i = -axis->first; i < axis->count; i++) {
        stop_check(1);
        if (i >= 0)
            taps[i] = (Tap){clamped(centre, 0, axis->pixels - 1), 1, &whole};
        centre += step;
    }
}

static void opencv_taps(Arena *arena, const Axis *axis, Tap *taps)
{
    enum { WHOLE = 1 << OPENCV_WEIGHT_BITS };
    double step = 1 / ((double)axis->resized / axis->pixels);
    for (int i = 0; i < axis->count; i++) {
        float centre = (float)((axis->first + i + 0.5) * step - 0.5);
        int first = clamped(centre, 0, axis->pixels - 1);
        int count = centre < 0 || first == axis->pixels - 1 ? 1 : 2;
        float part = centre - floorf(centre);
        int32_t *weights = ARENA_NEW(arena, int32_t, 2);
        weights[axis->is_reversed] = (int32_t)lrintf((1 - part) * WHOLE);
        weights[!axis->is_reversed] = (int32_t)lrintf(part * WHOLE);
        taps[i] = (Tap){first, count, weights};
    }
}

Taps taps_along(Arena *arena, const Axis *axis, Filter filter)
{
    Taps taps = {ARENA_NEW(arena, Tap, axis->count), axis->count, axis->pixels, 0};
    if (filter == FILTER_NEAREST)
        nearest_taps(axis, taps.items);
    else if (filter == FILTER_OPENCV)
        opencv_taps(arena, axis, taps.items);
    else
        antialiased_taps(arena, axis, filter, taps.items);
    for (Tap *tap = taps.items; tap < taps.items + taps.count; tap++) {
        if (axis->is_reversed)
            tap->first = axis->pixels - tap->first - tap->count;
        taps.begin = MIN(taps.begin, tap->first);
        taps.end = MAX(taps.end, tap->first + tap->count);
    }
    return taps;
}
