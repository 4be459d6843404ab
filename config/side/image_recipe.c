/* Finds a model's image recipe, and lays the `image` of inferd.json over it. */
#include <math.h>

#include "config/side/image_readers.h"
#include "config/side/readers.h"

#define IMAGE_KEYS "resize size fit filter scale mean std channel_order"

enum { FIT_CROP, FIT_STRETCH, FIT_LETTERBOX, FIT_UNSAID };

void side_keep_recipe(const SideFiles *side, const ImageRecipe *recipe)
{
    side->spec->image = arena_copy(side->arena, recipe, 1, sizeof *recipe);
}

int side_pixels(double number, const char *what)
{
    require(number >= 1 && number <= MAX_CANVAS_SIDE && number == floor(number),
            "%s: expected a whole number of pixels from 1 to %d", what, MAX_CANVAS_SIDE);
    return (int)number;
}

Extent side_extent(const json_t *object, const char *key)
{
    const json_t *height = side_member(object, key), *width = height;
    if (json_array_size(height) == 2) {
        width = json_array_get(height, 1);
        height = json_array_get(height, 0);
    }
    require(json_is_number(height), "%s: expected a number, or [height, width]", key);
    return (Extent){side_pixels(json_number_value(width), key),
                    side_pixels(json_number_value(height), key)};
}

static void read_channels(const json_t *object, const char *key, double values[3])
{
    const json_t *member = side_member(object, key);
    size_t count = json_array_size(member);
    for (size_t c = 0; member && c < 3; c++) {
        const json_t *item = count == 1 || count == 3 ? json_array_get(member, c % count) : member;
        require(json_is_number(item), "%s: expected a number, or a list of one or three", key);
        values[c] = json_number_value(item);
    }
}

void side_statistics(const json_t *object, const char *mean, const char *deviation,
                     ImageRecipe *recipe)
{
    read_channels(object, mean, recipe->mean);
    read_channels(object, deviation, recipe->deviation);
    for (int c = 0; c < 3; c++)
        require(recipe->deviation[c] > 0, "%s: expected numbers above 0", deviation);
}

/* A folder may hold other models beside the one that its image files are for. */
static bool may_take_images(const Module *module)
{
    for (int i = 0; i < module->inputs.count; i++) {
        const Port *port = &module->inputs.items[i];
        int rank = port->type.shape.rank;
        if (!is_constant(port->value) && (rank == 4 || rank == UNKNOWN_RANK))
            return true;
    }
    return false;
}

void read_image_recipe(const SideFiles *side)
{
    if (!may_take_images(side->module))
        return;
    read_ultralytics_recipe(side);
    if (!side->spec->image)
        side_read(side, "config.json", read_timm_config);
    if (!side->spec->image)
        side_read(side, "preprocessor_config.json", read_preprocessor_config);
}

static void set_fit(ImageRecipe *recipe, int fit)
{
    static const Sizing sizings[] = {SIZING_COVER, SIZING_STRETCH, SIZING_LETTERBOX};
    if (recipe->sizing == sizings[fit] && fit != FIT_STRETCH && recipe->canvas.width)
        return;
    recipe->sizing = sizings[fit];
    if (recipe->canvas.width)
        recipe->target = recipe->canvas;
    recipe->canvas = recipe->target;
    recipe->anchor = fit == FIT_CROP ? ANCHOR_CENTRE_EVEN : ANCHOR_CENTRE;
    recipe->stride = 0;
    for (int c = 0; c < 3; c++)
        recipe->padding[c] = fit == FIT_LETTERBOX ? LETTERBOX_GREY : 0;
}

static void read_own_geometry(const json_t *image, ImageRecipe *recipe)
{
    bool has_resize = side_member(image, "resize");
    int fit =
        side_choice(image, "fit", "crop stretch letterbox", has_resize ? FIT_CROP : FIT_UNSAID);
    require(!has_resize || fit == FIT_CROP,
            "resize is the shorter side before a crop, so fit must be crop");
    if (fit != FIT_UNSAID)
        set_fit(recipe, fit);
    recipe->insists_on_canvas = side_member(image, "size");
    if (recipe->insists_on_canvas)
        recipe_set_canvas(recipe, side_extent(image, "size"));
    if (has_resize) {
        int shorter = side_pixels(side_number(image, "resize", 0), "resize");
        recipe->target = (Extent){shorter, shorter};
    }
    recipe->filter = side_choice(image, "filter", FILTER_NAMES, recipe->filter);
}

static void read_own_normalisation(const json_t *image, ImageRecipe *recipe)
{
    recipe->is_bgr = side_choice(image, "channel_order", "rgb bgr", recipe->is_bgr);
    bool has_scale = side_member(image, "scale");
    if (!has_scale && !side_member(image, "mean") && !side_member(image, "std"))
        return;
    recipe->scale =
        side_number(image, "scale", recipe->has_normalisation ? recipe->scale : BYTE_TO_UNIT);
    require(recipe->scale > 0, "scale: expected a number above 0");
    side_statistics(image, "mean", "std", recipe);
    require(has_scale || fmax(recipe->mean[0], recipe->deviation[0]) <= recipe->scale * UINT8_MAX,
            "mean and std apply after scale, which is %g; for pixels from 0 to 255, set it to 1",
            recipe->scale);
    recipe->has_normalisation = true;
}

typedef struct {
    const json_t *image;
    ImageRecipe recipe;
} OwnImage;

static void read_own_keys(void *context)
{
    OwnImage *own = context;
    side_check_keys(own->image, IMAGE_KEYS);
    read_own_geometry(own->image, &own->recipe);
    read_own_normalisation(own->image, &own->recipe);
}

void read_own_image(const SideFiles *side, const json_t *image)
{
    TaskSpec *spec = side->spec;
    OwnImage own = {image, spec->image ? *spec->image : PLAIN_RECIPE};
    Error err;
    if (!attempt(read_own_keys, &own, &err)) {
        fail_within(&err, "image");
        raise_again(&err);
    }
    side_keep_recipe(side, &own.recipe);
    if (own.recipe.has_normalisation) {
        spec->problems[ITEM_IMAGE] = NULL; /* it stands in for a file that cannot be used */
        spec->is_demanded[ITEM_IMAGE] = true;
    }
}
