/* The rarer operators with a sliding window, most of them made of common ones. */
#include "ir/ops/nn/columns.h"
#include "ir/ops/shared/arguments.h"
#include "ir/ops/shared/elements.h"
#include "ir/ops/shared/gradient_rules.h"
#include "ir/value/strided.h"

enum { OFFSET = 2, DEFORM_BIAS, MASK };

static void deform_conv_infer(const Infer *call)
{
    Window window = window_of_conv(call->attrs, &call->args[0]->shape, &call->args[1]->shape);
    int64_t groups = attr_int(call->attrs, "offset_group", 1);
    require(groups > 0 && (window.in_channels < 0 || window.in_channels % groups == 0),
            "'offset_group' is %" PRId64 ", which does not divide the channels", groups);
    Shape shape = call->results[0].shape = window_output_shape(&window);
    infer_require_shape(call, DEFORM_BIAS, SHAPE(window.out_channels));
    if (window.rank == UNKNOWN_RANK)
        return;
    shape.dims[1] = dim_mul(groups, window_tap_count(&window));
    infer_require_shape(call, MASK, shape);
    shape.dims[1] = dim_mul(shape.dims[1], window.rank);
    infer_require_shape(call, OFFSET, shape);
}

/* Where each tap of each output reads before it is moved: [taps, outputs, axes]. */
static Expr *plain_points(Builder *b, const Window *window, DType dtype)
{
    Shape kernel = window_kernel_shape(window), outputs = window_output_shape(window);
    Shape shape = SHAPE(shape_count(&kernel), window_output_size(window), window->rank);
    Arena *scratch = arena_child(b->arena);
    Tensor points = tensor_new(scratch, dtype, &shape);
    int64_t tap[MAX_RANK] = {0}, output[MAX_RANK] = {0}, written = 0;
    do {
        for (int i = 0; i < window->rank; i++) {
            const WindowAxis *axis = &window->axes[i];
            int64_t at = output[i] * axis->stride - axis->pad_begin + tap[i] * axis->dilation;
            set_real(&points, written++, (double)at);
        }
    } while (next_index(output, outputs.dims + 2, window->rank) ||
             next_index(tap, kernel.dims, window->rank));
    Expr *constant = ir_constant(b, &points);
    arena_free(scratch);
    return constant;
}

static Expr *deformed_columns(const Expansion *call, const Window *window, DType dtype)
{
    Builder *b = call->b;
    int64_t groups = attr_int(call->attrs, "offset_group", 1), images = window->batch * groups;
    int64_t taps = window_tap_count(window), outputs = window_output_size(window);
    Shape grouped = window_input_shape(window);
    grouped.dims[0] = images;
    grouped.dims[1] /= groups;
    Expr *moves = ir_reshape(b, ir_cast(b, call->args[OFFSET], dtype),
                             &SHAPE(images, taps, window->rank, outputs));
    moves = ir_transpose(b, moves, (int64_t[]){0, 1, 3, 2}, 4);
    Expr *points = ir_reshape(b, CALL(b, Add, moves, plain_points(b, window, dtype)),
                              &SHAPE(images, taps * outputs, window->rank));
    Expr *columns = CALL(b, SamplePixels, ir_reshape(b, call->args[0], &grouped), points);
    if (!call->args[MASK])
        return columns;
    return CALL(b, Mul, columns,
                ir_reshape(b, call->args[MASK], &SHAPE(images, 1, taps * outputs)));
}

static void deform_conv_expand(const Expansion *call)
{
    Builder *b = call->b;
    const Type *x = &call->args[0]->type, *weights = &call->args[1]->type;
    Window window = window_of_conv(call->attrs, &x->shape, &weights->shape);
    Shape shape = window_output_shape(&window);
    Expr *y = ir_full(b, x->dtype, &shape, 0);
    if (shape_count(&shape) > 0 && window.in_channels > 0) {
        int64_t groups = window.groups, depth = shape_span(&weights->shape, 1, shape.rank);
        Expr *columns = deformed_columns(call, &window, wide_type(x->dtype));
        columns = ir_reshape(b, columns,
                             &SHAPE(window.batch, groups, depth, window_output_size(&window)));
        Expr *filters = ir_reshape(b, call->args[1], &SHAPE(groups, shape.dims[1] / groups, depth));
        y = ir_reshape(b, ir_matmul(b, filters, false, columns, false), &shape);
    }
    call->results[0] = call->args[DEFORM_BIAS] ? CALL(b, BiasAdd, y, call->args[DEFORM_BIAS]) : y;
}

DEFINE_OP(DeformConv,
          .args = ARGS({"X", FLOAT_TYPES}, {"W", LIKE_ARG(0)}, {"offset", LIKE_ARG(0)},
                       {"B", LIKE_ARG(0), ARG_OPTIONAL}, {"mask", LIKE_ARG(0), ARG_OPTIONAL}),
          .attrs = ATTR_SPECS(SLIDING_ATTRS, {"kernel_shape", ATTR_INTS}, {"group", ATTR_INT},
                              {"offset_group", ATTR_INT}),
          .infer = deform_conv_infer, .expand = deform_conv_expand);

static Window block_window(const Attrs *attrs, const Shape *image, const Tensor *block)
{
    Shape weights = SHAPE(1, image->dims[1]);
    for (int i = 2; i < image->rank; i++)
        shape_append(&weights, tensor_int(block, i - 2));
    return window_of_conv(attrs, image, &weights);
}

