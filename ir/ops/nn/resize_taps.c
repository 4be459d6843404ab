/* Which inputs each output of a Resize reads along one axis, and with what weights. */
#include <math.h>

#include "ir/ops/nn/resize.h"
#include "ir/ops/shared/arguments.h"
#include "ir/support/stop.h"

typedef enum {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_HALF_PIXEL,
    TF_CROP
} Mapping;

/* The last is what Resize and Upsample did before opset 11. */
typedef enum { HALF_DOWN, HALF_UP, ALWAYS_DOWN, ALWAYS_UP, UP_IF_SHRINKING } Rounding;

typedef enum { STRETCH, NOT_LARGER, NOT_SMALLER } AspectPolicy;

static Mapping mapping_of(const Attrs *attrs)
{
    return (Mapping)ATTR_CHOICE(attrs, "coordinate_transformation_mode", "half_pixel",
                                "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize");
}

static Rounding rounding_of(const Attrs *attrs)
{
    return (Rounding)ATTR_CHOICE(attrs, "nearest_mode", "round_prefer_floor", "round_prefer_ceil",
                                 "floor", "ceil", "simple");
}

static AspectPolicy policy_of(const Attrs *attrs)
{
    return (AspectPolicy)ATTR_CHOICE(attrs, "keep_aspect_ratio_policy", "stretch", "not_larger",
                                     "not_smaller");
}

ResizeMode resize_mode(const Attrs *attrs)
{
    mapping_of(attrs);
    rounding_of(attrs);
    policy_of(attrs);
    return (ResizeMode)ATTR_CHOICE(attrs, "mode", "nearest", "linear", "cubic");
}

bool resize_crops(const Attrs *attrs)
{
    return mapping_of(attrs) == TF_CROP;
}

/* The float in `scales` is seldom the number that was meant. The frameworks that models come from
 * go on in float32, and which side of a whole number a size or a coordinate falls on depends on
 * that. Only very long axes need more digits. */
static double as_frameworks_round(double value)
{
    return fabs(value) < 1 << 22 ? (float)value : value;
}

static int64_t whole_size(double size)
{
    require(size <= (double)MAX_ELEMENTS, "a size of %g is too large", size);
    return (int64_t)size;
}

static void apply_scale(ResizeAxis *axis, double scale)
{
    require(scale > 0 && isfinite(scale), "'scales' holds %g", scale);
    axis->scale = (ResizeScale){scale, 1};
    axis->in_float32 = true;
    if (axis->input >= 0)
        axis->output = whole_size(as_frameworks_round((double)axis->input * scale));
    else if (scale != 1)
        axis->output = UNKNOWN_DIM;
}

static void apply_size(ResizeAxis *axis, int64_t size)
{
    require(size >= 0, "'sizes' holds %" PRId64, size);
    require(axis->input != 0 || size == 0, "cannot resize an empty axis to %" PRId64, size);
    axis->output = size;
    if (axis->input > 0)
        axis->scale = (ResizeScale){(double)size, (double)axis->input};
}

static bool is_less(ResizeScale a, ResizeScale b)
{
    return a.above * b.below < b.above * a.below;
}

static void keep_aspect_ratio(Resizing *resizing, const IntList *axes, AspectPolicy policy)
{
    ResizeScale scale = resizing->axes[axes->items[0]].scale;
    bool known = true;
    for (int i = 0; i < axes->count; i++) {
        const ResizeAxis *axis = &resizing->axes[axes->items[i]];
        if (policy == NOT_LARGER ? is_less(axis->scale, scale) : is_less(scale, axis->scale))
            scale = axis->scale;
        known &= axis->input >= 0;
    }
    for (int i = 0; i < axes->count; i++) {
        ResizeAxis *axis = &resizing->axes[axes->items[i]];
        axis->scale = scale;
        axis->output =
            known ? whole_size((double)axis->input * scale.above / scale.below + 0.5) : UNKNOWN_DIM;
    }
}

