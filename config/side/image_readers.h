/* The sources of an image recipe. Each sets side->spec->image if it finds one, and may raise. */
#pragma once

#include "config/side/side_files.h"
#include "image/recipe.h"

void read_ultralytics_recipe(const SideFiles *side);
void read_timm_config(const SideFiles *side, const json_t *config);
void read_preprocessor_config(const SideFiles *side, const json_t *config);

#define BYTE_TO_UNIT (1.0 / 255)
enum { LETTERBOX_GREY = 114 };

void side_keep_recipe(const SideFiles *side, const ImageRecipe *recipe);

/* A length in pixels. `what` names it in the error. */
int side_pixels(double number, const char *what);
/* A member that is one length for both sides, or [height, width]. */
Extent side_extent(const json_t *object, const char *key);
/* Sets the recipe's mean and deviation from those members that are there: each is a number, or a
 * list of one or three. */
void side_statistics(const json_t *object, const char *mean, const char *deviation,
                     ImageRecipe *recipe);
