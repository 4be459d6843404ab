#include "ir/ops/nn/window.h"

#include <inttypes.h>

typedef enum { PAD_EXPLICIT, PAD_SAME_UPPER, PAD_SAME_LOWER, PAD_VALID } AutoPad;

static AutoPad auto_pad_of(const Attrs *attrs)
{
    if (!*attr_string(attrs, "auto_pad", ""))
        return PAD_EXPLICIT;
    return (AutoPad)ATTR_CHOICE(attrs, "auto_pad", "NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID");
}

static bool is_same(AutoPad mode)
{
    return mode == PAD_SAME_UPPER || mode == PAD_SAME_LOWER;
}

/* One of an attribute's `count` entries. Its least value is also its default. */
static int64_t entry(const Attrs *attrs, const char *name, int index, int count, int64_t least)
{
    Ints list = attr_ints(attrs, name);
    if (list.count == 0)
        return least;
    require(list.count == count, "'%s' has %" PRId64 " entries, expected %d", name, list.count,
            count);
    int64_t value = list.items[index];
    require(value >= least && value <= MAX_WINDOW_ATTR,
            "'%s' holds %" PRId64 ", outside [%" PRId64 ", %" PRId64 "]", name, value, least,
            MAX_WINDOW_ATTR);
    return value;
}

static int spatial_rank(const Attrs *attrs, const Shape *x, const Shape *weights)
{
    int64_t rank = x->rank != UNKNOWN_RANK ? x->rank : weights->rank;
    if (rank == UNKNOWN_RANK) {
        int64_t listed = attr_ints(attrs, "kernel_shape").count;
        if (listed == 0)
            return UNKNOWN_RANK;
        rank = listed + 2;
    }
    require(rank >= 3 && rank <= MAX_RANK,
            "needs a batch axis, a channel axis and 1 to %d spatial axes, but the rank is %" PRId64,
            MAX_SPATIAL_RANK, rank);
    require(weights->rank == UNKNOWN_RANK || weights->rank == rank,
            "the input %s and the weights %s differ in rank", SHAPE_TEXT(x), SHAPE_TEXT(weights));
    return (int)rank - 2;
}

/* Everything but the channels and the axes' input and output sizes. */
static Window read_window(const Attrs *attrs, const Shape *x, const Shape *weights)
{
    Window window = {.rank = spatial_rank(attrs, x, weights),
                     .batch = shape_dim(x, 0),
                     .groups = attr_int(attrs, "group", 1)};
    require(window.groups >= 1 && window.groups <= MAX_WINDOW_ATTR,
            "'group' is %" PRId64 ", outside [1, %" PRId64 "]", window.groups, MAX_WINDOW_ATTR);
    int rank = window.rank;
    bool explicit_pads = auto_pad_of(attrs) == PAD_EXPLICIT;
    for (int i = 0; i < rank; i++) {
        WindowAxis *axis = &window.axes[i];
        axis->kernel = shape_dim(weights, i + 2);
        if (attr_ints(attrs, "kernel_shape").count > 0)
            axis->kernel = dim_unify(entry(attrs, "kernel_shape", i, rank, 1), axis->kernel,
                                     "'kernel_shape' and the weights' sizes");
        require(axis->kernel != 0 && axis->kernel <= MAX_WINDOW_ATTR,
                "the kernel has %" PRId64 " taps on axis %d", axis->kernel, i + 2);
        axis->stride = entry(attrs, "strides", i, rank, 1);
        axis->dilation = entry(attrs, "dilations", i, rank, 1);
        if (explicit_pads) {
            axis->pad_begin = entry(attrs, "pads", i, 2 * rank, 0);
            axis->pad_end = entry(attrs, "pads", rank + i, 2 * rank, 0);
        }
    }
    return window;
}

static void share_padding(WindowAxis *axis, int64_t total, AutoPad mode)
{
    total = MAX(total, 0);
    axis->pad_begin = mode == PAD_SAME_UPPER ? total / 2 : total - total / 2;
    axis->pad_end = total - axis->pad_begin;
}

static int64_t count_outputs(WindowAxis *axis, AutoPad mode, bool round_up, int64_t least)
{
    if (axis->input < 0 || axis->kernel < 0)
        return UNKNOWN_DIM;
    int64_t extent = window_extent(axis), stride = axis->stride;
    if (is_same(mode)) {
        int64_t output = (axis->input + stride - 1) / stride;
        share_padding(axis, (output - 1) * stride + extent - axis->input, mode);
        return output;
    }
    int64_t padded = axis->input + axis->pad_begin + axis->pad_end;
    int64_t reach = padded - extent + stride + (round_up ? stride - 1 : 0);
    require(reach >= least * stride,
            "a window of %" PRId64 " does not fit in an input of %" PRId64 " (padding included)",
            extent, padded);
    int64_t output = reach / stride;
    /* Rounding up adds no window that would start in the trailing padding. */
    if (round_up && output > 0 && (output - 1) * stride >= axis->input + axis->pad_begin)
        output--;
    return output;
}

static void slide_over(Window *window, const Attrs *attrs, const Shape *x, int64_t least_outputs)
{
    AutoPad mode = auto_pad_of(attrs);
    bool round_up = attr_int(attrs, "ceil_mode", 0) != 0;
    window->in_channels = shape_dim(x, 1);
    for (int i = 0; i < window->rank; i++) {
        WindowAxis *axis = &window->axes[i];
        axis->input = shape_dim(x, i + 2);
        axis->output = count_outputs(axis, mode, round_up, least_outputs);
    }
}

