/* Sizes are rounded as transformers, torchvision, timm and Ultralytics round them. */
#include "image/recipe.h"

#include <math.h>

static int scaled_side(int side, int to, int from)
{
    return (int)MIN(MAX((int64_t)side * to / from, 1), MAX_CANVAS_SIDE);
}

void recipe_set_canvas(ImageRecipe *recipe, Extent canvas)
{
    Extent old = recipe->canvas, target = recipe->target;
    Sizing sizing = recipe->sizing;
    if (extent_equal(old, canvas))
        return;
    recipe->canvas = recipe->target = canvas;
    if (old.width && (sizing == SIZING_COVER || sizing == SIZING_STRETCH))
        recipe->target = (Extent){scaled_side(target.width, canvas.width, old.width),
                                  scaled_side(target.height, canvas.height, old.height)};
    else if (sizing == SIZING_COVER && target.width >= MAX(canvas.width, canvas.height))
        recipe->target = target;
    else if (sizing != SIZING_COVER && sizing != SIZING_LETTERBOX)
        recipe->sizing = SIZING_STRETCH;
}

static Extent scaled(Extent extent, double factor, double (*rounding)(double))
{
    return (Extent){(int)rounding(extent.width * factor), (int)rounding(extent.height * factor)};
}

/* The longer side follows `exact`, of which `side` is the rounding. */
static Extent with_shorter_side(Extent extent, int side, double exact)
{
    int shorter = MIN(extent.width, extent.height), longer = MAX(extent.width, extent.height);
    if (shorter == side)
        return extent;
    Extent wide = {(int)(exact * longer / shorter), side};
    return extent.width < extent.height ? extent_transposed(wide) : wide;
}

static Extent bounded(const ImageRecipe *recipe, Extent extent)
{
    double shorter = MIN(extent.width, extent.height), longer = MAX(extent.width, extent.height);
    double side = recipe->target.width;
    if (longer / shorter * side > recipe->longest)
        side = recipe->longest * shorter / longer;
    Extent sized = with_shorter_side(extent, (int)rint(side), side);
    int stride = MAX(recipe->stride, 1);
    return (Extent){MAX(sized.width / stride, 1) * stride, MAX(sized.height / stride, 1) * stride};
}

static Extent resized(const ImageRecipe *recipe, Extent extent)
{
    Extent target = recipe->target;
    double across = (double)target.width / extent.width;
    double down = (double)target.height / extent.height;
    switch (recipe->sizing) {
    case SIZING_STRETCH:
        return target;
    case SIZING_COVER:
        return target.width == target.height ? with_shorter_side(extent, target.width, target.width)
                                             : scaled(extent, fmax(across, down), rint);
    case SIZING_LETTERBOX:
        return scaled(extent, fmin(across, down), rint);
    case SIZING_WITHIN:
        return scaled(extent, fmin(across, down), floor);
    case SIZING_BOUNDED:
        return bounded(recipe, extent);
    default:
        return extent;
    }
}

static int offset(Anchor anchor, int side, int canvas_side)
{
    if (anchor == ANCHOR_CENTRE_EVEN && side > canvas_side)
        return (int)rint((canvas_side - side) / 2.0);
    return anchor == ANCHOR_CORNER ? 0 : (canvas_side - side) / 2;
}

Placement recipe_place(const ImageRecipe *recipe, Extent original)
{
    Extent size = resized(recipe, original);
    size = (Extent){MAX(size.width, 1), MAX(size.height, 1)};
    Extent canvas = recipe->canvas.width ? recipe->canvas : size;
    if (recipe->sizing == SIZING_LETTERBOX && recipe->stride)
        canvas = (Extent){size.width + (canvas.width - size.width) % recipe->stride,
                          size.height + (canvas.height - size.height) % recipe->stride};
    if (MAX(canvas.width, canvas.height) > MAX_CANVAS_SIDE)
        raise_error(ERR_TOO_LARGE,
                    "the model would get %d x %d pixels of it, and the limit is %d along a side",
                    canvas.width, canvas.height, MAX_CANVAS_SIDE);
    return (Placement){original, size, canvas, offset(recipe->anchor, size.width, canvas.width),
                       offset(recipe->anchor, size.height, canvas.height)};
}

Window placement_on_canvas(const Placement *placement)
{
    return (Window){MAX(placement->left, 0),
                    MAX(placement->top, 0),
                    {MIN(placement->resized.width, placement->canvas.width),
                     MIN(placement->resized.height, placement->canvas.height)}};
}

Picture recipe_render(Arena *arena, const ImageRecipe *recipe, const ImageFile *file,
                      const Placement *placement)
{
    Window window = placement_on_canvas(placement);
    window.left -= placement->left;
    window.top -= placement->top;
    return image_resized(arena, file,
                         &(Resizing){placement->resized, window, recipe->filter, recipe->channels});
}