static bool is_given(const Tensor *list, const char *name, int64_t expected)
{
    int64_t count = list ? tensor_count(list) : 0;
    require(count == 0 || count == expected, "'%s' has %" PRId64 " entries, expected %" PRId64,
            name, count, expected);
    return count > 0;
}

Resizing resizing_of(const Attrs *attrs, const Shape *x, const Tensor *roi, const Tensor *scales,
                     const Tensor *sizes)
{
    Resizing resizing = {attrs, x->rank};
    for (int i = 0; i < x->rank; i++)
        resizing.axes[i] = (ResizeAxis){x->dims[i], x->dims[i], {1, 1}, .crop_end = 1};
    IntList axes = int_list_attr(attrs, "axes");
    if (axes.count == 0)
        axes = first_axes(x->rank);
    resolve_axes(&axes, x->rank);
    bool scaled = is_given(scales, "scales", axes.count);
    require(scaled != is_given(sizes, "sizes", axes.count), "needs either 'scales' or 'sizes'");
    bool cropped = resize_crops(attrs) && is_given(roi, "roi", 2 * (int64_t)axes.count);
    for (int i = 0; i < axes.count; i++) {
        ResizeAxis *axis = &resizing.axes[axes.items[i]];
        if (scaled)
            apply_scale(axis, tensor_double(scales, i));
        else
            apply_size(axis, tensor_int(sizes, i));
        if (cropped) {
            axis->crop_begin = tensor_double(roi, i);
            axis->crop_end = tensor_double(roi, axes.count + i);
        }
    }
    if (!scaled && policy_of(attrs) != STRETCH)
        keep_aspect_ratio(&resizing, &axes, policy_of(attrs));
    return resizing;
}

bool resize_keeps_axis(const Resizing *resizing, int axis)
{
    const ResizeAxis *a = &resizing->axes[axis];
    return a->input == a->output && a->scale.above == a->scale.below && a->crop_begin == 0 &&
           a->crop_end == 1;
}

/* A distance in the output, as one in the input. */
static double unscaled(const ResizeAxis *axis, double distance)
{
    double exact = distance * axis->scale.below / axis->scale.above;
    return axis->in_float32 ? as_frameworks_round(exact) : exact;
}

static double symmetric_coordinate(const ResizeAxis *axis, double at)
{
    double input = (double)axis->input, output = (double)axis->output, scale = axis->scale.above;
    if (!axis->in_float32)
        return unscaled(axis, at + 0.5 - output / 2) + (input - 1) / 2;
    double filled = as_frameworks_round(output / as_frameworks_round(input * scale));
    double margin = as_frameworks_round(input / 2 * (1 - filled));
    return as_frameworks_round(margin + (at + 0.5) / scale - 0.5);
}

static double input_coordinate(const ResizeAxis *axis, Mapping mapping, int64_t output)
{
    double at = (double)output, last = (double)axis->input - 1, gaps = (double)axis->output - 1;
    switch (mapping) {
    case HALF_PIXEL_SYMMETRIC:
        return symmetric_coordinate(axis, at);
    case PYTORCH_HALF_PIXEL:
        return gaps > 0 ? unscaled(axis, at + 0.5) - 0.5 : 0;
    case ALIGN_CORNERS:
        return gaps > 0 ? at * last / gaps : 0;
    case ASYMMETRIC:
        return unscaled(axis, at);
    case TF_HALF_PIXEL:
        return unscaled(axis, at + 0.5);
    case TF_CROP: /* `roi` is made of floats too */
        return as_frameworks_round(
            gaps > 0 ? (axis->crop_begin * (gaps - at) + axis->crop_end * at) * last / gaps
                     : (axis->crop_begin + axis->crop_end) * last / 2);
    default:
        return unscaled(axis, at + 0.5) - 0.5;
    }
}

static bool shrinks(const ResizeAxis *axis)
{
    return axis->scale.above < axis->scale.below;
}

