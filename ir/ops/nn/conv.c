/* A convolution relates an image, weights and features by  features = weights x columns(image).
 * Conv, ConvTranspose and the weight gradient each compute one of the three from the other two. */
#include "ir/ops/nn/columns.h"
#include "ir/ops/shared/blas.h"
#include "ir/ops/shared/elements.h"
#include "ir/ops/shared/gradient_rules.h"

typedef enum { FIND_FEATURES, FIND_IMAGE, FIND_WEIGHTS } Unknown;

/* One group of one image. `filters` are its rows of weights and features. */
static void convolve_group(Columns *columns, Unknown unknown, int64_t filters, void *image,
                           void *weights, char *features)
{
    DType dtype = columns->dtype;
    int64_t depth = columns->rows, positions = window_output_size(columns->window);
    while (columns_next(columns)) {
        int64_t width = columns->count;
        BlasMatrix w = {weights, depth, unknown == FIND_IMAGE};
        BlasMatrix band = {columns->data, width, unknown == FIND_WEIGHTS};
        BlasMatrix y = {features + (size_t)columns->first * dtype_size(dtype), positions};
        if (unknown == FIND_IMAGE) {
            blas_multiply(dtype, depth, width, filters, w, y, 0, band);
            columns_scatter_add(columns, image);
            continue;
        }
        columns_gather(columns, image);
        if (unknown == FIND_FEATURES)
            blas_multiply(dtype, filters, width, depth, w, band, 1, y);
        else
            blas_multiply(dtype, filters, depth, width, y, band, 1, w);
    }
}

static void convolve(const Eval *call, const Window *window, Unknown unknown, const Tensor *image,
                     const Tensor *weights, const Tensor *features)
{
    clear_tensor(&call->results[0]);
    if (tensor_count(call->args[0]) == 0 || tensor_count(call->args[1]) == 0)
        return;
    int64_t channels = window->in_channels / window->groups;
    int64_t filters = window->out_channels / window->groups;
    int64_t image_size = channels * window_input_size(window);
    int64_t features_size = filters * window_output_size(window);
    Columns columns = columns_new(call, window, channels, image->dtype);
    for (int64_t i = 0; i < window->batch * window->groups; i++)
        convolve_group(&columns, unknown, filters, element_at(image, i * image_size),
                       element_at(weights, i % window->groups * filters * columns.rows),
                       element_at(features, i * features_size));
}

static Expr *weight_gradient(Builder *b, const Window *window, Expr *image, Expr *features,
                             const Expr *weights)
{
    const Attrs *attrs = with_result_shape(b, window_attrs(b, window), &weights->type.shape);
    return CALL_WITH(b, ConvWeightGrad, attrs, image, features);
}

static void conv_infer(const Infer *call)
{
    Window window = window_of_conv(call->attrs, &call->args[0]->shape, &call->args[1]->shape);
    call->results[0].shape = window_output_shape(&window);
}

static void conv_eval(const Eval *call)
{
    const Tensor *x = call->args[0], *weights = call->args[1];
    Window window = window_of_conv(call->attrs, &x->shape, &weights->shape);
    convolve(call, &window, FIND_FEATURES, x, weights, &call->results[0]);
}

static void conv_vjp(const Backward *call)
{
    Builder *b = call->b;
    Expr *x = call->args[0], *weights = call->args[1], *dy = call->dy[0];
    if (shape_count(&x->type.shape) == 0)
        return;
    Window window = window_of_conv(call->attrs, &x->type.shape, &weights->type.shape);
    if (call->wanted[0]) {
        int64_t unread[MAX_SPATIAL_RANK];
        for (int i = 0; i < window.rank; i++) {
            const WindowAxis *axis = &window.axes[i];
            unread[i] = (axis->input + axis->pad_begin + axis->pad_end - window_extent(axis)) %
                        axis->stride;
        }
        const Attrs *attrs = ATTRS_WITH(b, window_attrs(b, &window),
                                        INTS_ATTR("output_padding", unread, window.rank));
        call->dx[0] = CALL_WITH(b, ConvTranspose, attrs, dy, weights);
    }
    if (call->wanted[1])
        call->dx[1] = weight_gradient(b, &window, x, dy, weights);
}

DEFINE_OP(Conv, .args = ARGS({"X", FLOAT_TYPES}, {"W", LIKE_ARG(0)}),
          .attrs = ATTR_SPECS(CONV_ATTRS), .fusion = FUSE_ANCHOR, .infer = conv_infer,
          .eval = conv_eval, .vjp = conv_vjp);

static void conv_transpose_infer(const Infer *call)
{
    Window window =
        window_of_conv_transpose(call->attrs, &call->args[0]->shape, &call->args[1]->shape);
    call->results[0].shape = window_input_shape(&window);
}

static void conv_transpose_eval(const Eval *call)
{
    const Tensor *x = call->args[0], *weights = call->args[1];
    Window window = window_of_conv_transpose(call->attrs, &x->shape, &weights->shape);
    convolve(call, &window, FIND_IMAGE, &call->results[0], weights, x);
}

static void conv_transpose_vjp(const Backward *call)
{
    Builder *b = call->b;
    Expr *x = call->args[0], *weights = call->args[1], *dy = call->dy[0];
    if (shape_count(&x->type.shape) == 0)
        return;
    Window window = window_of_conv_transpose(call->attrs, &x->type.shape, &weights->type.shape);
    /* A margin that no window reaches must not give the Conv another output. */
    for (int i = 0; i < window.rank; i++) {
        const WindowAxis *axis = &window.axes[i];
        if (-axis->pad_end < axis->stride)
            continue;
        if (axis->input + axis->pad_end <= 0)
            return;
        dy = ir_slice(b, dy, i + 2, 0, axis->input + axis->pad_end);
    }
    if (call->wanted[0])
        call->dx[0] = CALL_WITH(b, Conv, window_attrs(b, &window), dy, weights);
    if (call->wanted[1])
        call->dx[1] = weight_gradient(b, &window, dy, x, weights);
}

DEFINE_OP(ConvTranspose, .args = ARGS({"X", FLOAT_TYPES}, {"W", LIKE_ARG(0)}),
          .attrs = ATTR_SPECS(CONV_ATTRS, {"output_padding", ATTR_INTS},
                              {"output_shape", ATTR_INTS}),
          .fusion = FUSE_ANCHOR, .infer = conv_transpose_infer, .eval = conv_transpose_eval,
          .vjp = conv_transpose_vjp);

static void conv_weight_grad_eval(const Eval *call)
{
    const Tensor *image = call->args[0], *weights = &call->results[0];
    Window window = window_of_conv(call->attrs, &image->shape, &weights->shape);
    convolve(call, &window, FIND_WEIGHTS, image, weights, call->args[1]);
}

DEFINE_OP(ConvWeightGrad, .domain = DOMAIN_INTERNAL,
          .args = ARGS({"X", FLOAT_TYPES}, {"dY", LIKE_ARG(0)}),
          .attrs = ATTR_SPECS(CONV_ATTRS, RESULT_SHAPE_ATTR), .infer = infer_told_shape,
          .eval = conv_weight_grad_eval, .cost = COST_BY_SHAPES);
