/* Every source of an image recipe, from one object with a member for each. */
#include "config/side/image_readers.h"
#include "config/side/readers.h"
#include "tests/fuzz/trial.h"

static void place_some(const ImageRecipe *recipe)
{
    static const Extent originals[] = {
        {1, 1}, {640, 427}, {MAX_IMAGE_SIDE, 1}, {3, MAX_IMAGE_SIDE}};
    bool has_size = recipe->sizing == SIZING_NONE || recipe->target.width;
    for (size_t i = 0; has_size && i < COUNT_OF(originals); i++) {
        Placement placement = recipe_place(recipe, originals[i]);
        Window window = placement_on_canvas(&placement);
        if (MIN(window.extent.width, window.extent.height) < 1 ||
            window.left + window.extent.width > placement.canvas.width ||
            window.top + window.extent.height > placement.canvas.height)
            abort();
    }
}

static void read_sources(String input)
{
    const json_t *all = json_loadb(input.bytes, input.length, JSON_DECODE_INT_AS_REAL, NULL),
                 *value;
    Module module = {0};
    const char *key;
    json_object_foreach((json_t *)side_member(all, "metadata"), key, value)
    {
        if (json_is_string(value))
            vec_push(json_arena(), &module.metadata, (Metadatum){key, json_string_value(value)});
    }
    TaskSpec spec = {0};
    SideFiles side = {json_arena(), .module = &module, .spec = &spec};
    read_ultralytics(&side);
    read_ultralytics_recipe(&side);
    read_timm_config(&side, side_member(all, "config"));
    if (side_member(all, "preprocessor"))
        read_preprocessor_config(&side, side_member(all, "preprocessor"));
    if (side_member(all, "image"))
        read_own_image(&side, side_member(all, "image"));
    if (!spec.image)
        return;
    ImageRecipe fitted = *spec.image;
    recipe_set_canvas(&fitted, (Extent){96, 64});
    place_some(&fitted);
    place_some(spec.image);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return try_text(read_sources, data, size);
}
