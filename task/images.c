#include "task/feeder.h"

static const void *bind_images(Arena *arena, const Task *task)
{
    (void)arena, (void)task;
    raise_error(ERR_UNSUPPORTED, "images are not supported");
}

const Feeder image_feeder = {bind_images};
