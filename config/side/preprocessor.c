/* transformers' preprocessor_config.json. What its keys mean, and what holds where one is left out,
 * depends on the processor's class, so an unknown class is refused. */
#include <ctype.h>
#include <math.h>
#include <string.h>

#include "config/side/image_readers.h"

enum {
    SQUARE = 1, /* a lone number as the size is both sides, and not the shorter */
    CROPS = 2,
    CROPS_BY_SHARE = 4,
    DETECTS = 8,
    UNNORMALISED = 16,
    BGR = 32,
    DIVIDES_TWICE = 64,
    IN_PATCHES = 128,
};

enum { SMALLEST_UNCROPPED = 384, DETR_LONGEST = 1333, PATCH_SIDE = 16 };

typedef struct {
    const char *names; /* of classes and of model types, in lower case and without _ or - */
    Filter filter;
    unsigned traits;
} Processor;

static const Processor processors[] = {
    {" vit vitmae vitmsn swin swinv2 dinov3vit ", FILTER_BILINEAR, SQUARE},
    {" beit blip siglip ", FILTER_BICUBIC, SQUARE},
    {" deit ", FILTER_BICUBIC, SQUARE | CROPS},
    {" efficientnet ", FILTER_BICUBIC, SQUARE | DIVIDES_TWICE},
    {" convnext convnextv2 resnet regnet cvt ", FILTER_BICUBIC, CROPS_BY_SHARE},
    {" clip chineseclip bit dinov2 ", FILTER_BICUBIC, CROPS},
    {" mobilenetv1 mobilenetv2 ", FILTER_BILINEAR, CROPS},
    {" mobilevit mobilevitv2 ", FILTER_BICUBIC, CROPS | UNNORMALISED | BGR},
    {" detr conditionaldetr deformabledetr tabletransformer ", FILTER_BILINEAR, DETECTS},
    {" yolos ", FILTER_BILINEAR, DETECTS | IN_PATCHES},
    {" rtdetr ", FILTER_BILINEAR, DETECTS | UNNORMALISED},
};

/* " convnext " of "ConvNextImageProcessorFast". */
static const char *family_word(const char *name)
{
    const char *suffix = strstr(name, "ImageProcessor");
    suffix = suffix ? suffix : strstr(name, "FeatureExtractor");
    char *word = ARENA_NEW(json_arena(), char, strlen(name) + 3), *to = word;
    *to++ = ' ';
    for (; *name && name != suffix; name++)
        if (isalnum((unsigned char)*name))
            *to++ = (char)tolower((unsigned char)*name);
    *to = ' ';
    return word;
}

/* The oldest files name no class, and leave it to the model's type. They began as ViT's. */
static const Processor *find_processor(const SideFiles *side, const json_t *config)
{
    const char *name = side_string(config, "image_processor_type",
                                   side_string(config, "feature_extractor_type", NULL));
    if (!name)
        name = side_string(side_json(side, "config.json"), "model_type", NULL);
    require(name || !(side_member(config, "crop_pct") || side_member(config, "max_size")),
            "it has no image_processor_type, and there is no model_type in a config.json");
    const char *word = family_word(name ? name : "vit");
    for (size_t i = 0; i < COUNT_OF(processors); i++)
        if (strstr(processors[i].names, word))
            return &processors[i];
    raise_error(ERR_UNSUPPORTED,
                "the image processor of %.200s is not supported; describe what it does as "
                "\"image\" in an inferd.json",
                name);
}

static int pixels_at(const json_t *object, const char *key)
{
    return side_pixels(side_number(object, key, 0), key);
}

static Extent extent_at(const json_t *config, const char *key)
{
    const json_t *size = side_member(config, key);
    return json_is_object(size) ? (Extent){pixels_at(size, "width"), pixels_at(size, "height")}
                                : side_extent(config, key);
}

static void set_shorter_side(ImageRecipe *recipe, int shorter, int longest)
{
    recipe->sizing = longest ? SIZING_BOUNDED : SIZING_COVER;
    recipe->target = (Extent){shorter, shorter};
    recipe->longest = longest;
}

