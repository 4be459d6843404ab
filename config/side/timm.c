/* The pretrained_cfg in timm's config.json, read as its create_transform does for evaluation. */
#include <math.h>

#include "config/side/image_readers.h"

enum { CROP_CENTRE, CROP_SQUASH, CROP_BORDER };

static const double usual_crop = 0.875;

/* A model that was exported without its classifier keeps the config that counts its classes. */
static bool gives_features(const SideFiles *side, const json_t *config)
{
    if (side->module->outputs.count != 1)
        return false;
    const Shape *shape = &side->module->outputs.items[0].type.shape;
    int classes = side_int(config, "num_classes", 0, -1);
    int features = side_int(config, "num_features", 0, 0);
    for (int axis = 1; axis < shape->rank; axis++)
        if (features && features != classes && shape->dims[axis] == features)
            return true;
    return classes == 0;
}

void read_timm_config(const SideFiles *side, const json_t *config)
{
    const json_t *own = side_member(config, "pretrained_cfg");
    own = own ? own : side_member(config, "architecture") ? config : NULL; /* its older form */
    const json_t *size = side_member(own, "input_size");
    if (!size || !side_member(own, "mean") || !side_member(own, "std"))
        return;
    require(json_array_size(size) == 3, "input_size: expected [channels, height, width]");
    ImageRecipe recipe = PLAIN_RECIPE;
    recipe.channels = side_pixels(json_number_value(json_array_get(size, 0)), "input_size");
    recipe.canvas = (Extent){side_pixels(json_number_value(json_array_get(size, 2)), "input_size"),
                             side_pixels(json_number_value(json_array_get(size, 1)), "input_size")};
    double crop = side_number(own, "crop_pct", usual_crop);
    require(crop > 0, "crop_pct: expected a number above 0");
    recipe.target = (Extent){side_pixels(floor(recipe.canvas.width / crop), "crop_pct"),
                             side_pixels(floor(recipe.canvas.height / crop), "crop_pct")};
    int mode = side_choice(own, "crop_mode", "center squash border", CROP_CENTRE);
    recipe.sizing = (Sizing[]){SIZING_COVER, SIZING_STRETCH, SIZING_LETTERBOX}[mode];
    recipe.anchor = ANCHOR_CENTRE_EVEN;
    recipe.filter = side_choice(own, "interpolation", FILTER_NAMES, FILTER_BICUBIC);
    recipe.scale = BYTE_TO_UNIT;
    recipe.has_normalisation = true;
    side_statistics(own, "mean", "std", &recipe);
    for (int c = 0; mode == CROP_BORDER && c < 3; c++)
        recipe.padding[c] = (uint8_t)rint(UINT8_MAX * fmin(fmax(recipe.mean[c], 0), 1));
    side_keep_recipe(side, &recipe);
    if (!side->spec->kind && gives_features(side, config))
        side->spec->kind = TASK_EMBEDDING;
}
