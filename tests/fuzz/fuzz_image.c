/* An image file through a recipe. The last bytes choose the recipe, and the rest is the file. */
#include "image/recipe.h"
#include "tests/fuzz/trial.h"

enum { CHOICE_BYTES = 8, MOST_PIXELS = 1 << 18 };

static void render(String input)
{
    if (input.length < CHOICE_BYTES)
        return;
    size_t length = input.length - CHOICE_BYTES;
    const uint8_t *choice = (const uint8_t *)input.bytes + length;
    ImageRecipe recipe = {
        .sizing = choice[0] % (SIZING_BOUNDED + 1),
        .target = {choice[1] % 64 + 1, choice[2] % 64 + 1},
        .longest = choice[3] + 1,
        .stride = choice[4] / 32,
        .filter = choice[5] % (FILTER_OPENCV + 1),
        .anchor = choice[4] % (ANCHOR_CORNER + 1),
        .channels = choice[0] & 128 ? 1 : 3,
    };
    if (choice[6] || recipe.sizing == SIZING_LETTERBOX)
        recipe.canvas = (Extent){choice[6] % 64 + 1, choice[7] % 64 + 1};
    /* A copy of its own, so that a read past its end shows. */
    ImageFile file = image_inspect(arena_copy(json_arena(), input.bytes, length, 1), length);
    Placement placement = recipe_place(&recipe, image_upright_extent(&file));
    if (MAX(extent_area(file.stored), extent_area(placement.canvas)) > MOST_PIXELS)
        return;
    Picture picture = recipe_render(json_arena(), &recipe, &file, &placement);
    Window window = placement_on_canvas(&placement);
    if (!extent_equal(picture.extent, window.extent) ||
        window.left + window.extent.width > placement.canvas.width ||
        window.top + window.extent.height > placement.canvas.height)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    return try_text(render, data, size);
}
