/* How a model wants its pictures: resized, laid on a canvas that may crop or pad them, and turned
 * into numbers. */
#pragma once

#include "image/resize.h"

enum { MAX_CANVAS_SIDE = 1 << 14 };

typedef enum {
    SIZING_NONE,
    SIZING_STRETCH, /* to `target` */
    /* These keep the proportions. */
    SIZING_COVER,     /* the smallest that covers `target` */
    SIZING_LETTERBOX, /* the largest within `target` */
    SIZING_WITHIN,    /* the same, but rounded down */
    SIZING_BOUNDED,   /* the shorter side becomes `target`'s, unless the longer passes `longest` */
} Sizing;

typedef enum {
    ANCHOR_CENTRE,      /* an odd pixel goes to the right or the bottom */
    ANCHOR_CENTRE_EVEN, /* torchvision's crop, which rounds a half to the even place */
    ANCHOR_CORNER,      /* padded below and to the right, with zeros after normalising */
} Anchor;

typedef struct ImageRecipe {
    Sizing sizing;
    Extent target;
    int longest;
    /* If not 0, a bounded size is rounded down to a multiple of it, and a letterbox is padded by
     * less than it. */
    int stride;
    Filter filter;

    Extent canvas;          /* or zeros, for the size that the picture comes to */
    bool insists_on_canvas; /* otherwise a model's fixed size takes its place */
    Anchor anchor;
    uint8_t padding[3];

    /* A byte becomes (byte * scale - mean) / deviation. These are in the model's order. */
    bool has_normalisation, is_bgr;
    int channels; /* 0 if nothing says */
    double scale, mean[3], deviation[3];
} ImageRecipe;

#define PLAIN_RECIPE ((ImageRecipe){.filter = FILTER_BILINEAR, .scale = 1, .deviation = {1, 1, 1}})

/* Where one image goes. */
typedef struct {
    Extent original, resized, canvas;
    int left, top; /* of the resized image on the canvas; negative where it is cropped */
} Placement;

/* Makes every image come out at that size, and keeps the part of it that a crop takes. */
void recipe_set_canvas(ImageRecipe *recipe, Extent canvas);

/* Raises if the canvas would be past its limit. */
Placement recipe_place(const ImageRecipe *recipe, Extent original);

/* The part of the canvas that the image covers. */
Window placement_on_canvas(const Placement *placement);

/* The pixels of that part, in RGB or grey. Raises. */
Picture recipe_render(Arena *arena, const ImageRecipe *recipe, const ImageFile *file,
                      const Placement *placement);