static void col2im_infer(const Infer *call)
{
    Shape columns = infer_shape_of_rank(call, 0, 3), sizes = infer_listed_shape(call, 1);
    Shape block = infer_listed_shape(call, 2), image = SHAPE(columns.dims[0], UNKNOWN_DIM);
    if (sizes.rank == UNKNOWN_RANK)
        return;
    infer_require_shape(call, 2, SHAPE(sizes.rank));
    for (int i = 0; i < sizes.rank; i++)
        shape_append(&image, sizes.dims[i]);
    require(shape_fits(&image), "an image of %s is too large", SHAPE_TEXT(&sizes));
    if (call->args[2]->value) {
        Window window = block_window(call->attrs, &image, call->args[2]->value);
        int64_t taps = shape_count(&block);
        image.dims[1] = columns.dims[1] < 0 ? UNKNOWN_DIM : columns.dims[1] / taps;
        infer_require_shape(
            call, 0,
            SHAPE(image.dims[0], dim_mul(image.dims[1], taps), window_output_size(&window)));
    }
    call->results[0].shape = image;
}

static void move_columns(const Eval *call, const Tensor *image, const Tensor *matrix, bool to_image)
{
    Window window = block_window(call->attrs, &image->shape, call->args[2]);
    int64_t width = matrix->shape.dims[2], plane_size = window_input_size(&window);
    Columns columns = columns_new(call, &window, 1, image->dtype);
    size_t size = dtype_size(image->dtype);
    for (int64_t plane = 0; plane < window.batch * window.in_channels; plane++)
        while (columns_next(&columns)) {
            Shape band = SHAPE(columns.rows, columns.count);
            void *place = element_at(matrix, plane * columns.rows * width + columns.first);
            const int64_t strides[] = {width, 1};
            if (to_image) {
                strided_copy(&band, size, columns.data, NULL, place, strides);
                columns_scatter_add(&columns, element_at(image, plane * plane_size));
            } else {
                columns_gather(&columns, element_at(image, plane * plane_size));
                strided_copy(&band, size, place, strides, columns.data, NULL);
            }
        }
}

static void col2im_eval(const Eval *call)
{
    clear_tensor(&call->results[0]);
    move_columns(call, &call->results[0], call->args[0], true);
}

static void col2im_vjp(const Backward *call)
{
    const Attrs *attrs = with_result_shape(call->b, call->attrs, &call->args[0]->type.shape);
    call->dx[0] = CALL_WITH(call->b, Im2Col, attrs, call->dy[0], call->args[1], call->args[2]);
}

#define BLOCK_ARGS \
    ARGS({"input", FLOAT_TYPES}, {"image_shape", INT64_ONLY}, {"block_shape", INT64_ONLY})

DEFINE_OP(Col2Im, .args = BLOCK_ARGS, .attrs = ATTR_SPECS(SLIDING_ATTRS),
          .shape_args = ARG_BIT(1) | ARG_BIT(2), .infer = col2im_infer, .eval = col2im_eval,
          .vjp = col2im_vjp);

static void im2col_eval(const Eval *call)
{
    move_columns(call, call->args[0], &call->results[0], false);
}

DEFINE_OP(Im2Col, .domain = DOMAIN_INTERNAL, .args = BLOCK_ARGS,
          .attrs = ATTR_SPECS(SLIDING_ATTRS, RESULT_SHAPE_ATTR), .infer = infer_told_shape,
          .eval = im2col_eval);

/* The smallest shape that pools to `x`. */
static Shape unpooled_shape(const Attrs *attrs, const Shape *x)
{
    require(attr_ints(attrs, "kernel_shape").count > 0, "'kernel_shape' is empty");
    Window window = window_of_conv_transpose(attrs, x, &UNKNOWN_SHAPE);
    window.in_channels = window.out_channels;
    return window_input_shape(&window);
}

static void max_unpool_infer(const Infer *call)
{
    Shape shape = unpooled_shape(call->attrs, &call->args[0]->shape);
    infer_require_shape(call, 1, call->args[0]->shape);
    infer_require_shape(call, 2, SHAPE(shape.rank));
    call->results[0].shape = call->args[2] ? infer_listed_shape(call, 2) : shape;
}

/* The indices count in the result, as those of the MaxPool that this undoes did in its input. */
static void max_unpool_expand(const Expansion *call)
{
    Builder *b = call->b;
    const Type *x = &call->args[0]->type;
    Shape shape = unpooled_shape(call->attrs, &x->shape), flat = SHAPE(shape_count(&x->shape));
    for (int i = 0; call->args[2] && i < shape.rank; i++)
        shape.dims[i] = tensor_int(call->args[2]->type.value, i);
    Expr *y = CALL(b, ScatterElements, ir_full(b, x->dtype, &SHAPE(shape_count(&shape)), 0),
                   ir_reshape(b, call->args[1], &flat), ir_reshape(b, call->args[0], &flat));
    call->results[0] = ir_reshape(b, y, &shape);
}

DEFINE_OP(MaxUnpool,
          .args = ARGS({"X", FLOAT_TYPES}, {"I", INT64_ONLY},
                       {"output_shape", INT64_ONLY, ARG_OPTIONAL}),
          .attrs = ATTR_SPECS({"kernel_shape", ATTR_INTS, true}, {"strides", ATTR_INTS},
                              {"pads", ATTR_INTS}),
          .shape_args = ARG_BIT(2), .infer = max_unpool_infer, .expand = max_unpool_expand);
