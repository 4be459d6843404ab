/* Heat maps of a picture: Grad-CAM, saliency and integrated gradients. */
#include <math.h>

#include "explain/heat_png.h"
#include "explain/layers.h"
#include "explain/subject.h"
#include "ir/support/stop.h"
#include "task/images.h"

enum { PIXELS_PER_RUN = 1 << 17, MOST_TOGETHER = 32 };

/* The first row of a batch of maps, as channels of pixels in either layout. */
typedef struct {
    const float *numbers;
    int64_t channels, height, width;
    int64_t channel_step, pixel_step;
} Planes;

static Planes planes_of(const Subject *subject, const Tensor *maps, bool is_channels_last)
{
    const int64_t *dims = maps->shape.dims;
    const float *numbers = tensor_as(subject->scratch, maps, DT_F32).data;
    return is_channels_last ? (Planes){numbers, dims[3], dims[1], dims[2], 1, dims[3]}
                            : (Planes){numbers, dims[1], dims[2], dims[3], dims[2] * dims[3], 1};
}

static float plane_at(const Planes *planes, int64_t channel, int64_t pixel)
{
    return planes->numbers[channel * planes->channel_step + pixel * planes->pixel_step];
}

static float *new_heatmap(const Subject *subject, const Planes *like)
{
    subject->found->heatmap =
        tensor_zeros(subject->run->arena, DT_F32, &SHAPE(like->height, like->width));
    return subject->found->heatmap.data;
}

/* The map's channels, each weighed by its mean gradient. Only what speaks for the class stays. */
static void weigh_channels(Subject *subject, FeatureMap map)
{
    const char *name = subject_name(subject, "map", map.value);
    Tensor values = subject_predict(subject, name);
    require(values.shape.rank == 4 && tensor_count(&values) > 0,
            "layer: its shape is %s, expected [batch, channels, height, width]",
            SHAPE_TEXT(&values.shape));
    Tensor slopes = subject_gradient(subject, name, &values);
    Planes features = planes_of(subject, &values, map.is_channels_last);
    Planes gradient = planes_of(subject, &slopes, map.is_channels_last);
    int64_t area = features.height * features.width;
    double *sums = ARENA_NEW(subject->scratch, double, area);
    for (int64_t c = 0; c < features.channels; c++) {
        stop_check(2 * area);
        double weight = 0;
        for (int64_t i = 0; i < area; i++)
            weight += plane_at(&gradient, c, i);
        for (int64_t i = 0; i < area; i++)
            sums[i] += weight * plane_at(&features, c, i);
    }
    float *heat = new_heatmap(subject, &features);
    for (int64_t i = 0; i < area; i++)
        heat[i] = sums[i] <= 0 ? 0 : (float)(sums[i] / (double)area);
    subject->found->layer = subject->question->hides_graph ? NULL : map.value->name;
}

/* Saliency is a pixel's steepest colour, and its integrated gradient is the sum of its colours'. */
static void rate_pixels(Subject *subject)
{
    const ImageInputs *inputs = task_image_inputs(subject->question->task);
    FeatureMap floats =
        find_float_pixels(subject->scratch, subject->value,
                          (FeatureMap){inputs->pixels->value, inputs->is_channels_last});
    require(floats.value, "the model works on its pixels as integers, so they have no gradient");
    const char *name = floats.value == inputs->pixels->value
                           ? inputs->pixels->name
                           : subject_name(subject, "pixels", floats.value);
    subject_predict(subject, NULL);
    bool integrates = subject->question->method == METHOD_INTEGRATED;
    int64_t area = extent_area(feed_placement(subject->feed, subject->place)->canvas);
    Tensor rates = integrates
                       ? subject_integrate(subject, (Names){&name, 1}, &(const Tensor *){NULL},
                                           MIN(PIXELS_PER_RUN / area, MOST_TOGETHER))
                             ->tensor
                       : subject_gradient(subject, name, NULL);
    Planes colours = planes_of(subject, &rates, floats.is_channels_last);
    float *heat = new_heatmap(subject, &colours);
    for (int64_t i = 0; i < area; i++) {
        stop_check(colours.channels);
        for (int64_t c = 0; c < colours.channels; c++) {
            float rate = plane_at(&colours, c, i);
            if (integrates)
                heat[i] += rate;
            else if (isnan(rate) || fabsf(rate) > heat[i])
                heat[i] = fabsf(rate);
        }
    }
}

/* The model's input, in the pixels of the upright original. */
static void locate_canvas(const Placement *placement, float box[4])
{
    double across = (double)placement->original.width / placement->resized.width;
    double down = (double)placement->original.height / placement->resized.height;
    box[0] = (float)(-placement->left * across);
    box[1] = (float)(-placement->top * down);
    box[2] = (float)((placement->canvas.width - placement->left) * across);
    box[3] = (float)((placement->canvas.height - placement->top) * down);
}

/* The first picture settles the method for all. */
static FeatureMap choose_method(const Subject *subject)
{
    Question *question = subject->question;
    require(question->method != METHOD_SHAP,
            "method is 'shap', but images take 'gradcam', 'saliency' or 'integrated'");
    if (question->method && question->method != METHOD_GRADCAM)
        return (FeatureMap){0};
    Expr *chosen =
        question->layer ? module_value(model_module(subject->model), question->layer) : NULL;
    require(!chosen || (chosen->kind != EXPR_VAR && dtype_in(chosen->type.dtype, FLOAT_TYPES)),
            "layer: expected a float value inside the model");
    FeatureMap map =
        find_feature_map(subject->scratch, subject->model, &subject->query, subject->value, chosen);
    require(map.value || !question->method,
            "Grad-CAM needs a convolutional feature map, and the model has none; use "
            "\"method\": \"saliency\" or \"integrated\"");
    question->method = map.value ? METHOD_GRADCAM : METHOD_SALIENCY;
    return map;
}

void explain_picture(Subject *subject)
{
    FeatureMap map = choose_method(subject);
    if (map.value)
        weigh_channels(subject, map);
    else
        rate_pixels(subject);
    Explanation *found = subject->found;
    locate_canvas(feed_placement(subject->feed, subject->place), found->box);
    if (subject->question->wants_overlay)
        found->png =
            heat_png(subject->run->arena, subject->feed->items->images[subject->place].bytes,
                     &found->heatmap, found->box);
}
