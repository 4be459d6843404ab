#include "task/feeder.h"

static bool recognises_detection(const Task *task)
{
    (void)task;
    return false;
}

static const void *bind_detection(Arena *arena, Task *task)
{
    (void)arena, (void)task;
    raise_error(ERR_UNSUPPORTED, "detection is not supported");
}

const Head detection_head = {recognises_detection, bind_detection};