static void read_size(const json_t *config, unsigned traits, ImageRecipe *recipe)
{
    const json_t *size = side_member(config, "size");
    const json_t *sides = json_is_object(size) ? size : NULL;
    if (json_is_number(size) && !(traits & SQUARE)) {
        int longest =
            side_member(config, "max_size") ? pixels_at(config, "max_size") : DETR_LONGEST;
        set_shorter_side(recipe, pixels_at(config, "size"), traits & DETECTS ? longest : 0);
    } else if (side_member(sides, "shortest_edge")) {
        set_shorter_side(recipe, pixels_at(sides, "shortest_edge"),
                         side_member(sides, "longest_edge") ? pixels_at(sides, "longest_edge") : 0);
    } else if (side_member(sides, "max_height")) {
        recipe->sizing = SIZING_WITHIN;
        recipe->target = (Extent){pixels_at(sides, "max_width"), pixels_at(sides, "max_height")};
    } else {
        recipe->sizing = SIZING_STRETCH;
        recipe->target = extent_at(config, "size");
    }
}

/* ConvNeXt's: a small size is cropped from a larger one, and a large size is stretched to. */
static void crop_by_share(const json_t *config, ImageRecipe *recipe)
{
    double share = side_number(config, "crop_pct", 0.875);
    require(share > 0, "crop_pct: expected a number above 0");
    recipe->canvas = recipe->target;
    if (recipe->target.width >= SMALLEST_UNCROPPED)
        recipe->sizing = SIZING_STRETCH;
    else
        set_shorter_side(recipe, side_pixels(floor(recipe->target.width / share), "crop_pct"), 0);
}

static void read_geometry(const json_t *config, const Processor *processor, ImageRecipe *recipe)
{
    unsigned traits = processor->traits;
    recipe->filter = side_int(config, "resample", 0, processor->filter);
    require(recipe->filter <= FILTER_HAMMING, "resample: expected a number from 0 to %d",
            FILTER_HAMMING);
    if (side_bool(config, "do_resize", true))
        read_size(config, traits, recipe);
    if (traits & CROPS_BY_SHARE && recipe->sizing == SIZING_COVER)
        crop_by_share(config, recipe);
    if (side_bool(config, "do_center_crop", traits & CROPS))
        recipe->canvas = extent_at(config, "crop_size");
    if (traits & DETECTS) {
        recipe->anchor = ANCHOR_CORNER;
        recipe->stride = traits & IN_PATCHES ? PATCH_SIDE : 0;
        if (side_member(config, "pad_size") && side_bool(config, "do_pad", true))
            recipe->canvas = extent_at(config, "pad_size");
    }
}

static void read_normalisation(const json_t *config, unsigned traits, ImageRecipe *recipe)
{
    bool rescales = side_bool(config, "do_rescale", true);
    recipe->scale = rescales ? side_number(config, "rescale_factor", BYTE_TO_UNIT) : 1;
    recipe->is_bgr = side_bool(config, "do_flip_channel_order", traits & BGR);
    recipe->has_normalisation = true;
    if (side_bool(config, "do_normalize", !(traits & UNNORMALISED))) {
        recipe->has_normalisation =
            side_member(config, "image_mean") && side_member(config, "image_std");
        recipe->channels = json_array_size(side_member(config, "image_mean")) == 1;
        side_statistics(config, "image_mean", "image_std", recipe);
    }
    if (!(traits & DIVIDES_TWICE))
        return;
    ImageRecipe again = PLAIN_RECIPE;
    if (side_bool(config, "include_top", true))
        side_statistics(config, "image_mean", "image_std", &again);
    for (int c = 0; c < 3; c++) {
        recipe->mean[c] += rescales && side_bool(config, "rescale_offset", false);
        recipe->deviation[c] *= again.deviation[c];
    }
}

void read_preprocessor_config(const SideFiles *side, const json_t *config)
{
    if (side_member(config, "sampling_rate") || side_member(config, "feature_size"))
        return; /* of sound */
    const Processor *processor = find_processor(side, config);
    ImageRecipe recipe = PLAIN_RECIPE;
    read_geometry(config, processor, &recipe);
    read_normalisation(config, processor->traits, &recipe);
    side_keep_recipe(side, &recipe);
}