static double round_coordinate(const ResizeAxis *axis, double at, Rounding rounding)
{
    /* What float32 leaves this near to a half is a half, as in ONNX Runtime. */
    double half = axis->in_float32 ? 0.5 + 1e-6 : 0.5;
    switch (rounding) {
    case HALF_DOWN:
        return ceil(at - half);
    case HALF_UP:
        return floor(at + half);
    default:
        return rounding == ALWAYS_UP || (rounding == UP_IF_SHRINKING && shrinks(axis)) ? ceil(at)
                                                                                       : floor(at);
    }
}

double cubic_weight(double distance, double a)
{
    double d = fabs(distance);
    if (d <= 1)
        return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

double cubic_slope(double distance, double a)
{
    double d = fabs(distance);
    double outward = d <= 1 ? (3 * (a + 2) * d - 2 * (a + 3)) * d : a * ((3 * d - 10) * d + 8);
    return distance < 0 ? -outward : outward;
}

typedef struct {
    bool cubic, exclude_outside;
    double a;
    double stretch, reach; /* antialiasing widens the filter */
} Filter;

static int64_t clamp_index(int64_t index, int64_t size)
{
    return MIN(MAX(index, 0), size - 1);
}

/* Weight that falls outside the input is dropped, or goes to the edge. */
static void blend_at(const ResizeTaps *taps, int64_t output, const Filter *filter, double at,
                     int64_t size)
{
    int64_t low = (int64_t)floor(at - filter->reach) + 1;
    int64_t high = (int64_t)ceil(at + filter->reach) - 1, first = clamp_index(low, size);
    int64_t count = MIN(clamp_index(high, size) - first + 1, taps->width);
    double *weights = taps->weights + output * taps->width, total = 0;
    for (int64_t i = low; i <= high; i++) {
        stop_check(1);
        if (filter->exclude_outside && (i < 0 || i >= size))
            continue;
        double distance = ((double)i - at) / filter->stretch;
        double weight = filter->cubic ? cubic_weight(distance, filter->a) : 1 - fabs(distance);
        weights[clamp_index(i - first, count)] += weight;
        total += weight;
    }
    for (int64_t k = 0; total != 0 && k < count; k++)
        weights[k] /= total;
    taps->first[output] = first;
    taps->count[output] = count;
}

ResizeTaps resize_taps(Arena *arena, const Resizing *resizing, int index)
{
    const Attrs *attrs = resizing->attrs;
    const ResizeAxis *axis = &resizing->axes[index];
    ResizeMode mode = resize_mode(attrs);
    Mapping mapping = mapping_of(attrs);
    Rounding rounding = rounding_of(attrs);
    Filter filter = {mode == RESIZE_CUBIC, attr_int(attrs, "exclude_outside", 0) != 0,
                     attr_float(attrs, "cubic_coeff_a", -0.75f), 1};
    if (attr_int(attrs, "antialias", 0) && shrinks(axis))
        filter.stretch = axis->scale.below / axis->scale.above;
    filter.reach = filter.stretch * (filter.cubic ? 2 : 1);

    ResizeTaps taps = {mode == RESIZE_NEAREST ? 1
                                              : MIN((int64_t)ceil(2 * filter.reach), axis->input)};
    taps.first = ARENA_NEW(arena, int64_t, axis->output);
    taps.count = ARENA_NEW(arena, int64_t, axis->output);
    taps.weights = ARENA_NEW(arena, double, checked_mul(axis->output, taps.width));
    for (int64_t o = 0; o < axis->output; o++) {
        stop_check(1);
        double at = input_coordinate(axis, mapping, o);
        if (mapping == TF_CROP && !(at >= 0 && at <= (double)axis->input - 1))
            continue;
        if (mode != RESIZE_NEAREST) {
            blend_at(&taps, o, &filter, at, axis->input);
            continue;
        }
        taps.first[o] = clamp_index((int64_t)round_coordinate(axis, at, rounding), axis->input);
        taps.count[o] = 1;
        taps.weights[o] = 1;
    }
    return taps;
}
