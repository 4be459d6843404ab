/* What the feeder of images offers beside its Feeder. */
#pragma once

#include "image/recipe.h"
#include "task/feeder.h"

typedef struct {
    const Port *pixels, *mask; /* the mask may be NULL */
    bool is_channels_last;
    ImageRecipe recipe;   /* fitted to the model */
    float levels[3][256]; /* what each byte becomes, in each of the model's channels */
} ImageInputs;

/* NULL unless the model takes images. */
static inline const ImageInputs *task_image_inputs(const Task *task)
{
    return task->parts[ITEM_IMAGE];
}

/* Where the upright original lies in the model's input. */
const Placement *feed_placement(const Feed *feed, int place);