/* The `in` of weights that are [out, in / groups, ...]. Raises unless `out` divides too. */
static int64_t grouped_channels(const Window *window, const Shape *weights)
{
    int64_t filters = shape_dim(weights, 0);
    require(filters < 0 || filters % window->groups == 0,
            "the weights %s do not divide into %" PRId64 " groups", SHAPE_TEXT(weights),
            window->groups);
    return dim_mul(shape_dim(weights, 1), window->groups);
}

static void require_channels(int64_t given, int64_t expected, const Shape *weights)
{
    require(given < 0 || expected < 0 || given == expected,
            "the input has %" PRId64 " channels, but the weights %s take %" PRId64, given,
            SHAPE_TEXT(weights), expected);
}

Window window_of_conv(const Attrs *attrs, const Shape *x, const Shape *weights)
{
    Window window = read_window(attrs, x, weights);
    slide_over(&window, attrs, x, 1);
    require_channels(window.in_channels, grouped_channels(&window, weights), weights);
    window.out_channels = shape_dim(weights, 0);
    return window;
}

Window window_of_pool(const Attrs *attrs, const Shape *x)
{
    require(attr_ints(attrs, "kernel_shape").count > 0, "'kernel_shape' is empty");
    Window window = read_window(attrs, x, &UNKNOWN_SHAPE);
    slide_over(&window, attrs, x, 0);
    window.out_channels = window.in_channels;
    return window;
}

/* `wanted` is the size that output_shape asks for, if it does. */
static int64_t count_inputs(WindowAxis *axis, AutoPad mode, int64_t extra, int64_t wanted)
{
    if (axis->output < 0 || axis->kernel < 0)
        return wanted;
    int64_t covered = checked_add(checked_mul(axis->output - 1, axis->stride), window_extent(axis));
    require(covered <= MAX_ELEMENTS, "the result would be too large");
    if (wanted < 0 && is_same(mode))
        wanted = axis->output * axis->stride;
    if (wanted >= 0)
        share_padding(axis, covered + extra - wanted, mode);
    else
        wanted = covered + extra - axis->pad_begin - axis->pad_end;
    require(wanted > 0, "the result would have a size of %" PRId64, wanted);
    axis->pad_end = covered - axis->pad_begin - wanted;
    return wanted;
}

Window window_of_conv_transpose(const Attrs *attrs, const Shape *x, const Shape *weights)
{
    Window window = read_window(attrs, x, weights);
    window.in_channels = grouped_channels(&window, weights);
    window.out_channels = shape_dim(x, 1);
    require_channels(window.out_channels, shape_dim(weights, 0), weights);

    /* Some exporters list the batch and the channels in output_shape too. */
    int64_t listed = attr_ints(attrs, "output_shape").count;
    int skipped = listed == window.rank + 2 ? 2 : 0;
    for (int i = 0; i < window.rank; i++) {
        WindowAxis *axis = &window.axes[i];
        int64_t wanted = UNKNOWN_DIM;
        if (listed > 0)
            wanted = entry(attrs, "output_shape", skipped + i, skipped + window.rank, 1);
        axis->output = shape_dim(x, i + 2);
        axis->input = count_inputs(axis, auto_pad_of(attrs),
                                   entry(attrs, "output_padding", i, window.rank, 0), wanted);
    }
    return window;
}

static Shape side_shape(const Window *window, bool output)
{
    if (window->rank == UNKNOWN_RANK)
        return UNKNOWN_SHAPE;
    Shape shape = SHAPE(window->batch, output ? window->out_channels : window->in_channels);
    for (int i = 0; i < window->rank; i++)
        shape_append(&shape, output ? window->axes[i].output : window->axes[i].input);
    return shape;
}

Shape window_input_shape(const Window *window)
{
    return side_shape(window, false);
}

Shape window_output_shape(const Window *window)
{
    return side_shape(window, true);
}

Shape window_kernel_shape(const Window *window)
{
    Shape shape = {window->rank};
    for (int i = 0; i < window->rank; i++)
        shape.dims[i] = window->axes[i].kernel;
    return shape;
}

int64_t window_input_size(const Window *window)
{
    Shape shape = window_input_shape(window);
    return shape_span(&shape, 2, shape.rank);
}

int64_t window_output_size(const Window *window)
{
    Shape shape = window_output_shape(window);
    return shape_span(&shape, 2, shape.rank);
}

int64_t window_tap_count(const Window *window)
{
    Shape shape = window_kernel_shape(window);
    return shape_count(&shape);
}

const Attrs *window_attrs(Builder *b, const Window *window)
{
    int rank = window->rank;
    Shape kernel = window_kernel_shape(window);
    int64_t strides[MAX_SPATIAL_RANK], dilations[MAX_SPATIAL_RANK], pads[2 * MAX_SPATIAL_RANK];
    for (int i = 0; i < rank; i++) {
        const WindowAxis *axis = &window->axes[i];
        strides[i] = axis->stride;
        dilations[i] = axis->dilation;
        pads[i] = axis->pad_begin;
        pads[rank + i] = MAX(axis->pad_end, 0);
    }
    return ATTRS(b, INTS_ATTR("kernel_shape", kernel.dims, rank),
                 INTS_ATTR("strides", strides, rank), INTS_ATTR("dilations", dilations, rank),
                 INTS_ATTR("pads", pads, 2 * (int64_t)rank), INT_ATTR("group", window->groups));
}
