#include "config/side/readers.h"

void read_ultralytics(const SideFiles *side)
{
    (void)side;
}

void read_image_recipe(const SideFiles *side)
{
    (void)side;
}

void read_own_image(const SideFiles *side, const json_t *image)
{
    (void)side, (void)image;
}
